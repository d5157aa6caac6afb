#include "driver/driver.hh"

#include "language/expander.hh"
#include "language/parser.hh"
#include "runtime/text.hh"

namespace miniclick {

std::string flatten(std::string_view text, const Variables& variables) {
    const FlatGraph graph = expand(*parse(text), variables);
    std::string flat;
    for (const FlatElement& element : graph.elements)
        flat += element.name + " :: " + element.class_name + "(" + element.configuration + ");\n";
    for (const auto& [from, to, line] : graph.connections) {
        flat += graph.elements[from.element].name + " [" + std::to_string(from.number) + "] -> [" +
                std::to_string(to.number) + "] " + graph.elements[to.element].name + ";\n";
    }
    return flat;
}

bool Driver::load(const std::string& file, std::string text, ErrorHandler* errh) {
    FlatGraph graph;
    try {
        graph = expand(*parse(text), options_.variables);
    } catch (const LanguageError& error) {
        errh->error("%s:%d: %s", file.c_str(), error.line, error.what());
        return false;
    }
    graph.file = file;

    auto next = std::make_unique<Router>();
    if (!next->build(std::move(graph), errh)) {
        errh->error("Router could not be initialized!");
        return false;
    }
    // No element is running: handlers are called between tasks, on the same thread.
    next->start(std::move(router_), errh);
    router_ = std::move(next);
    text_ = std::move(text);
    return true;
}

std::optional<Handler> Driver::find_global_handler(std::string_view name) {
    Handler handler{std::string(name)};
    if (name == "config") {
        handler.read = [this](const String&, ErrorHandler*) { return text_; };
    } else if (name == "flatconfig") {
        handler.read = [this](const String&, ErrorHandler*) { return flatten(text_, options_.variables); };
    } else if (name == "list") {
        handler.read = [this](const String&, ErrorHandler*) {
            std::string list = std::to_string(router_->nelements()) + '\n';
            for (int i = 0; i < router_->nelements(); ++i) list += router_->element(i)->name() + '\n';
            return list;
        };
    } else if (name == "stop") {
        handler.write = [this](const String& value, ErrorHandler* errh) {
            const std::string_view count = trim(value);
            if (!count.empty() && count != "1" && count != "true")
                return errh->error("a stop count needs FastClick");
            router_->please_stop_driver();
            return 0;
        };
    } else if (name == "hotconfig" && options_.allow_reconfigure) {
        handler.write = [this](const String& text, ErrorHandler* errh) {
            return load("config", text, errh) ? 0 : -1;
        };
    } else {
        return std::nullopt;
    }
    return handler;
}

}  // namespace miniclick
