#include "driver/control_session.hh"

#include <algorithm>
#include <cctype>

#include "limits.hh"
#include "runtime/text.hh"

namespace miniclick {
namespace {

enum Code {
    ok = 200,
    ok_with_warnings = 220,
    syntax_error = 500,
    unimplemented = 501,
    no_such_element = 510,
    no_such_handler = 511,
    handler_error = 520,
    permission_denied = 530,
    unspecified_error = 590,
};

std::string_view take_word(std::string_view& line) {
    const std::string_view word = line.substr(0, std::ranges::find_if(line, is_space) - line.begin());
    line = trim(line.substr(word.size()));
    return word;
}

std::string_view trim_end(std::string_view line) {
    while (!line.empty() && is_space(line.back())) line.remove_suffix(1);
    return line;
}

std::string title(bool write, const std::string& name) {
    return (write ? "Write handler '" : "Read handler '") + name + "'";
}

}  // namespace

void ControlSession::receive(std::string_view bytes) {
    input_.erase(0, std::exchange(read_, 0));
    input_ += bytes;
}

void ControlSession::mark_sent(size_t size) {
    sent_ += size;
    if (sent_ < output_.size()) return;
    std::string().swap(output_);  // gives back the memory of a long reply
    sent_ = 0;
}

void ControlSession::reply(int code, const std::string& line, bool last) {
    output_ += std::to_string(code) + (last ? ' ' : '-') + line + "\r\n";
}

// What follows in the stream could not be told from commands, so the session ends.
void ControlSession::give_up(const std::string& why) {
    reply(syntax_error, why);
    finished_ = true;
}

// With its terminator, which is CR, LF or both.
std::optional<std::string_view> ControlSession::take_line() {
    const std::string_view rest = unread();
    size_t length = std::ranges::find_if(rest, [](char c) { return c == '\r' || c == '\n'; }) - rest.begin();
    if (length > limits::control_line) {
        give_up("Line longer than " + std::to_string(limits::control_line) + " bytes");
        return std::nullopt;
    }
    if (length < rest.size()) {
        length += rest.substr(length).starts_with("\r\n") ? 2 : 1;
    } else if (!input_ended_ || rest.empty()) {
        return std::nullopt;
    }
    read_ += length;
    after_carriage_return_ = rest[length - 1] == '\r';
    return rest.substr(0, length);
}

// True once the data is whole.
bool ControlSession::collect(Pending& pending) {
    if (pending.size) {
        const std::string_view part = unread().substr(0, *pending.size - pending.data.size());
        pending.data += part;
        read_ += part.size();
        return pending.data.size() == *pending.size;
    }
    while (const std::optional<std::string_view> line = take_line()) {
        if (trim_end(*line) == pending.terminator) return true;
        if (pending.data.size() + line->size() > limits::control_data) {
            give_up("Data longer than " + std::to_string(limits::control_data) + " bytes");
            break;
        }
        pending.data += *line;
    }
    return false;
}

bool ControlSession::step() {
    if (finished_) return false;
    if (!unread().empty() && std::exchange(after_carriage_return_, false) && unread()[0] == '\n') {
        ++read_;
        if (pending_ && !pending_->data.empty()) pending_->data += '\n';
    }
    if (pending_) {
        if (Pending& pending = *pending_; collect(pending)) {
            call(pending.write, pending.handler, std::move(pending.data));
            pending_.reset();
            return true;
        }
    } else if (const std::optional<std::string_view> line = take_line()) {
        execute(trim(*line));
        return true;
    }
    if (input_ended_ && !finished_ && pending_) give_up("Not enough data");
    finished_ = finished_ || input_ended_;
    return false;
}

void ControlSession::execute(std::string_view line) {
    if (line.empty()) return;
    std::string command(take_word(line));
    std::ranges::transform(command, command.begin(), [](unsigned char c) { return std::toupper(c); });
    const std::string name(take_word(line));
    const bool write = command.find("WRITE") != std::string::npos;
    const auto arguments_fit = [&](bool fit) {
        if (!fit) reply(syntax_error, "Wrong number of arguments");
        return fit;
    };

    if (command == "READ" || command == "WRITE") {
        if (arguments_fit(!name.empty())) call(write, name, std::string(line));
    } else if (command == "READDATA" || command == "WRITEDATA") {
        const std::string_view size = take_word(line);
        if (!arguments_fit(!size.empty() && line.empty())) return;
        pending_ = {write, name, parse_decimal(size, limits::control_data), ""};
        if (!pending_->size)
            give_up("Expected a length of at most " + std::to_string(limits::control_data) + " bytes");
    } else if (command == "READUNTIL" || command == "WRITEUNTIL") {
        const std::string_view terminator = take_word(line);
        if (arguments_fit(!name.empty() && line.empty())) pending_ = {write, name, {}, std::string(terminator)};
    } else if (command == "CHECKREAD" || command == "CHECKWRITE") {
        if (arguments_fit(!name.empty() && line.empty())) check(write, name);
    } else if (command == "QUIT") {
        reply(ok, "Goodbye!");
        finished_ = true;
    } else {
        reply(unimplemented, "Command '" + command + "' unimplemented");
    }
}

// Replies with the reason if there is none.
std::optional<Handler> ControlSession::find_handler(const std::string& name) {
    const size_t dot = name.find('.');
    std::optional<Handler> handler;
    if (dot == std::string::npos || dot == 0) {
        handler = driver_.find_global_handler(name.substr(dot + 1));
    } else {
        const Router& router = driver_.router();
        const std::string element_name = name.substr(0, dot);
        const size_t number = parse_decimal(element_name, router.nelements()).value_or(0);
        const Element* element =
            number != 0 ? router.element(static_cast<int>(number - 1)) : router.find(element_name);
        if (element == nullptr) {
            reply(no_such_element, "No element named '" + element_name + "'");
            return std::nullopt;
        }
        handler = element->find_handler(name.substr(dot + 1));
    }
    if (!handler) reply(no_such_handler, "No handler named '" + name + "'");
    return handler;
}

void ControlSession::check(bool write, const std::string& name) {
    const std::optional<Handler> handler = find_handler(name);
    if (!handler) return;
    if (write ? handler->write != nullptr : handler->read != nullptr) return reply(ok, title(write, name) + " OK");
    reply(no_such_handler, "Handler '" + name + (write ? "' not writable" : "' not readable"));
}

void ControlSession::call(bool write, const std::string& name, const String& data) {
    const std::optional<Handler> handler = find_handler(name);
    if (!handler) return;
    if (write ? handler->write == nullptr : handler->read == nullptr) {
        return reply(permission_denied, "Handler '" + name + (write ? "' read-only" : "' write-only"));
    }

    std::vector<std::string> messages;
    ErrorHandler errors([&](const std::string& line) { messages.push_back(line); });
    String value;
    bool failed = false;
    if (write) {
        failed = handler->write(data, &errors) < 0;
    } else if (!data.empty() && !handler->takes_parameter) {
        errors.error("read handler '%s' does not take parameters", name.c_str());
    } else {
        value = handler->read(data, &errors);
    }
    failed = failed || errors.nerrors() != 0;

    const Code success = messages.empty() ? ok : ok_with_warnings;
    const Code failure = write ? handler_error : unspecified_error;
    const char* verdict = messages.empty() ? " OK" : " OK with warnings";
    messages.insert(messages.begin(), title(write, name) + (failed ? " error:" : verdict));
    for (const std::string& line : messages) reply(failed ? failure : success, line, &line == &messages.back());
    if (!write && !failed) output_ += "DATA " + std::to_string(value.size()) + "\r\n" + value;
}

}  // namespace miniclick
