// Two ends, the datagrams on their way between them, and a clock. Nothing moves unless the test moves it.
#pragma once

#include "end.hh"

namespace egw::test {

struct InFlight {
    End* to;
    agent::Datagram datagram;  // as it will arrive

    ike::Header header() const { return present(ike::read_header(datagram.message)); }
};

class Network {
public:
    explicit Network(Plan first = Plan(1), Plan second = Plan(2)) : one(std::move(first)), two(std::move(second)) {}

    void attach(End& end);
    void begin();    // attaches both
    void connect();  // and waits for the tunnel
    void renew(uint32_t seed);

    void rekey(End& end, bool ike_sa);
    void update(End& end) { take(end, end.update(now())); }
    void take(End& from, const std::vector<agent::Action>& actions);

    void deliver(size_t index = 0);
    void lose(size_t index = 0) { flying.erase(flying.begin() + index); }
    void deliver_all();

    // To the next deadline of either end, but not past the limit.
    void tick(agent::Time limit = agent::never);
    void run_for(agent::Duration duration);  // delivering all, or losing all while `cut`

    // A packet's verdict at the far end, or at its own if it gets no further. Events go to the agents.
    Verdict send(End& from, const char* source = nullptr, const char* destination = nullptr);
    Result pass(End& from, const Packet& plain);  // what leaves the far end's enclave
    Verdict to_vm(const std::string& vm);         // of end 1, from end 2; on the way the host must see no plaintext
    Verdict from_vm(const std::string& vm);
    bool reaches(const std::string& vm) { return to_vm(vm) == Verdict::ok && from_vm(vm) == Verdict::ok; }
    static std::string address_of(const std::string& vm) { return "10.1.0.1" + vm.substr(2); }
    Verdict arrive(End& at, const Packet& esp);
    bool carries() { return send(one) == Verdict::ok && send(two) == Verdict::ok; }

    // Each end has one IKE SA and one Child SA, holds nothing else, and packets pass.
    testing::AssertionResult settled();

    agent::Instant now() const { return {clock, seconds_since_1970}; }
    uint64_t seconds_since_1970 = 1'800'000'000;
    End& other(const End& end) { return &end == &one ? two : one; }

    End one;
    End two;
    std::deque<InFlight> flying;
    std::vector<InFlight> history;
    agent::Time clock = agent::Time() + 1h;
    bool cut = false;
    uint16_t nat_port = 0;  // if set, end 1 is behind a NAT that adds this to its ports
    size_t keepalives = 0;

private:
    Result process(End& end, Operation operation, Packet packet);
};

}  // namespace egw::test
