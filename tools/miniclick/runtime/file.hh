// Descriptors and streams that close themselves.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

namespace miniclick {

[[noreturn]] inline void throw_errno(const std::string& subject) {
    throw std::system_error(errno, std::generic_category(), subject);
}

class Descriptor {
public:
    // Takes what a system call returned, and throws if that is a failure.
    Descriptor(int result, const std::string& subject) : number_(result) {
        if (result < 0) throw_errno(subject);
    }
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&&) = delete;
    ~Descriptor() {
        if (number_ >= 0) close(number_);
    }

    int get() const { return number_; }

private:
    int number_;
};

struct CloseStream {
    void operator()(FILE* stream) const { fclose(stream); }
};

using Stream = std::unique_ptr<FILE, CloseStream>;

}  // namespace miniclick
