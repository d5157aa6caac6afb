#include <click/config.h>

#include <algorithm>
#include <cerrno>
#include <click/error.hh>
#include <cstdio>

#include "runtime/text.hh"

ErrorHandler* ErrorHandler::default_handler() {
    static ErrorHandler handler([](const std::string& line) { fprintf(stderr, "%s\n", line.c_str()); });
    return &handler;
}

void ErrorHandler::say(const std::string& text) {
    for (size_t start = 0; start < text.size();) {
        const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
        sink_(text.substr(start, end - start));
        start = end + 1;
    }
}

int ErrorHandler::error(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say(miniclick::format_text(format, arguments));
    va_end(arguments);
    ++errors_;
    return -EINVAL;
}

void ErrorHandler::warning(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("warning: " + miniclick::format_text(format, arguments));
    va_end(arguments);
}

void click_chatter(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    ErrorHandler::default_handler()->say(miniclick::format_text(format, arguments));
    va_end(arguments);
}
