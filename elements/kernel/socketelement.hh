// What IPsecSockets and KernelUDP share: a batch of IP packets leaves through the kernel's sockets, in bursts.
#pragma once

#include "kernel/esp_socket.hh"
#include "kernel/kernelelement.hh"

namespace egw {

class SocketElement : public KernelElement {
public:
    void take_state(Element* old, ErrorHandler* errh) override;
    void add_handlers() override;

protected:
    void watch_sockets();  // for `initialize`

    // Returns the socket for a packet from that UDP port, and may readdress the packet. With none, it is dropped.
    virtual kernel::EspSocket* choose_socket(kernel::Burst& packet, uint16_t source_port) = 0;
    virtual DropCounts drop_counts() const = 0;

    uint64_t total(std::atomic<uint64_t> kernel::EspSocket::*counter) const;

    std::vector<std::shared_ptr<kernel::EspSocket>> sockets_;
    std::atomic<uint64_t> no_socket_{0};

private:
    void write(PacketBatch* batch) override;
    Packet* send_some(Packet* first, const kernel::Allocate& allocate_error);
};

}  // namespace egw
