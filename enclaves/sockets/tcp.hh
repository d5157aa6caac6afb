// A TCP socket, over lwIP's callbacks. No call waits. What is sent leaves at the next `send_pending`.
#pragma once

#include <deque>
#include <memory>

#include "wire/address.hh"

struct pbuf;
struct tcp_pcb;

namespace egw::sockets {

// It is told when a socket may have become readable or writable. lwIP is then at work, so it must not call that.
struct Observer {
    virtual void on_change() noexcept = 0;

protected:
    ~Observer() = default;
};

// Its destructor closes it: what has been sent is still delivered, unless some of what has arrived is unread, which
// resets the connection.
class Tcp {
public:
    Tcp() = default;
    Tcp(const Tcp&) = delete;
    Tcp& operator=(const Tcp&) = delete;
    ~Tcp();

    // Each returns 0, or an errno. Port 0 is any free one.
    int bind(uint16_t port, const Address& address = {});
    int listen();
    int connect(const Address& address, uint16_t port);

    std::unique_ptr<Tcp> accept();
    size_t send(Bytes bytes);
    Bytes unread() const { return Bytes(received_).from(read_); }
    void consume(size_t size);
    void finish_sending();
    void fail(int cause);  // the peer gets a reset

    bool readable() const;
    bool writable() const;

    tcp_pcb* pcb = nullptr;  // none before it is bound, once it has failed, and once both ends have finished
    Observer* observer = nullptr;
    int error = 0;  // an errno, once it has failed
    bool listening = false;
    bool connected = false;  // it stays set
    bool peer_finished = false;
    bool finished = false;
    uint16_t own_port = 0;
    Address peer;
    uint16_t peer_port = 0;

private:
    friend void send_pending();

    static Tcp& of(void* argument) { return *static_cast<Tcp*>(argument); }
    void adopt(tcp_pcb* connection);
    tcp_pcb* let_go();
    int8_t on_accept(tcp_pcb* connection);
    int8_t on_receive(pbuf* packet);
    int8_t on_room();
    void on_error(int8_t cause);
    void notify() const;

    bool starved_ = false;  // of memory to send with, until its next acknowledgement or tick
    bool written_ = false;  // since the last `send_pending`
    unsigned withheld_acknowledgements_ = 0;
    Buffer received_;
    size_t read_ = 0;
    std::deque<std::unique_ptr<Tcp>> waiting_;  // to be accepted
};

// Sends what has been written, and one acknowledgement for each run of segments that has come.
void send_pending();

// How many bytes the peers have still to acknowledge. A FIN counts as one.
uint64_t unacknowledged();

}  // namespace egw::sockets
