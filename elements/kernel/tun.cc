#include "kernel/tun.hh"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

namespace egw::kernel {

Tun::Tun(const std::string& name, bool carrier)
    : handover_("device " + name), descriptor_(handover_.take_descriptor()) {
    if (descriptor() < 0) open_device(name, carrier);
    coalescer_ = Coalescer(set_offloads());
}

void Tun::open_device(const std::string& name, bool carrier) {
    descriptor_ = {open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC), "cannot open /dev/net/tun"};
    constexpr short no_carrier = 0x40;  // a Linux before 6.0 ignores this flag, and obeys the call after it
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_flags = static_cast<short>(IFF_TUN | IFF_NO_PI | IFF_VNET_HDR | (carrier ? 0 : no_carrier));
    if (ioctl(descriptor(), TUNSETIFF, &request) != 0) {
        throw std::runtime_error(name + (errno == EBUSY    ? " is open in another process"
                                         : errno == EINVAL ? " exists, and is no TUN device with one queue"
                                                           : std::string(" cannot be opened: ") + strerror(errno)));
    }
    const int on = carrier ? 1 : 0;
    const int header_size = sizeof(VirtioHeader);  // a persistent device keeps its last user's
    ioctl(descriptor(), TUNSETCARRIER, &on);
    ioctl(descriptor(), TUNSETVNETHDRSZ, &header_size);
}

bool Tun::set_offloads() {
    constexpr unsigned long tcp = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN;
    constexpr unsigned long udp = 0x20 | 0x40;  // TUN_F_USO4 and TUN_F_USO6, since Linux 6.2
    if (ioctl(descriptor(), TUNSETOFFLOAD, tcp | udp) == 0) return true;
    ioctl(descriptor(), TUNSETOFFLOAD, tcp);
    return false;
}

bool Tun::read(const Allocate& allocate) {
    const ssize_t size = ::read(descriptor(), arrival_.data(), arrival_.size());
    if (size < 0 && errno == EBADFD && !deleted_.exchange(true)) {
        // The descriptor of a deleted device is always readable, so one that never is takes its place.
        if (const int inert = eventfd(0, EFD_NONBLOCK); inert >= 0)
            dup3(host::Descriptor(inert, "eventfd").get(), descriptor(), O_CLOEXEC);
    }
    if (size < static_cast<ssize_t>(sizeof(VirtioHeader))) return false;
    const Bytes arrived = Bytes(arrival_).first(std::min<size_t>(size, arrival_.size()));
    if (!segment(arrived.load<VirtioHeader>(0), arrived.from(sizeof(VirtioHeader)), 0, allocate)) ++bad_offload_;
    return true;
}

void Tun::write(std::span<const MutableBytes> packets) {
    if (deleted_) {
        down_ += packets.size();
        return;
    }
    const std::lock_guard held(writing_);
    for (const MutableBytes packet : packets) coalescer_.add(packet);
    coalescer_.finish([&](const MergedPacket& merged) {
        iovec pieces[1 + Coalescer::most_joined];
        size_t count = 0;
        pieces[count++] = {const_cast<VirtioHeader*>(&merged.offload), sizeof merged.offload};
        for (const Bytes piece : merged.pieces)
            pieces[count++] = {const_cast<uint8_t*>(piece.data()), piece.size()};
        const bool taken = writev(descriptor(), pieces, static_cast<int>(count)) >= 0;
        (taken ? written_ : errno == EIO || errno == EBADFD ? down_ : refused_) += merged.pieces.size();
    });
}

DropCounts Tun::drop_counts() const {
    return {{"bad_offload", bad_offload_}, {"device_down", down_}, {"device_error", refused_}};
}

}  // namespace egw::kernel
