// Adds up the traffic of Child SAs by name, so that a tunnel's totals outlast its rekeys.
#pragma once

#include <map>

#include "host/esp_enclave.hh"

namespace egw::host {

// For one thread at a time.
class TunnelCounters {
public:
    explicit TunnelCounters(EspEnclave& enclave) : enclave_(enclave) {}

    void open(uint32_t child, std::string name);
    void control_sa(const SaCommand& command);  // just before the enclave does
    std::string to_json();

private:
    struct Totals {
        uint64_t packets[2] = {};  // by Direction, as are these
        uint64_t bytes[2] = {};
        uint64_t drops[2] = {};

        void add(const Totals& other);
    };
    struct Child {
        std::string name;
        Totals last_seen{};
        Address sending_to{};  // as of the last `see_all`
    };
    using Children = std::map<uint32_t, Child>;

    void see(const SaReport& report);
    Children::iterator close(Children::iterator child);
    void see_all();

    EspEnclave& enclave_;
    Children children_;
    std::map<std::string, Totals> closed_;
};

}  // namespace egw::host
