// Every limit of the data plane. docs/limits.md explains them to users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace egw::limits {

constexpr size_t workers = 16;                     // threads in one enclave; enclaves/meson.build gives each a TCS
constexpr size_t batch = 256;                      // packets in one ECall
constexpr size_t ring_calls = 64;                  // waiting for exitless workers
constexpr size_t backlog = 512;                    // packets that a thread leaves with them while it reads more
constexpr size_t group = 32;                       // packets that a worker has in hand at once
constexpr size_t ordered_group_bytes = 208 << 10;  // it takes a whole batch, up to this size, to keep an order
constexpr size_t events = 32;                      // from one ECall; an SA whose event is lost raises it again
constexpr size_t packet_size = 65535;
constexpr size_t ipv6_extension_headers = 8;

// The most that ESP adds: IPv6, UDP, SPI and number, IV; padding, trailer, ICV.
constexpr size_t esp_headroom = 40 + 8 + 8 + 16;
constexpr size_t esp_tailroom = 15 + 2 + 32;
constexpr size_t esp_growth = esp_headroom + esp_tailroom;

constexpr size_t sas = 200000;
constexpr size_t usual_sas = 10000;         // what the smaller image holds where its heap cannot grow
constexpr size_t usual_workers = 4;         // that it holds beside them
constexpr size_t remembered_keys = 400000;  // those of live SAs, and of deleted ones that were used
constexpr size_t macsec_keys = 16384;       // in an enclave's life
constexpr size_t selectors = 32;            // on each side of an SA
constexpr size_t key_size = 64;

constexpr uint32_t min_spi = 256;  // RFC 4303 2.1 reserves the rest
constexpr uint32_t min_window = 64;
constexpr uint32_t max_window = 4096;
constexpr uint32_t min_ipv4_mtu = 576;
constexpr uint32_t min_ipv6_mtu = 1280;

}  // namespace egw::limits
