// The analyser's detectors. Each is told of events, and says when they make its pattern.
#pragma once

#include "function/inspection/text.hh"
#include "function/table.hh"

namespace egw::function {

enum class Response : uint8_t { off, alert, drop };

// A session's cookie that comes from someone other than its first user.
class CookieHijacking {
public:
    struct Rules {
        Response response = Response::off;
        uint8_t differences = 0;  // bit n is set if it is enough that: 1 the address differs, 2 the agent, 3 both
        Time memory = 0;
        std::vector<std::string> names;  // in lower case; a cookie counts if its name contains one

        auto fields() { return std::tie(response, differences, memory, names); }
    };

    explicit CookieHijacking(FunctionContext& context)
        : context_(context), owners_(context, context.setup.capacity / 4 + 1) {}

    std::optional<Json> see(const Rules& rules, const Address& client, Text site, Text agent, Text cookies);

private:
    struct Owner {
        Address address;
        uint64_t agent = 0;

        auto fields() { return std::tie(address, agent); }
    };

    FunctionContext& context_;
    Table<std::array<uint64_t, 2>, Owner> owners_;
};

// A client that sends one domain many bytes in names which it has not asked for before.
class DnsTunnelling {
public:
    struct Rules {
        Response response = Response::off;
        uint32_t bytes = 0;
        Time period = 0;
        std::vector<std::string> spared;  // domains, each after a dot

        auto fields() { return std::tie(response, bytes, period, spared); }
    };

    explicit DnsTunnelling(FunctionContext& context)
        : context_(context), sent_(context, context.setup.capacity / 2 + 1) {}

    // `first` is true once in a period.
    std::optional<Json> see(const Rules& rules, const Address& client, Text name, bool& first);

private:
    FunctionContext& context_;
    Table<std::array<uint64_t, 3>, uint64_t> sent_;  // bytes for a client and a domain; 0 for a client and a name
};

// One host does these things, in order and in time.
class TrojanSequence {
public:
    static constexpr uint8_t ssh = 1, html = 2, zip = 4, exe = 8, irc = 16;

    struct Rules {
        Response response = Response::off;
        Time period = 0;
        Buffer steps;  // each is any of the things whose bits it has

        auto fields() { return std::tie(response, period, steps); }
    };

    explicit TrojanSequence(FunctionContext& context)
        : context_(context), hosts_(context, context.setup.capacity / 4 + 1) {}

    std::optional<Json> see(const Rules& rules, const Address& host, uint8_t event);

private:
    FunctionContext& context_;
    Table<Address, uint8_t> hosts_;  // how many steps each has taken
};

}  // namespace egw::function
