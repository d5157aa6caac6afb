#include "fast/fastipoutput.hh"

namespace egw {

int FastIPOutput::configure(Vector<String>& conf, ErrorHandler* errh) {
    return Args(conf, this, errh)
        .read_mp("RESOLVER", ElementCastArg("ARPResolver"), resolver_)
        .read_mp("MTU", number_arg(68, UINT16_MAX), mtu_)
        .complete();
}

bool FastIPOutput::push_frames(FrameBatch& batch) {
    if (batch.start != FrameBatch::Start::routed) return false;
    uint32_t longest = 0;
    for (size_t i = 0; i < batch.count; ++i) longest = std::max(longest, batch.slots[i].size);
    if (longest > mtu_ || !resolver_->add_headers(batch)) return false;
    output_frames(0, batch);
    return true;
}

}  // namespace egw
