#include "ike/agent_link.hh"

#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <chrono>

#include "host/unix_socket.hh"

namespace egw {
namespace {

void watch(const host::Descriptor& readiness, const host::Descriptor& socket) {
    epoll_event readable{EPOLLIN, {}};
    epoll_ctl(readiness.get(), EPOLL_CTL_ADD, socket.get(), &readable);
}

}  // namespace

AgentLink::AgentLink(std::string path)
    : path_(std::move(path)),
      listener_(host::listen_privately(path_, SOCK_SEQPACKET)),
      readiness_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {
    watch(readiness_, listener_);
}

AgentLink::~AgentLink() {
    unlink(path_.c_str());
}

void AgentLink::serve(uint64_t enclave) {
    const std::lock_guard held(mutex_);
    if (std::exchange(enclave_, enclave) != enclave) disconnect();
}

void AgentLink::disconnect() {
    connected_ = false;
    agent_ = {};
    early.clear();
}

void AgentLink::accept_agent() {
    const int accepted = accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0) return;
    disconnect();
    agent_ = host::Descriptor(accepted, "accept");
    socklen_t size = sizeof queue_size_;
    setsockopt(accepted, SOL_SOCKET, SO_SNDBUF, &host::bridge_buffer_size, size);
    getsockopt(accepted, SOL_SOCKET, SO_SNDBUF, &queue_size_, &size);
    watch(readiness_, agent_);
    connected_ = true;
}

AgentLink::Sent AgentLink::send(const host::BridgeMessage& message, bool unsolicited) {
    if (!connected_) return Sent::no_agent;
    const Buffer bytes = encode(message);
    const std::lock_guard held(mutex_);
    int queued = 0;
    if (unsolicited && ioctl(agent_.get(), SIOCOUTQ, &queued) == 0 && queued > queue_size_ / 2)
        return Sent::agent_busy;
    if (::send(agent_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0) return Sent::ok;
    return errno == EAGAIN ? Sent::agent_busy : Sent::no_agent;
}

// Ten a second for each address, and so at most 640.
bool AgentLink::recently_reported(const SaEvent& event) {
    using Tenths = std::chrono::duration<int64_t, std::deci>;
    const int64_t now =
        std::chrono::duration_cast<Tenths>(std::chrono::steady_clock::now().time_since_epoch()).count();
    const Address& address = event.kind == SaEvent::Kind::no_sa ? event.destination : event.source;
    const uint64_t bits = address.high ^ address.high >> 32 ^ address.low;
    return reported_[bits * 0x9e3779b97f4a7c15 >> 58].exchange(now, std::memory_order_relaxed) == now;
}

void AgentLink::report(const SaEvent& event) {
    if (!connected_ || (event.child == 0 && recently_reported(event))) return;
    send({std::nullopt, event}, event.child == 0 || event.kind == SaEvent::Kind::unanswered);
}

std::vector<host::BridgeMessage> AgentLink::receive(size_t most) {
    const std::lock_guard held(mutex_);
    accept_agent();
    std::vector<host::BridgeMessage> messages;
    uint8_t bytes[host::bridge_message_size];
    for (; connected_ && most != 0; --most) {
        const ssize_t size = recv(agent_.get(), bytes, sizeof bytes, 0);
        if (size < 0 && (errno == EAGAIN || errno == EINTR)) break;
        try {
            messages.push_back(
                decode<host::BridgeMessage>({bytes, static_cast<size_t>(std::max<ssize_t>(size, 0))}));
        } catch (const Malformed&) {  // as is the nothing that a closed socket gives
            disconnect();
            std::erase_if(messages, [](const host::BridgeMessage& message) { return message.hold.has_value(); });
        }
    }
    return messages;
}

}  // namespace egw
