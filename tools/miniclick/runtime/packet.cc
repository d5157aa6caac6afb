#include <algorithm>
#include <click/packet.hh>
#include <new>

namespace {

// Room for an Ethernet frame and a tunnel's headers. Not a power of two, so that the headers of
// successive packets fall in different cache sets.
constexpr uint32_t ordinary_buffer_size = 2048 + 64;
constexpr std::align_val_t cache_line{64};

struct SpareBuffer {
    SpareBuffer* next;
};

SpareBuffer* spare_buffers = nullptr;
size_t spare_buffer_count = 0;

}  // namespace

Packet* Packet::spares_ = nullptr;
size_t Packet::spare_count_ = 0;

WritablePacket* Packet::allocate() {
    return new PacketBatch;
}

void Packet::deallocate() {
    delete static_cast<PacketBatch*>(this);
}

void Packet::empty_destructor(unsigned char* /*buffer*/, size_t /*size*/, void* /*argument*/) {}

WritablePacket* Packet::make(uint32_t headroom, const void* data, uint32_t length, uint32_t tailroom) {
    const auto release = [](unsigned char* buffer, size_t size, void* /*argument*/) {
        if (size != ordinary_buffer_size || spare_buffer_count == max_spares) {
            return operator delete(buffer, cache_line);
        }
        spare_buffers = new (buffer) SpareBuffer{spare_buffers};
        ++spare_buffer_count;
    };
    const uint32_t size = std::max(headroom + length + tailroom, ordinary_buffer_size);
    void* buffer = spare_buffers;
    if (size == ordinary_buffer_size && buffer != nullptr) {
        spare_buffers = spare_buffers->next;
        --spare_buffer_count;
    } else {
        buffer = operator new(size, cache_line);
    }
    unsigned char* start = static_cast<unsigned char*>(buffer) + headroom;
    if (data != nullptr) memcpy(start, data, length);
    return make(start, length, release, nullptr, static_cast<int>(headroom),
                static_cast<int>(size - headroom - length));
}

WritablePacket* Packet::copy(uint32_t more_headroom, uint32_t tailroom) const {
    WritablePacket* twin = make(more_headroom, buffer_, headroom() + length_, tailroom);
    memset(twin->buffer_, 0, more_headroom);
    twin->pull(headroom());
    if (network_header_ != nullptr) twin->network_header_ = twin->data_ + (network_header_ - data_);
    twin->annotations_ = annotations_;
    return twin;
}
