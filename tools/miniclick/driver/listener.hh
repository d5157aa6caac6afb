// A listening socket for ControlSocket. Whoever reaches it controls the gateway.
#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "runtime/file.hh"

namespace miniclick {

// The constructors throw std::runtime_error.
class Listener {
public:
    // On 127.0.0.1 alone.
    explicit Listener(uint16_t port);

    // For its owner alone. It replaces a socket that nobody listens on, and no other file.
    explicit Listener(const std::string& path);

    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener();

    int descriptor() const { return socket_.get(); }

private:
    Descriptor socket_;
    std::string path_;
    struct stat file_ = {};
};

}  // namespace miniclick
