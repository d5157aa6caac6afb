#pragma once

#include "kernel/kernelelement.hh"
#include "kernel/tun.hh"

/*
=c

TUNDevice(DEVICE [, I<keywords> CARRIER, THREADS, POLL])

=s netdevices

exchanges IP packets with the kernel through a TUN device that stays open across hot-swaps

=d

TUNDevice opens the TUN device named DEVICE. The IPv4 and IPv6 packets that the kernel routes into the device leave
by output 0, in batches. The packets on input 0 go to the kernel, as if they had arrived on the device.

The device has checksum offload and TCP segmentation offload (TSO). On Linux 6.2 or later it has UDP segmentation
offload too. So the kernel hands over up to 64 KB at a time, and the element cuts that into ordinary packets. In the
other direction, the element joins the consecutive segments of a batch. It never joins a packet with a wrong
checksum.

The element sets no address or route, and does not bring the device up. If the device does not exist, the element
makes one, which ends when the router stops. A device that was made with C<ip tuntap add> keeps its addresses and
routes after the router has stopped. C<enclavegw up> makes its devices that way.

The device stays open during a hot-swap, and packets wait in its queue.

The optional input 1 is for the packets that EnclaveESPEncap rejects. During [an upgrade](upgrading.md) they go to
the old router, which may still have their SA. At any other time they are discarded.

Keyword arguments are:

=over 8

=item CARRIER

Boolean. If false, the device has no carrier when it is opened. C<ip link set DEVICE carrier on> gives it one. The
default is true.

=item THREADS

The number of the router's threads that take turns to read the device when there is a backlog. The default is 1.
Each flow stays in order, and ESP leaves in the order of its sequence numbers. See [Threads](graphs.md#threads).

=item POLL

Boolean. If true, the thread polls all the time and never sleeps. The default is false.

=back

=h count read-only

The number of packets given to the kernel.

=h link read-only

C<false> if the device has been deleted, and otherwise C<true>.

=h by_thread read-only

A JSON list with the number of packets that each of THREADS has read since the last hot-swap.

=h hand_over write-only

Takes the path of a UNIX socket, and sends the open device there for a new router. C<enclavegw upgrade> uses it.

=h take_over write-only

Makes a new router begin to read the device that it was handed.

=h drops read-only

The sum of the counts in C<drop_reasons>.

=h drop_reasons read-only

A JSON object that counts drops by reason. C<device_down> means that the device was down or deleted. C<device_error>
means that the kernel refused a packet. C<bad_offload> means that a merged packet from the kernel could not be cut.

=a IPsecSockets, EnclaveESPEncap, EnclaveESPDecap
*/

namespace egw {

class TUNDevice : public KernelElement {
public:
    const char* class_name() const override { return "TUNDevice"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    void add_handlers() override;

private:
    void write(PacketBatch* batch) override;
    bool read(size_t /*index*/, const kernel::Allocate& allocate) override { return tun_->read(allocate); }

    std::string device_;
    bool carrier_ = true;
    std::shared_ptr<kernel::Tun> tun_;
};

}  // namespace egw
