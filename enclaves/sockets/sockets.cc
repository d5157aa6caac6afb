// What sockets.hh declares, and the plain end that runs the program.
#include "sockets/sockets.hh"

#include <errno.h>
#include <lwip/ip4_addr.h>

#include <algorithm>

#include "client/plaintext_end.hh"
#include "sockets/interface.hh"
#include "sockets/tcp.hh"

namespace egw::sockets {
namespace {

constexpr uint64_t linger = 2000;  // milliseconds, after the program's end, for what it sent to be acknowledged

client::Runtime* runtime;
bool poll_found = false;  // by the last `poll`

void tell_host(client::OutputType output_type, std::string_view text) {
    for (; !text.empty(); text.remove_prefix(std::min(text.size(), limits::packet_size)))
        runtime->output_queue.add(output_type, text_bytes(text.substr(0, limits::packet_size)));
}

class ProgramEnd final : public client::PlaintextEnd {
public:
    void configure_interface(const client::InterfaceConfig& interface_config) override {
        sockets::configure_interface(interface_config);
    }

    void deliver(Bytes packet) override { sockets::deliver(packet); }

    void run(client::Result& result) override {
        if (!interface_address()) return;
        run_timers(runtime->now);
        poll_found = false;
        if (!exit_status_) step();
        send_pending();
        result.wake_in = poll_found ? 0 : TCP_TMR_INTERVAL;
        if (exit_status_ && (unacknowledged() == 0 || runtime->now - ended_ > linger))
            result = {0, client::no_wake, *exit_status_, result.refused};
    }

private:
    void step() {
        try {
            if (!program_) program_ = start(runtime->arguments);
            exit_status_ = program_->step();
        } catch (const std::exception& error) {
            exit_status_ = 1;
            complain(std::string(error.what()) + "\n");
        } catch (...) {
            exit_status_ = 1;
        }
        if (exit_status_) program_ = nullptr;
        ended_ = runtime->now;
    }

    std::unique_ptr<Program> program_;
    std::optional<uint8_t> exit_status_;
    uint64_t ended_ = 0;
};

}  // namespace

Socket::Socket() : tcp_(std::make_unique<Tcp>()) {
    tcp_->error = EBADF;
}
Socket::Socket(std::unique_ptr<Tcp> tcp) : tcp_(std::move(tcp)) {}
Socket::Socket(Socket&& other) noexcept = default;
Socket& Socket::operator=(Socket&& other) noexcept = default;
Socket::~Socket() = default;

Socket connect(const Address& address, uint16_t port) {
    auto tcp = std::make_unique<Tcp>();
    tcp->peer = address;
    tcp->error = tcp->connect(address, port);
    return Socket(std::move(tcp));
}

Socket listen(uint16_t port) {
    auto tcp = std::make_unique<Tcp>();
    tcp->error = port == 0 ? EADDRINUSE : tcp->bind(port);
    if (tcp->error == 0) tcp->error = tcp->listen();
    return Socket(std::move(tcp));
}

std::optional<Socket> Socket::accept() {
    std::unique_ptr<Tcp> accepted = tcp_->accept();
    return accepted ? std::optional(Socket(std::move(accepted))) : std::nullopt;
}

size_t Socket::send(Bytes bytes) {
    return tcp_->send(bytes);
}

size_t Socket::receive(MutableBytes room) {
    const size_t size = std::min(room.size(), tcp_->unread().size());
    if (size != 0) room.set(0, tcp_->unread().first(size));
    tcp_->consume(size);
    return size;
}

void Socket::finish_sending() {
    tcp_->finish_sending();
}

bool Socket::ended() const {
    return tcp_->peer_finished && tcp_->unread().empty();
}

const char* Socket::failure() const {
    switch (tcp_->error) {
        case 0:
            return nullptr;
        case EBADF:
            return "it is closed";
        case EINVAL:
            return "expected one host's IPv4 address, and a port";
        case EADDRINUSE:
            return "the port is 0, or in use";
        case ECONNREFUSED:
            return "the connection is refused";
        case ECONNRESET:
            return "the peer has reset the connection";
        case ETIMEDOUT:
            return "the connection has timed out, or lost its address";
        case ENOMEM:
            return "the enclave is out of memory";
        default:
            return "there is no memory or no port for another connection";
    }
}

Address Socket::peer() const {
    return tcp_->peer;
}

size_t poll(std::vector<Watch>& watches) {
    size_t count = 0;
    for (Watch& watch : watches) {
        const Tcp& tcp = *watch.socket->tcp_;
        const unsigned events = (tcp.readable() ? readable : 0) | (tcp.writable() ? writable : 0);
        watch.ready = tcp.error != 0 ? watch.wanted & (readable | writable) : watch.wanted & events;
        count += watch.ready != 0 ? 1 : 0;
    }
    poll_found = count != 0;
    return count;
}

void print(std::string_view text) {
    tell_host(client::OutputType::standard_output, text);
}

void complain(std::string_view text) {
    tell_host(client::OutputType::standard_error, text);
}

Address own_address() {
    return interface_address().value_or(Address{0, 0, 4});
}

bool arguments_from_policy() {
    return runtime->arguments_from_policy;
}

PublicKey tenant_key() {
    return runtime->tenant;
}

uint64_t milliseconds() {
    return runtime->now;
}

std::optional<Address> parse_address(std::string_view text) {
    ip4_addr_t address;
    if (std::count(text.begin(), text.end(), '.') != 3 || text.find_first_not_of("0123456789.") != text.npos ||
        ip4addr_aton(std::string(text).c_str(), &address) == 0) {
        return std::nullopt;
    }
    return from_lwip(address.addr);
}

}  // namespace egw::sockets

std::unique_ptr<egw::client::PlaintextEnd> egw::client::make_plaintext_end(Runtime& runtime) {
    sockets::runtime = &runtime;
    sockets::set_data_path(&runtime.data_path);
    return std::make_unique<sockets::ProgramEnd>();
}
