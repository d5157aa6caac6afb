#include <algorithm>
#include <click/args.hh>
#include <click/router.hh>

#include "limits.hh"

void* Element::cast(const char* name) {
    return strcmp(name, class_name()) == 0 ? this : nullptr;
}

int Element::configure(Vector<String>& conf, ErrorHandler* errh) {
    return Args(conf, this, errh).complete();
}

void Element::push_batch(int port, PacketBatch* batch) {
    for (Packet* rest = batch->first(); rest != nullptr;) push(port, std::exchange(rest, rest->next()));
}

// A push is a call, so a loop in the graph would otherwise overflow the stack.
void Element::checked_output_push_batch(int port, PacketBatch* batch) const {
    static unsigned depth = 0;
    if (static_cast<size_t>(port) >= outputs_.size()) return batch->kill();
    if (depth == miniclick::limits::path_length) {
        static bool reported = false;
        if (!std::exchange(reported, true)) {
            click_chatter("%s: dropping packets that have crossed %u elements; has the graph a loop?",
                          declaration().c_str(), depth);
        }
        return batch->kill();
    }
    ++depth;
    outputs_[port].element()->push_batch(outputs_[port].port(), batch);
    --depth;
}

int Element::add_select(int descriptor, int /*mask*/) {
    for (const Router::Selection& selection : router_->selections_) {
        if (selection.descriptor == descriptor) return selection.element == this ? 0 : -1;
    }
    router_->selections_.push_back({descriptor, this});
    return 0;
}

// The entry stays, since the event loop may be going through them.
int Element::remove_select(int descriptor, int /*mask*/) {
    for (Router::Selection& selection : router_->selections_) {
        if (selection.descriptor == descriptor) selection.descriptor = -1;
    }
    return 0;
}

Handler& Element::declare_handler(const std::string& name) {
    const auto found = std::ranges::find(handlers_, name, &Handler::name);
    return found != handlers_.end() ? *found : handlers_.emplace_back(Handler{name});
}

void Element::add_read_handler(const String& name, ReadHandlerCallback read, int user_data) {
    declare_handler(name).read = [=, this](const String& /*parameter*/, ErrorHandler* /*errh*/) {
        return read(this, reinterpret_cast<void*>(intptr_t{user_data}));
    };
}

void Element::add_write_handler(const String& name, WriteHandlerCallback write, int user_data) {
    declare_handler(name).write = [=, this](const String& value, ErrorHandler* errh) {
        return write(value, this, reinterpret_cast<void*>(intptr_t{user_data}), errh);
    };
}

void Element::set_handler(const String& name, int flags, HandlerCallback callback) {
    Handler& handler = declare_handler(name);
    handler.takes_parameter = (flags & Handler::f_read_param) != 0;
    handler.read = [=, this](String data, ErrorHandler* errh) {
        return callback(Handler::f_read, data, this, nullptr, errh) < 0 ? String() : data;
    };
}

// The handlers that every element has are made on demand: a graph may have 100,000 elements.
std::vector<Handler> Element::all_handlers() const {
    const auto list = [this](const String& /*parameter*/, ErrorHandler* /*errh*/) {
        String text;
        for (const Handler& handler : all_handlers()) {
            text += handler.name + '\t' + (handler.read ? "r" : "") + (handler.takes_parameter ? "+" : "") +
                    (handler.write ? "w" : "") + '\n';
        }
        return text;
    };
    std::vector<Handler> all(handlers_.rbegin(), handlers_.rend());
    all.push_back({"handlers", list});
    all.push_back({"config", [this](const String&, ErrorHandler*) { return configuration_; }});
    all.push_back({"class", [this](const String&, ErrorHandler*) { return class_name(); }});
    all.push_back({"name", [this](const String&, ErrorHandler*) { return name_; }});
    return all;
}

std::optional<Handler> Element::find_handler(std::string_view name) const {
    for (Handler& handler : all_handlers()) {
        if (handler.name == name) return std::move(handler);
    }
    return std::nullopt;
}
