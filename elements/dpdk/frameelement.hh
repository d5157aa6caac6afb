// Elements of ours hand each other a port's frames as they are, which saves making a Click packet of each. An
// output that leads to any other element gives packets. So an element that is put in between sees all that passes.
#pragma once

#include <vector>

#include "dpdk/port.hh"
#include "shared/support.hh"
#include "wire/batch.hh"
#include "wire/ip.hh"

namespace egw {

// It has one frame at least, and whoever takes it owns them. Their mbufs still have the offsets and lengths with
// which they arrived.
struct FrameBatch {
    MutableBytes bytes(size_t i) const { return {slots[i].data, slots[i].size}; }

    // The first bytes of a packet that starts at its IP header. That header has been checked.
    MutableBytes ip_header(size_t i) const { return {slots[i].data, ipv4_header_size}; }

    // For a port: the mbufs become what the slots say.
    void update_mbufs() const;

    // The same frames, with the annotations that stock elements would have set.
    BatchBuilder to_packets() const;
    void free() const;

    // What the slots start with. Only `routed` frames have next hops.
    enum class Start : uint8_t { ethernet, ip, routed };

    Start start = Start::ethernet;
    uint8_t hops = 0;  // the elements that it has passed
    size_t count = 0;
    Slot slots[dpdk::max_burst];
    rte_mbuf* mbufs[dpdk::max_burst];
    uint32_t next_hops[dpdk::max_burst];
};

class FrameElement : public PushElement {
public:
    void* cast(const char* name) override {
        return name == std::string_view(cast_name) ? this : PushElement::cast(name);
    }
    int initialize(ErrorHandler* errh) override;

    // Returns false, and changes nothing, if it must have this batch as packets.
    virtual bool push_frames(FrameBatch& /*batch*/) { return false; }

protected:
    void output_frames(int port, FrameBatch& batch);

private:
    static constexpr const char* cast_name = "FrameElement";

    std::vector<FrameElement*> frame_outputs_;  // null for one that takes only packets
};

// Takes the batches in which every frame is the common case. All else leaves unchanged by output 1.
class FastElement : public FrameElement {
public:
    const char* port_count() const override { return "1/2"; }

    void push_batch(int /*port*/, PacketBatch* batch) override { checked_output_push_batch(1, batch); }
};

}  // namespace egw
