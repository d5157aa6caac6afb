// A host for tests that call EnclaveESP directly, honestly or not.
// ENCLAVEGW_BACKEND and ENCLAVEGW_IMAGES say which image; test_unit.py sets them.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>

#include "host/esp_enclave.hh"
#include "host/sa_text.hh"
#include "wire/ip.hh"

namespace egw {

inline void PrintTo(Verdict verdict, std::ostream* out) {
    *out << (verdict == Verdict::no_tunnel ? "no_tunnel" : verdict_names[static_cast<size_t>(verdict)]);
}

namespace test {

using Packet = std::vector<uint8_t>;

// The test fails if there is no value.
template <typename Value>
Value present(std::optional<Value> value) {
    if (!value) throw std::logic_error("expected a value");
    return std::move(*value);
}

host::EnclaveOptions options(bool large = false);

// An enclave that has not been started, and an address in it.
struct Located {
    explicit Located(const std::string& name, const std::string& interface = {});
    std::vector<void*> bad_pointers() const { return {nullptr, inside, reinterpret_cast<void*>(~uintptr_t{1})}; }

    std::unique_ptr<host::Enclave> enclave;
    uint8_t* inside;
};

// An SA for traffic from 10.1.0.0/16 to 10.2.0.0/16, as its sender or its receiver holds it.
host::ManualSa sending(uint32_t spi, uint32_t key, const char* suite = "aes256gcm16");
host::ManualSa receiving(uint32_t spi, uint32_t key, const char* suite = "aes256gcm16");

constexpr std::string_view payload_marker = "confidential";

// A UDP packet whose payload is the marker, over and over.
Packet datagram(const char* source = "10.1.0.5", const char* destination = "10.2.0.9", size_t size = 100);

bool shows_plaintext(const Packet& packet);
uint32_t sequence_of(const Packet& esp);  // for ESP in IPv4, as are these
uint64_t iv_of(const Packet& esp);

// Makes room in each packet for any result.
std::vector<Slot> slots_for(std::vector<Packet>& packets);

struct Result {
    Verdict verdict;
    Packet packet;  // the host's buffer after the call, cut to the result's or the original size
};

class Gateway : public host::EspEnclave {
public:
    explicit Gateway(unsigned workers = 1, bool large = false) : EspEnclave(test::options(large), workers) {}

    Status add(const host::ManualSa& sa);
    void remove(const host::ManualSa& sa) { change(std::array{sa.parameters.id()}, {}); }

    std::vector<Result> run(Operation operation, std::vector<Packet> packets, unsigned worker = 0);
    Result encapsulate(const Packet& packet) { return run(Operation::encapsulate, {packet}).front(); }
    Result decapsulate(const Packet& packet) { return run(Operation::decapsulate, {packet}).front(); }
};

}  // namespace test
}  // namespace egw
