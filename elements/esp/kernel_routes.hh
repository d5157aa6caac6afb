// Asks the host's kernel what it does with a packet that it has received as well as the graph.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "wire/ip.hh"

struct mnl_socket;

namespace egw {

class KernelRoutes {
public:
    // For packets that arrive on that interface. Throws std::system_error.
    explicit KernelRoutes(std::string interface);

    // Whether the kernel delivers the packet to this host, or forwards it. Any thread may ask.
    bool takes(const IpHeader& header);

private:
    const std::string interface_;
    std::mutex mutex_;
    std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> socket_;
};

}  // namespace egw
