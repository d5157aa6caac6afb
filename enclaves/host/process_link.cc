#include "host/process_link.hh"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <chrono>

#include "host/refusal.hh"

namespace egw::host {
namespace {

using client::FrameBuffer;
using client::FrameType;

constexpr std::chrono::seconds reply_timeout{10};

}  // namespace

ProcessLink::ProcessLink(int listener, Buffer setup)
    : listener_(listener), setup_(std::move(setup)), events_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {
    int listening = 0;
    if (socklen_t size = sizeof listening;
        getsockopt(listener, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0 || listening == 0)
        throw std::invalid_argument("LISTENER: expected the number of a listening socket");
    fcntl(listener, F_SETFL, O_NONBLOCK);
    watch(EPOLL_CTL_ADD, listener, EPOLLIN);
}

void ProcessLink::watch(int operation, int watched, uint32_t events) const {
    epoll_event event{events, {}};
    epoll_ctl(events_.get(), operation, watched, &event);
}

// A process that has ended while it waited its turn is passed over.
void ProcessLink::accept() {
    const int accepted = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0) return;
    Descriptor socket(accepted, "accept");
    if (uint8_t byte = 0; recv(accepted, &byte, 1, MSG_PEEK) >= 0 || errno != EAGAIN) return;
    const int yes = 1;
    setsockopt(accepted, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    socket_ = std::move(socket);
    watch(EPOLL_CTL_DEL, listener_, 0);
    watch(EPOLL_CTL_ADD, accepted, EPOLLIN);
    outgoing_.add(FrameType::start, setup_);
}

void ProcessLink::close() {
    if (socket_.get() < 0 && !closed_) watch(EPOLL_CTL_DEL, listener_, 0);
    socket_ = {};
    packets_ = {};
    closed_ = true;
}

void ProcessLink::fail() {
    close();
    throw Refusal(Status::enclave_failed);
}

void ProcessLink::send() {
    if (const Bytes bytes = outgoing_.bytes(); !bytes.empty()) {
        const ssize_t size = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
        if (size < 0 && errno != EAGAIN && errno != EINTR) fail();
        outgoing_.consume(std::max<ssize_t>(size, 0));
    }
    const bool left = !outgoing_.bytes().empty();
    if (std::exchange(awaits_room_, left) != left)
        watch(EPOLL_CTL_MOD, socket_.get(), left ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void ProcessLink::receive(const std::function<void(Bytes)>& take_packet) try {
    const MutableBytes room = incoming_.room(FrameBuffer::read_size);
    const ssize_t size = read(socket_.get(), room.data(), room.size());
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (size <= 0) fail();
    incoming_.extend(size);
    while (const std::optional<client::Frame> frame = incoming_.take()) {
        if (frame->type == FrameType::esp) {
            take_packet(frame->content);
        } else if (frame->type == FrameType::refused) {
            refused_ += decode<uint32_t>(frame->content);
        } else {
            expect(frame->type == FrameType::reply && frame->content.size() >= sizeof(Status));
            reply_ = copy_of(frame->content);
        }
    }
    if (!started() && reply_) {
        Reader reader(*reply_);
        expect(reader.get<Status>() == Status::ok);
        protection_ = reader.get<Protection>();
    }
} catch (const Malformed&) {
    fail();
}

Buffer ProcessLink::exchange(FrameType type, Bytes message) {
    if (closed_) fail();
    if (!started()) throw NotReady("the program has not used the network yet");
    require_ok(message.size() <= limits::call_size ? Status::ok : Status::bad_argument);
    reply_.reset();
    outgoing_.add(type, message);
    for (const auto deadline = std::chrono::steady_clock::now() + reply_timeout; !reply_;) {
        if (std::chrono::steady_clock::now() > deadline) fail();
        send();
        epoll_event event{};
        epoll_wait(events_.get(), &event, 1, 100);
        receive([&](Bytes packet) {
            if (packets_.bytes().size() < FrameBuffer::backlog) packets_.add(FrameType::esp, packet);
        });
    }
    Reader reader(*reply_);
    require_ok(reader.get<Status>());
    return copy_of(reader.rest());
}

client::Result ProcessLink::process(std::span<const Slot> slots,
                                    const std::function<void(client::OutputType, Bytes)>& take) {
    if (closed_) fail();
    if (socket_.get() < 0) accept();
    for (const Slot& slot : slots) {
        const bool fits =
            started() && slot.size <= limits::packet_size && outgoing_.bytes().size() < FrameBuffer::backlog;
        fits ? outgoing_.add(FrameType::esp, {slot.data, slot.size}) : static_cast<void>(++refused_);
    }
    const auto take_packet = [&](Bytes packet) { take(client::OutputType::esp, packet); };
    while (const std::optional<client::Frame> frame = packets_.take()) take_packet(frame->content);
    if (socket_.get() >= 0) {
        send();
        if (slots.empty()) receive(take_packet);
    }
    return {0, client::no_wake, client::still_running, std::exchange(refused_, 0)};
}

}  // namespace egw::host
