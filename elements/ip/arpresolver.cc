#include "ip/arpresolver.hh"

#include <sys/timerfd.h>

#include <utility>

#include "ip/addresses.hh"
#include "shared/ip_packet.hh"

namespace egw {
namespace {

std::vector<uint32_t> parse_ipv4_list(std::string_view text) {
    std::vector<uint32_t> addresses;
    for (const std::string_view word : host::split(text, " \t\r\n")) addresses.push_back(parse_ipv4(word));
    if (addresses.empty()) throw std::invalid_argument("expected an IPv4 address");
    return addresses;
}

}  // namespace

int ARPResolver::configure(Vector<String>& conf, ErrorHandler* errh) {
    return Args(conf, this, errh)
        .read_mp("ADDRESSES", text_arg(parse_ipv4_list), interface_.addresses)
        .read_mp("ETH", text_arg(parse_mac), interface_.mac)
        .read("ANSWER", flag_arg(), interface_.answers)
        .read("LINK", text_arg([](std::string_view text) { return std::string(text); }), interface_.link)
        .complete();
}

int ARPResolver::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        neighbours_->set_interface(interface_);
        timer_ = host::Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create");
        task_.initialize(this, true);
    });
}

void ARPResolver::take_state(Element* old, ErrorHandler* /*errh*/) {
    auto* previous = static_cast<ARPResolver*>(old->cast(class_name()));
    if (previous == nullptr) return;
    neighbours_.swap(previous->neighbours_);
    neighbours_->set_interface(interface_);
}

// Runs once, when the graph is live, so a refused graph announces nothing.
bool ARPResolver::run_task(Task* /*task*/) {
    const itimerspec at_once_and_on_each_second{{1, 0}, {0, 1}};
    timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &at_once_and_on_each_second, nullptr);
    add_select(timer_.get(), SELECT_READ);
    return true;
}

void ARPResolver::selected(int descriptor, int /*mask*/) {
    uint64_t expirations = 0;
    if (read(descriptor, &expirations, sizeof expirations) < 0) return;
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    BatchBuilder frames;
    std::unique_lock held(mutex_);
    neighbours_->advance(now.tv_sec);
    send(frames, std::move(held));
}

void ARPResolver::push_batch(int port, PacketBatch* batch) {
    BatchBuilder frames;
    std::unique_lock held(mutex_);
    if (port == 0) {
        add_headers(batch, frames);
    } else {
        for (Packet* frame = batch->first(); frame != nullptr; std::exchange(frame, frame->next())->kill())
            neighbours_->receive(bytes_of(frame));
    }
    send(frames, std::move(held));
}

void ARPResolver::add_headers(PacketBatch* batch, BatchBuilder& frames) {
    uint32_t last_hop = 0;  // which most packets of a batch share
    const MacAddress* mac = nullptr;
    for (Packet* rest = batch->first(); rest != nullptr;) {
        Packet* packet = std::exchange(rest, rest->next());
        const uint32_t hop = next_hop_of(packet);
        if (std::exchange(last_hop, hop) != hop) mac = neighbours_->find(hop);
        if (mac == nullptr) {
            neighbours_->hold(hop, bytes_of(packet));
            packet->kill();
        } else if (WritablePacket* frame = packet->push(ethernet_header_size)) {
            write_ethernet_header({frame->data(), ethernet_header_size}, *mac, interface_.mac, ethertype_ipv4);
            frame->set_mac_header(frame->data());
            frames.append(frame);
        }
    }
}

bool ARPResolver::add_headers(FrameBatch& batch) {
    const size_t count = batch.count;
    const bool one_hop = std::equal(batch.next_hops + 1, batch.next_hops + count, batch.next_hops);
    std::array<uint8_t, ethernet_header_size> headers[dpdk::max_burst];
    {
        const std::lock_guard held(mutex_);
        for (size_t i = 0; i < (one_hop ? 1 : count); ++i) {
            const MacAddress* mac = neighbours_->find(batch.next_hops[i]);
            if (mac == nullptr) return false;
            write_ethernet_header(headers[i], *mac, interface_.mac, ethertype_ipv4);
        }
    }
    constexpr uint32_t more = ethernet_header_size;  // the header that the frame arrived with has left this room
    for (size_t i = 0; i < count; ++i) {
        Slot& slot = batch.slots[i];
        slot = {slot.data - more, slot.size + more, slot.capacity + more};
        MutableBytes(slot.data, more).set(0, headers[one_hop ? 0 : i]);
    }
    batch.start = FrameBatch::Start::ethernet;
    return true;
}

// Adds the table's own frames, and lets go of the lock before any leaves.
void ARPResolver::send(BatchBuilder& frames, std::unique_lock<std::mutex> held) {
    const std::vector<Buffer> own = neighbours_->take_frames();
    held.unlock();
    for (const Buffer& bytes : own) {
        if (WritablePacket* frame = Packet::make(link_headroom, bytes.data(), bytes.size(), 0)) {
            frame->set_mac_header(frame->data());
            frames.append(frame);
        }
    }
    frames.push_to(*this, 0);
}

Neighbours& ARPResolver::locked(std::unique_lock<std::mutex>&& held) {
    held = std::unique_lock(mutex_);
    return *neighbours_;
}

void ARPResolver::add_handlers() {
    add_reader(this, "table", [](ARPResolver& self) { return self.locked().table(); });
    add_reader(this, "count", [](ARPResolver& self) { return std::to_string(self.locked().size()); });
    add_reader(this, "length", [](ARPResolver& self) { return std::to_string(self.locked().waiting()); });
    add_reader(this, "queries", [](ARPResolver& self) { return std::to_string(self.locked().requests()); });
    add_reader(this, "responses", [](ARPResolver& self) { return std::to_string(self.locked().replies()); });
    add_reader(this, "drops", [](ARPResolver& self) { return total_of(self.locked().drops()); });
    add_reader(this, "drop_reasons", [](ARPResolver& self) { return json_of(self.locked().drops()); });
    add_reader(this, "stats", [](ARPResolver& self) {
        const std::string killed = total_of(self.locked().drops());
        return killed + " packets killed\n" + std::to_string(self.locked().requests()) + " ARP queries sent\n";
    });
    add_reader(this, "ipaddr", [](ARPResolver& self) { return ipv4_text(self.interface_.addresses.front()); });
    add_reader(this, "broadcast", [](ARPResolver&) { return ipv4_text(UINT32_MAX); });
    add_writer(this, "insert", [](ARPResolver& self, std::string_view text) {
        const std::vector<std::string_view> words = host::split(text, " \t");
        if (words.size() != 2) throw std::invalid_argument("expected an IPv4 address and a MAC address");
        self.locked().insert_permanent(parse_ipv4(words[0]), parse_mac(words[1]));
    });
    add_writer(this, "delete",
               [](ARPResolver& self, std::string_view text) { self.locked().erase(parse_ipv4(text)); });
    add_writer(this, "announce", [](ARPResolver& self, std::string_view) {
        BatchBuilder frames;
        std::unique_lock held(self.mutex_);
        self.neighbours_->announce_all();
        self.send(frames, std::move(held));
    });
    add_writer(this, "clear", [](ARPResolver& self, std::string_view) { self.locked().clear(); });
}

}  // namespace egw
