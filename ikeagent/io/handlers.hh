// Calls the bridge's handlers over Click's ControlSocket.
#pragma once

#include <string>

#include "host/descriptor.hh"

namespace egw::agent {

// The router understood, and said no. Any other exception means that the connection is of no more use.
struct HandlerError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class Handlers {
public:
    Handlers(const std::string& socket_path, std::string element);

    std::string read(const char* handler, const std::string& parameter = "");

    // Writes go together, in `finish`, which waits for their answers and throws if any was refused.
    void write(const char* handler, const std::string& value);
    void finish();
    size_t unfinished() const { return command_count_; }

private:
    std::string line();
    void await(short event) const;
    void fill();

    host::Descriptor socket_;
    std::string element_;
    std::string commands_;
    size_t command_count_ = 0;
    std::string received_;
};

}  // namespace egw::agent
