// What the library needs of lwIP besides sockets/tcp.hh. lwIP's headers and the C library's define the same names,
// such as TCP_MSS and htons, so no source has both.
#pragma once

#include <deque>

#include "sockets/tcp.hh"

struct udp_pcb;

namespace egw::preload {

// In seconds, as on Linux.
constexpr int default_keepalive_idle = 7200, default_keepalive_interval = 75, default_keepalive_count = 9;

constexpr size_t largest_datagram = 65507;
extern const int buffer_size;     // of a socket, in each direction
extern const int timer_interval;  // milliseconds

void set_keepalive(tcp_pcb& pcb, bool on, int idle, int interval, int count);

struct TcpState {
    uint32_t segment_size;
    uint32_t congestion_window;  // in segments
};

TcpState state_of(const sockets::Tcp& tcp);

// Forgets every TCP connection. With no data path, no peer hears of it.
void abandon_connections();

// A UDP socket. Each call returns 0, or an errno.
class Udp {
public:
    struct Datagram {
        Address source;
        uint16_t port;
        Buffer payload;
    };

    explicit Udp(sockets::Observer& observer) : observer_(observer) {}
    Udp(const Udp&) = delete;
    Udp& operator=(const Udp&) = delete;
    ~Udp();

    int bind(uint16_t port, const Address& address = {});  // 0 is any free one
    int connect(const Address& address, uint16_t port);    // port 0 takes datagrams from anyone again
    int send(Bytes payload, const Address& address, uint16_t port);
    uint16_t own_port() const;

    const Datagram* first() const { return received_.empty() ? nullptr : &received_.front(); }
    void pop();

private:
    void on_receive(pbuf* packet, const Address& source, uint16_t port);

    sockets::Observer& observer_;
    udp_pcb* pcb_ = nullptr;  // once it is bound
    std::deque<Datagram> received_;
    size_t memory_ = 0;
};

}  // namespace egw::preload
