// What a network function is: a class that loads rules and filters packets. The enclave around it copies packets in
// and out, checks the rules' signature, carries a chain's ESP, and moves whatever is in a Table.
#pragma once

#include <memory>

#include "common/secret.hh"
#include "function/alerts.hh"
#include "function/clock.hh"
#include "wire/function_ecalls.hh"

namespace egw::function {

// A private copy. It is passed unless a reason is given.
struct Packet {
    MutableBytes bytes;  // its start, as far as the function's `copy_size`
    uint32_t size;       // of the whole
    uint32_t changed;    // how many bytes, from the first, go back to the host
    PacketVerdict verdict;

    void reject(Reason reason) { verdict.reason = reason; }
};

using State = Writer<SecretBytes>;

// Something that an upgrade moves.
class Migratable {
public:
    // Writes the first entry from `place` on, and steps past it. False if there is none.
    virtual bool save(size_t& place, State& state) = 0;
    virtual void restore(Reader& state) = 0;
    virtual void flush() = 0;

protected:
    ~Migratable() = default;
};

// What the enclave provides to its function.
struct FunctionContext {
    Setup setup;
    Clock clock;
    Time now = 1;            // from the clock, once for a batch; it never falls
    uint16_t input = 0;      // that the batch came in by
    bool may_defer = false;  // the host will offer its deferred packets again
    Alerts alerts;
    std::vector<Migratable*> tables;
    Buffer copies;  // as wire/function_ecalls.hh has it
};

class Function {
public:
    explicit Function(FunctionContext& context) : context_(context) {}
    Function(const Function&) = delete;
    Function& operator=(const Function&) = delete;
    virtual ~Function() = default;

    // Puts rules in force, or throws and changes nothing. The tables stay.
    virtual void load(Bytes rules) = 0;

    // At most limits::group at once. If it runs out of memory, all of them are dropped.
    virtual void process(Packet* packets, size_t count) = 0;

    virtual void describe(Json& counters) = 0;

    // Takes lines of a TLS key log.
    virtual void add_keys(Bytes /*key_log*/) { throw Refused{Status::wrong_role}; }

protected:
    template <typename Judge>
    static void filter_each(Packet* packets, size_t count, Judge decide) {
        for (size_t i = 0; i < count; ++i) packets[i].reject(decide(packets[i]));
    }

    FunctionContext& context_;
};

struct Kind {
    const char* name;
    std::unique_ptr<Function> (*make)(FunctionContext& context);
    size_t copy_size;           // how much of each packet is copied in
    bool chains;                // it takes IP packets, and keeps their size
    bool needs_rules;           // until then it drops all
    uint16_t state_format = 2;  // of what an upgrade moves
};

const Kind* find_kind(const std::string& name);

template <typename Class>
std::unique_ptr<Function> make(FunctionContext& context) {
    return std::make_unique<Class>(context);
}

}  // namespace egw::function
