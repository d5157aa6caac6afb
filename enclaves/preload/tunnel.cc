#include "preload/tunnel.hh"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "client/plaintext_end.hh"
#include "features/clients/link_messages.hh"
#include "preload/environment.hh"
#include "preload/waiting.hh"
#include "sockets/interface.hh"
#include "sockets/tcp.hh"

namespace egw::preload::tunnel {
namespace {

using client::FrameBuffer;
using client::FrameType;

static_assert(static_cast<int>(FrameType::esp) == static_cast<int>(client::OutputType::esp));

struct Link {
    Reserved socket;
    uint64_t number = 0;
    bool has_address = false;
    bool had_policy = false;  // over any link
    FrameBuffer incoming;
    FrameBuffer outgoing;
    std::vector<Slot> slots;
    client::Runtime* runtime = nullptr;  // once the router has started the enclave

    std::optional<PublicKey> tenant;
    std::vector<std::string> arguments;
};

std::atomic<pid_t> link_owner;

Link& link() {
    static Link& only = *new Link;
    return only;
}

class ProcessEnd final : public client::PlaintextEnd {
public:
    // The process outlives its keys, and has secrets of its own. So its measurement says whose it is.
    void check_policy(const PublicKey& tenant, const client::Arguments& fixed) const override {
        require(tenant == link().tenant, Status::wrong_tenant);
        require(!fixed || *fixed == link().arguments, Status::wrong_arguments);
        link().had_policy = true;
    }

    void configure_interface(const client::InterfaceConfig& interface_config) override {
        sockets::configure_interface(interface_config);
        link().has_address = true;
        wake_all_waiters();
    }

    void deliver(Bytes packet) override { sockets::deliver(packet); }
};

// Passes the packets that have come to the enclave, and puts those that it has for the router into the link.
void process() {
    Link& own = link();
    if (own.runtime == nullptr) return own.slots.clear();
    do {
        client::Result result;
        client::BatchRequest request{0,
                                     own.slots.data(),
                                     own.outgoing.room(client::output_size).data(),
                                     &result,
                                     static_cast<uint32_t>(own.slots.size()),
                                     0};
        const bool done = client_process(&request) == static_cast<uint32_t>(Status::ok);
        own.slots.clear();
        if (!done) return;
        if (own.outgoing.bytes().size() < FrameBuffer::backlog) own.outgoing.extend(result.size);
        if (result.refused != 0) own.outgoing.add(FrameType::refused, encode(result.refused));
    } while (!own.runtime->output_queue.first_page().empty());
}

void answer(const client::Frame& frame) {
    expect(frame.type >= FrameType::start && frame.type <= FrameType::call);
    // Trust rule 10: the process has outlived a policy, so no older one may come back from the host's disk.
    if (link().had_policy && frame.type == FrameType::provision && !frame.content.empty() &&
        message_type(frame.content) == MessageType::restore) {
        return link().outgoing.add(FrameType::reply, encode(Status::has_policy));
    }
    const auto ecall = frame.type == FrameType::start       ? client_start
                       : frame.type == FrameType::provision ? client_provision
                       : frame.type == FrameType::call      ? client_call
                                                            : client_channel_message;
    static uint8_t* const reply = new uint8_t[limits::call_size];
    const auto status =
        static_cast<Status>(ecall(const_cast<uint8_t*>(frame.content.data()), frame.content.size(), reply));
    const Bytes content = status == Status::ok ? Reader({reply, limits::call_size}).get<Bytes>() : Bytes();
    link().outgoing.add(FrameType::reply, join(encode(status), content));
}

void take_frames() {
    Link& own = link();
    bool answered = false;
    while (const std::optional<client::Frame> frame = own.incoming.take()) {
        const bool packet = frame->type == FrameType::esp;
        if (packet)
            own.slots.push_back({const_cast<uint8_t*>(frame->content.data()), uint32_t(frame->content.size()), 0});
        if (!packet || own.slots.size() == limits::batch) process();
        if (!packet) answer(*frame);
        answered |= !packet;
    }
    if (!own.slots.empty()) process();
    if (answered) send();
}

}  // namespace

void configure(int count, char** arguments) {
    link().slots.reserve(limits::batch);
    link().tenant = digest_from_environment("ENCLAVEGW_TENANT");
    if (count > 0) link().arguments.assign(arguments + 1, arguments + count);
}

// The connection is complete as soon as it is in the listener's backlog.
void connect() {
    if (link().socket) return;
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
    Reserved made(LIBC(socket)(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const sockaddr_in router{AF_INET, htons(client::link_port), {htonl(INADDR_LOOPBACK)}, {}};
    const int yes = 1;
    if (!made || LIBC(setsockopt)(made.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) != 0) return;
    if (LIBC(connect)(made.get(), reinterpret_cast<const sockaddr*>(&router), sizeof router) != 0 &&
        errno != EINPROGRESS) {
        return;
    }
    link().socket = std::move(made);
    ++link().number;
    link_owner = getpid();
    wake_all_waiters();
}

int descriptor() {
    return link().socket.get();
}

uint64_t link_number() {
    return link().number;
}

bool has_address() {
    return link().has_address;
}

bool is_own() {
    return link_owner != 0 && link_owner == getpid();
}

// These use `syscall`, since the C library's calls are points at which a thread can be cancelled.
void receive() try {
    sockets::run_timers(Clock::now().time_since_epoch() / std::chrono::milliseconds(1));
    if (!link().socket) return;
    const MutableBytes room = link().incoming.room(FrameBuffer::read_size);
    const CallResult size = result_of(LIBC(syscall)(SYS_read, descriptor(), room.data(), room.size()));
    if (size == -EAGAIN || size == -EINTR) return;
    if (size <= 0) return disconnect();
    link().incoming.extend(size);
    take_frames();
} catch (const Malformed&) {
    disconnect();
}

bool send() {
    Link& own = link();
    sockets::send_pending();
    if (own.runtime != nullptr && !own.runtime->output_queue.first_page().empty()) process();
    const Bytes bytes = own.outgoing.bytes();
    if (bytes.empty()) return true;
    if (!is_own()) abort();  // trust rule 5
    const long size =
        LIBC(syscall)(SYS_sendto, descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL, nullptr, size_t{0});
    own.outgoing.consume(std::max(size, 0L));
    return own.outgoing.bytes().empty();
}

void disconnect() {
    Link& own = link();
    sockets::set_data_path(nullptr);
    client::stop();
    link_owner = 0;
    own.has_address = false;
    own.runtime = nullptr;
    own.socket = {};
    own.incoming = own.outgoing = {};
    own.slots.clear();
}

}  // namespace egw::preload::tunnel

std::unique_ptr<egw::client::PlaintextEnd> egw::client::make_plaintext_end(Runtime& runtime) {
    preload::tunnel::link().runtime = &runtime;
    sockets::set_data_path(&runtime.data_path);
    return std::make_unique<preload::tunnel::ProcessEnd>();
}
