// Where errors and warnings go: to standard error, to a ControlSocket client, or under a heading.
#pragma once

#include <functional>
#include <string>
#include <utility>

class ErrorHandler {
public:
    using Sink = std::function<void(const std::string& line)>;

    explicit ErrorHandler(Sink sink) : sink_(std::move(sink)) {}

    // Writes to standard error.
    static ErrorHandler* default_handler();

    // Returns a negative number, for `configure`, `initialize` or a write handler to return in turn.
    [[gnu::format(printf, 2, 3)]] int error(const char* format, ...);
    [[gnu::format(printf, 2, 3)]] void warning(const char* format, ...);

    // Passes text on, a line at a time, without counting it as an error.
    void say(const std::string& text);

    int nerrors() const { return errors_; }

private:
    Sink sink_;
    int errors_ = 0;
};
