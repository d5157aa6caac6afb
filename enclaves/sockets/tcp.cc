// No exception may pass through lwIP's callbacks.
#include "sockets/tcp.hh"

#include <errno.h>
#include <lwip/priv/tcp_priv.h>

#include <algorithm>

#include "sockets/guards.hh"
#include "sockets/interface.hh"

namespace egw::sockets {
namespace {

constexpr size_t longest_call = 0xffff;  // lwIP's sizes have 16 bits
constexpr uint8_t stall_ticks = 250;     // of a tenth of a second
constexpr uint8_t backlog = 255;
constexpr unsigned most_withheld_acknowledgements = 32;

// How many pieces one connection may have queued. The more connections, the fewer: so those whose peers have
// stopped reading cannot take all the memory.
constexpr unsigned all_shares = 4096, least_share = 4, largest_share = TCP_SND_QUEUELEN / 2;
unsigned send_share = least_share;

// Of a connection that has been closed. An acknowledgement starts the count again.
err_t on_stall(void* /*argument*/, tcp_pcb* pcb) {
    tcp_abort(pcb);
    return ERR_ABRT;
}

// lwIP frees a connection in LAST-ACK when this time is old, whatever it has still to send, and no longer renews
// it.
err_t on_progress(void* /*argument*/, tcp_pcb* pcb, uint16_t /*size*/) {
    pcb->tmr = tcp_ticks;
    return ERR_OK;
}

}  // namespace

void Tcp::notify() const {
    if (observer != nullptr) observer->on_change();
}

void Tcp::adopt(tcp_pcb* connection) {
    pcb = connection;
    own_port = pcb->local_port;
    tcp_arg(pcb, this);
    tcp_err(pcb, [](void* self, err_t cause) { of(self).on_error(cause); });
    tcp_recv(pcb, [](void* self, tcp_pcb*, pbuf* packet, err_t) { return of(self).on_receive(packet); });
    tcp_sent(pcb, [](void* self, tcp_pcb*, uint16_t) { return of(self).on_room(); });
    tcp_poll(
        pcb, [](void* self, tcp_pcb*) { return of(self).starved_ ? of(self).on_room() : err_t{ERR_OK}; }, 1);
    tcp_nagle_disable(pcb);
}

// lwIP frees a connection that is over without a word.
tcp_pcb* Tcp::let_go() {
    tcp_arg(pcb, nullptr);
    if (!listening) {
        tcp_err(pcb, nullptr);
        tcp_recv(pcb, nullptr);
        tcp_sent(pcb, nullptr);
        tcp_poll(pcb, nullptr, 0);
    }
    return std::exchange(pcb, nullptr);
}

Tcp::~Tcp() {
    if (pcb == nullptr) return;
    tcp_pcb* last = let_go();
    if (!listening) {
        tcp_poll(last, on_stall, stall_ticks);
        tcp_sent(last, on_progress);
        on_progress(nullptr, last, 0);
    }
    if (tcp_close(last) != ERR_OK) tcp_abort(last);
}

void Tcp::on_error(err_t cause) {
    pcb = nullptr;
    if (error == 0) error = cause != ERR_RST ? ETIMEDOUT : connected ? ECONNRESET : ECONNREFUSED;
    notify();
}

err_t Tcp::on_room() {
    starved_ = false;
    notify();
    return ERR_OK;
}

err_t Tcp::on_accept(tcp_pcb* connection) try {
    const auto failed = [](const std::unique_ptr<Tcp>& one) { return one->error != 0; };
    waiting_.erase(std::remove_if(waiting_.begin(), waiting_.end(), failed), waiting_.end());
    Tcp& accepted = *waiting_.emplace_back(std::make_unique<Tcp>());
    accepted.adopt(connection);
    accepted.connected = true;
    accepted.peer = from_lwip(connection->remote_ip.addr);
    accepted.peer_port = connection->remote_port;
    tcp_backlog_delayed(connection);
    notify();
    return ERR_OK;
} catch (const std::bad_alloc&) {
    return ERR_MEM;  // lwIP then resets it
}

// Bytes are copied, since a window's worth of tiny segments would take a hundred times the memory.
err_t Tcp::on_receive(pbuf* packet) {
    notify();
    if (packet == nullptr) {
        peer_finished = true;
        if (finished) let_go();
        return ERR_OK;
    }
    const std::unique_ptr<pbuf, uint8_t (*)(pbuf*)> owned(packet, pbuf_free);
    try {
        if (read_ >= unread().size())
            received_.erase(received_.begin(), received_.begin() + std::exchange(read_, 0));
        for (const pbuf* part = packet; part != nullptr; part = part->next) {
            const auto* bytes = static_cast<const uint8_t*>(part->payload);
            received_.insert(received_.end(), bytes, bytes + part->len);
        }
    } catch (const std::bad_alloc&) {
        fail(ENOMEM);
        return ERR_ABRT;
    }
    if (pcb->state == ESTABLISHED && tcp_is_flag_set(pcb, TF_ACK_NOW) &&
        ++withheld_acknowledgements_ % most_withheld_acknowledgements != 0) {
        tcp_clear_flags(pcb, TF_ACK_NOW);
        tcp_set_flags(pcb, TF_ACK_DELAY);
    }
    return ERR_OK;
}

int Tcp::bind(uint16_t port, const Address& address) {
    if (own_port != 0) return EINVAL;
    tcp_pcb* bound = tcp_new();
    if (bound == nullptr) return ENOBUFS;
    ip_set_option(bound, SOF_REUSEADDR);
    if (const ip_addr_t own{to_lwip(address)}; tcp_bind(bound, &own, port) != ERR_OK) {
        tcp_close(bound);
        return EADDRINUSE;
    }
    adopt(bound);
    return 0;
}

int Tcp::listen() {
    if (const int cause = own_port == 0 ? bind(0) : 0) return cause;
    if (pcb == nullptr || (!listening && pcb->state != CLOSED)) return EINVAL;
    if (listening) return 0;
    err_t cause = ERR_OK;
    tcp_pcb* listener = tcp_listen_with_backlog_and_err(pcb, backlog, &cause);
    if (listener == nullptr) return cause == ERR_USE ? EADDRINUSE : ENOBUFS;
    pcb = listener;
    listening = true;
    tcp_arg(pcb, this);
    tcp_accept(pcb, [](void* self, tcp_pcb* connection, err_t failure) {
        return failure == ERR_OK ? of(self).on_accept(connection) : failure;
    });
    return 0;
}

int Tcp::connect(const Address& address, uint16_t port) {
    if (address.version != 4 || address.multicast() || port == 0) return EINVAL;
    if (const int cause = own_port == 0 ? bind(0) : 0) return cause;
    peer = address;
    peer_port = port;
    const ip_addr_t remote{to_lwip(address)};
    const auto on_connected = [](void* self, tcp_pcb*, err_t) {
        of(self).connected = true;
        return of(self).on_room();
    };
    return tcp_connect(pcb, &remote, port, on_connected) == ERR_OK ? 0 : ENOBUFS;
}

std::unique_ptr<Tcp> Tcp::accept() {
    if (waiting_.empty()) return nullptr;
    std::unique_ptr<Tcp> accepted = std::move(waiting_.front());
    waiting_.pop_front();
    if (accepted->pcb != nullptr) tcp_backlog_accepted(accepted->pcb);
    return accepted;
}

size_t Tcp::send(Bytes bytes) {
    size_t sent = 0;
    while (sent < bytes.size() && writable()) {
        const size_t segment = segment_size(*pcb);
        size_t size = std::min({size_t{tcp_sndbuf(pcb)}, segment * (send_share - tcp_sndqueuelen(pcb))});
        size = bytes.size() - sent <= size ? bytes.size() - sent : size - size % segment;
        const uint8_t more = sent + size < bytes.size() ? TCP_WRITE_FLAG_MORE : 0;
        starved_ = tcp_write(pcb, bytes.data() + sent, size, TCP_WRITE_FLAG_COPY | more) != ERR_OK;
        if (!starved_) sent += size;
    }
    written_ |= sent != 0;
    return sent;
}

void Tcp::consume(size_t size) {
    read_ += size;
    for (size_t left = size; left != 0 && pcb != nullptr; left -= std::min(left, longest_call))
        tcp_recved(pcb, std::min(left, longest_call));
}

void Tcp::finish_sending() {
    if (pcb == nullptr || !connected || std::exchange(finished, true)) return;
    if (tcp_shutdown(pcb, 0, 1) != ERR_OK) return fail(ENOMEM);
    written_ = true;
    if (peer_finished) tcp_output(let_go());
}

void Tcp::fail(int cause) {
    error = cause;
    if (pcb != nullptr && !listening) tcp_abort(let_go());
    notify();
}

bool Tcp::readable() const {
    return !unread().empty() || peer_finished || !waiting_.empty();
}

// Only with room for a segment, so that none goes out part-filled for want of it.
bool Tcp::writable() const {
    return error == 0 && connected && !finished && !starved_ && tcp_sndbuf(pcb) >= TCP_MSS &&
           tcp_sndqueuelen(pcb) < send_share;
}

void send_pending() {
    unsigned connections = 1;
    for (tcp_pcb* pcb = tcp_active_pcbs; pcb != nullptr; pcb = pcb->next, ++connections) {
        if (pcb->callback_arg == nullptr || pcb->state == SYN_RCVD) continue;  // which has its listener there
        Tcp& tcp = Tcp::of(pcb->callback_arg);
        if (std::exchange(tcp.withheld_acknowledgements_, 0) != 0 && tcp_is_flag_set(pcb, TF_ACK_DELAY))
            tcp_ack_now(pcb);
        if (std::exchange(tcp.written_, false) || tcp_is_flag_set(pcb, TF_ACK_NOW)) tcp_output(pcb);
    }
    send_share = std::clamp(all_shares / connections, least_share, largest_share);
}

uint64_t unacknowledged() {
    uint64_t bytes = 0;
    for (const tcp_pcb* pcb = tcp_active_pcbs; pcb != nullptr; pcb = pcb->next) {
        if (pcb->unsent != nullptr || pcb->unacked != nullptr) bytes += pcb->snd_lbb - pcb->lastack;
    }
    return bytes;
}

}  // namespace egw::sockets
