// Adds up the traffic of Child SAs by name, so that a tunnel's totals outlast its rekeys.
#pragma once

#include <map>

#include "host/listing.hh"

namespace egw::host {

// For one thread at a time. A position in its listing is a name.
class TunnelCounters : public Listing {
public:
    explicit TunnelCounters(EspEnclave& enclave) : enclave_(enclave) {}

    void open(uint32_t child, std::string name);
    void control_sa(const SaCommand& command);  // just before the enclave does

private:
    struct Totals {
        uint64_t packets[2] = {};  // by Direction, as are these
        uint64_t bytes[2] = {};
        uint64_t drops[2] = {};

        void add(const Totals& other);
    };
    struct Child {
        uint32_t spi;
        Totals last_seen{};
        Address sending_to{};  // these two as of the last `see`
        std::optional<uint32_t> inner_mtu{};
    };
    struct Account {
        Totals closed;
        std::vector<Child> children;
    };

    std::optional<Buffer> write(JsonWriter& json, Bytes first, bool all) override;
    static void write_account(JsonWriter& json, const Account& account);
    bool see(Child& child);  // false if it has gone
    void see_children(Account& account);
    void close(Account& account, uint32_t spi);

    EspEnclave& enclave_;
    std::map<std::string, Account> accounts_;
    std::map<uint32_t, Account*> account_of_child_;
};

}  // namespace egw::host
