// Undoes HTTP's gzip and deflate codings, with zlib.
#pragma once

#include <zlib.h>

#include <new>

#include "wire/bytes.hh"

namespace egw::function {

class Inflater {
public:
    enum class Result { going, stopped, damaged };

    static constexpr size_t memory = 40 << 10;

    static bool has_header(uint8_t first_byte) { return first_byte == 0x1f || (first_byte & 0x8f) == Z_DEFLATED; }

    // A body that is called deflate has zlib's header as a rule, and sometimes none.
    explicit Inflater(uint8_t first_byte) {
        if (inflateInit2(&stream_, has_header(first_byte) ? MAX_WBITS + 32 : -MAX_WBITS) != Z_OK)
            throw std::bad_alloc();
    }
    Inflater(const Inflater&) = delete;
    Inflater& operator=(const Inflater&) = delete;
    ~Inflater() { inflateEnd(&stream_); }

    // It stops if `take` says that it wants no more.
    template <typename Take>
    Result feed(Bytes data, Take take) {
        stream_.next_in = const_cast<uint8_t*>(data.data());
        stream_.avail_in = data.size();
        do {
            uint8_t piece[4096];
            stream_.next_out = piece;
            stream_.avail_out = sizeof piece;
            const int result = inflate(&stream_, Z_SYNC_FLUSH);
            if (stream_.avail_out != sizeof piece && !take(Bytes(piece, sizeof piece - stream_.avail_out)))
                return Result::stopped;
            if (result == Z_STREAM_END ? inflateReset(&stream_) != Z_OK : result != Z_OK && result != Z_BUF_ERROR)
                return Result::damaged;
        } while (stream_.avail_in != 0 || stream_.avail_out == 0);
        return Result::going;
    }

private:
    z_stream stream_{};
};

}  // namespace egw::function
