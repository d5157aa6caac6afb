// What every ECall off the packet path does before and after its work.
#pragma once

#include <mutex>

#include "common/host_memory.hh"
#include "common/secret.hh"
#include "common/spin_lock.hh"
#include "wire/ike/limits.hh"

namespace egw {

// They run one at a time, which is also all that keeps two threads from being in OpenSSL at once.
template <typename Work>
uint32_t control_call(FairSpinLock& lock, Work work) {
    const std::lock_guard<FairSpinLock> held(lock);
    try {
        return static_cast<uint32_t>(work());
    } catch (const Refused& refused) {
        return static_cast<uint32_t>(refused.status);
    } catch (const Malformed&) {
        return static_cast<uint32_t>(Status::bad_message);
    } catch (const std::bad_alloc&) {
        return static_cast<uint32_t>(Status::out_of_memory);
    }
}

// Copies a message in, and what `answer` makes of it out. Both buffers are checked before anything is done.
template <typename Answer>
Status answer_message(const void* host_message, uint32_t size, size_t limit, void* reply_out, Answer answer,
                      size_t reply_size = limits::call_size) {
    const HostBuffer reply(static_cast<uint8_t*>(reply_out), reply_size);
    require(size <= limit && reply.capacity() != 0, Status::bad_argument);
    Buffer message(size);
    require(read_host(message.data(), host_message, size), Status::bad_argument);

    struct WipeStack {
        ~WipeStack() { wipe_stack(); }
    } afterwards;
    const Buffer encoded = encode(answer(Bytes(message)));
    require(encoded.size() <= reply.capacity(), Status::out_of_memory);
    reply.write(encoded);
    return Status::ok;
}

inline Status write_peak_heap(void* size_out) {
    const uint64_t size = platform::peak_heap();
    return write_host(size_out, &size) ? Status::ok : Status::bad_argument;
}

}  // namespace egw
