#include "driver/report.hh"

#include <fnmatch.h>

#include <cstdio>

#include "runtime/text.hh"

namespace miniclick {
namespace {

void print_value(const std::optional<Handler>& handler, const std::string& name, const String& parameter,
                 bool labelled, ErrorHandler& errors) {
    const int before = errors.nerrors();
    std::string text;
    if (!handler) {
        errors.error("no '%s' handler", name.c_str());
    } else if (!handler->read) {
        errors.error("'%s' is a write handler", name.c_str());
    } else if (!parameter.empty() && !handler->takes_parameter) {
        errors.error("read handler '%s' does not take parameters", name.c_str());
    } else {
        text = handler->read(parameter, &errors);
        if (!text.empty() && !text.ends_with('\n') && !handler->raw) text += '\n';
    }
    if (errors.nerrors() != before) return;
    if (labelled) text = name + ":\n" + text + '\n';
    fwrite(text.data(), 1, text.size(), stdout);
}

void print_request(Driver& driver, const std::string& request, bool labelled, ErrorHandler& errors) {
    const std::string name = request.substr(0, request.find(' '));
    const String parameter = std::string(trim(std::string_view(request).substr(name.size())));
    const size_t dot = name.find('.');
    if (dot == std::string::npos)
        return print_value(driver.find_global_handler(name), name, parameter, labelled, errors);

    const Router& router = driver.router();
    const std::string pattern = name.substr(0, dot);
    const std::string handler_name = name.substr(dot + 1);
    if (const Element* element = router.find(pattern)) {
        return print_value(element->find_handler(handler_name), name, parameter, labelled, errors);
    }

    // A class or a pattern stands for those of its elements that have the handler.
    bool matched = false;
    for (int i = 0; i < router.nelements(); ++i) {
        const Element& element = *router.element(i);
        if (pattern != element.class_name() && fnmatch(pattern.c_str(), element.name().c_str(), 0) != 0) continue;
        matched = true;
        if (const std::optional<Handler> handler = element.find_handler(handler_name); handler && handler->read) {
            print_value(handler, element.name() + '.' + handler_name, parameter, true, errors);
        }
    }
    if (!matched) errors.error("no element '%s'", pattern.c_str());
}

}  // namespace

bool print_handlers(Driver& driver, const std::vector<std::string>& requests) {
    ErrorHandler errors([](const std::string& line) { ErrorHandler::default_handler()->say(line); });
    for (const std::string& request : requests) print_request(driver, request, requests.size() > 1, errors);
    return fflush(stdout) == 0 && errors.nerrors() == 0;
}

}  // namespace miniclick
