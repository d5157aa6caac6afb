// All that is to leave the enclave, until the host fetches it, in pages that each fill one call at most.
#pragma once

#include <deque>

#include "features/clients/enclave_messages.hh"

namespace egw::client {

class OutputQueue {
public:
    static constexpr size_t most_pages = 16;

    // At most limits::packet_size bytes. False if a packet finds no room; text always does.
    bool add(OutputType output_type, Bytes bytes) {
        const uint8_t label[] = {static_cast<uint8_t>(output_type), static_cast<uint8_t>(bytes.size() >> 8),
                                 static_cast<uint8_t>(bytes.size())};
        if (pages_.back().size() + sizeof label + bytes.size() > output_size) {
            if (pages_.size() >= most_pages && output_type <= OutputType::plaintext) return false;
            pages_.emplace_back();
        }
        Buffer& page = pages_.back();
        page.reserve(output_size);
        page.insert(page.end(), std::begin(label), std::end(label));
        page.insert(page.end(), bytes.begin(), bytes.end());
        return true;
    }

    Bytes first_page() const { return pages_.front(); }
    bool backlogged() const { return pages_.size() > 1; }
    void pop_page() { backlogged() ? pages_.pop_front() : pages_.front().clear(); }

private:
    std::deque<Buffer> pages_ = std::deque<Buffer>(1);
};

}  // namespace egw::client
