// A file descriptor that closes itself.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace egw::host {

class Descriptor {
public:
    Descriptor() = default;

    // Takes what a system call returned, and throws if that is a failure.
    Descriptor(int result, const std::string& doing) : number_(result) {
        if (result < 0) throw std::system_error(errno, std::generic_category(), doing);
    }
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() {
        if (number_ >= 0) close(number_);
    }

    int get() const { return number_; }
    int release() { return std::exchange(number_, -1); }

private:
    int number_ = -1;
};

}  // namespace egw::host
