// A message on the link is packets, each after its size in four bytes. A size of 0 says that the new router reads.
#include "kernel/handover.hh"

#include <map>
#include <sstream>

#include "host/unix_socket.hh"
#include "wire/record.hh"

namespace egw::kernel {
namespace {

constexpr size_t full_message = 64 << 10;  // it takes no further packet
constexpr size_t longest_message = 3 * full_message;
constexpr size_t messages_in_a_turn = 8;
constexpr int link_buffer_bytes = 4 << 20;

struct Inheritance {
    host::Descriptor descriptor;
    host::Descriptor link;
};

std::mutex unclaimed_lock;

std::map<std::string, Inheritance>& unclaimed() {
    static std::map<std::string, Inheritance> all = [] {
        const char* given = getenv("ENCLAVEGW_HANDOVER");
        std::istringstream lines(given != nullptr ? given : "");
        std::map<std::string, Inheritance> found;
        std::string name;
        for (int descriptor = -1, link = -1; std::getline(lines >> descriptor >> link >> std::ws, name);)
            found[name] = {{descriptor, name}, {link, name}};
        return found;
    }();
    return all;
}

}  // namespace

Handover::Handover(std::string name) : name_(std::move(name)) {
    const std::lock_guard held(unclaimed_lock);
    auto found = unclaimed().extract(name_);
    if (!found) return;
    inherited_ = std::move(found.mapped().descriptor);
    link_ = std::move(found.mapped().link);
    if (setsockopt(link(), SOL_SOCKET, SO_SNDBUFFORCE, &link_buffer_bytes, sizeof link_buffer_bytes) != 0)
        setsockopt(link(), SOL_SOCKET, SO_SNDBUF, &link_buffer_bytes, sizeof link_buffer_bytes);
    state_ = State::waiting;
}

void Handover::offer(const std::string& path, int descriptor) {
    if (shared()) throw std::runtime_error(name_ + " is shared with another router already");
    host::Descriptor made = host::connect_to(path, SOCK_SEQPACKET);
    iovec name{const_cast<char*>(name_.data()), name_.size()};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {};
    const msghdr message{nullptr, 0, &name, 1, control, sizeof control, 0};
    *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &descriptor, sizeof descriptor);
    if (sendmsg(made.get(), &message, MSG_NOSIGNAL) < 0)
        throw std::system_error(errno, std::generic_category(), path);
    const std::lock_guard held(changing_link_);
    link_ = std::move(made);
    state_ = State::offered;
}

// What no element has claimed by now stays the old router's alone.
void Handover::take_over() {
    if (state_ != State::waiting) return;
    constexpr uint32_t no_size = 0;
    if (send(link(), &no_size, sizeof no_size, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && errno != EPIPE)
        throw std::system_error(errno, std::generic_category(), "the link to the old router");
    state_ = State::taking;
    const std::lock_guard held(unclaimed_lock);
    unclaimed().clear();
}

bool Handover::receive(const Allocate& allocate) {
    static Buffer message(longest_message);
    for (size_t i = 0; i < messages_in_a_turn; ++i) {
        const ssize_t size = recv(link(), message.data(), message.size(), MSG_DONTWAIT);
        if (size <= 0) return size < 0 && (errno == EAGAIN || errno == EINTR);
        for (Bytes rest = Bytes(message).first(size); rest.size() >= sizeof(uint32_t);) {
            const Bytes packet =
                rest.slice(sizeof(uint32_t), std::min<size_t>(rest.u32(0), rest.size() - sizeof(uint32_t)));
            rest = rest.from(sizeof(uint32_t) + packet.size());
            if (packet.empty()) {
                state_ = State::given;
            } else if (const MutableBytes room = allocate(packet.size()); !room.empty()) {
                room.set(0, packet);
            }
        }
    }
    return true;
}

void Handover::close() {
    const std::lock_guard held(changing_link_);
    link_ = host::Descriptor();
    state_ = State::alone;
}

void Handover::pass_on(std::span<const Bytes> packets) {
    const std::lock_guard held(changing_link_);
    while (taking() && !packets.empty()) {
        Writer<> message;
        for (size_t size = 0; !packets.empty() && size < full_message; packets = packets.subspan(1)) {
            if (packets.front().empty()) continue;
            message.raw(join(encode(static_cast<uint32_t>(packets.front().size())), packets.front()));
            size += sizeof(uint32_t) + packets.front().size();
        }
        if (const Buffer bytes = message.finish(); !bytes.empty())
            send(link(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    }
}

}  // namespace egw::kernel
