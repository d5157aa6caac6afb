// The functions as they would be called with no enclave: on the packets where they lie, with no check and no copy.
#include "function/batch.hh"

namespace egw::function {

__attribute__((flatten)) Status serve_batch(Instance& instance, const void* host_request) {
    const auto& batch_request = *static_cast<const BatchRequest*>(host_request);
    instance.context.now = batch_request.time;
    instance.context.input = batch_request.input;
    for (size_t done = 0; done < batch_request.count; done += limits::group) {
        const size_t count = std::min(limits::group, batch_request.count - done);
        Packet packets[limits::group];
        for (size_t i = 0; i < count; ++i) {
            const Slot& slot = batch_request.slots[done + i];
            __builtin_prefetch(slot.data);
            packets[i] = {{slot.data, slot.size}, slot.size, 0, {}};
        }
        instance.function->process(packets, count);
        for (size_t i = 0; i < count; ++i) {
            packets[i].verdict.size = packets[i].size;
            batch_request.verdicts_out[done + i] = packets[i].verdict;
        }
    }
    return Status::ok;
}

}  // namespace egw::function
