#include "network.hh"

#include "wire/ip.hh"

namespace egw::test {

void Network::attach(End& end) {
    take(end, end.agent->attach(now(), end.installed_children()));
}

void Network::begin() {
    attach(one);
    attach(two);
}

void Network::connect() {
    begin();
    deliver_all();
    ASSERT_TRUE(one.tunnel().up() && two.tunnel().up()) << one.log << two.log;
}

void Network::renew(uint32_t seed) {
    for (End* end : {&one, &two}) take(*end, end->agent->stop(now()));
    run_for(2min);
    for (End* end : {&one, &two}) {
        EXPECT_TRUE(end->agent->idle() && end->esp->report().empty() && end->holds == 0);
        end->renew_agent(seed + (end == &one ? 1 : 1'000'000));
        end->log.clear();
    }
    history.clear();
}

void Network::rekey(End& end, bool ike_sa) {
    take(end, end.agent->rekey(now(), "tunnel", ike_sa));
}

void Network::take(End& from, const std::vector<agent::Action>& actions) {
    for (const auto& [path, message] : from.perform(actions)) {
        Path arrival{path.remote, path.local, path.remote_port, path.local_port};
        if (&from == &one) arrival.remote_port += nat_port;
        if (&from == &two) arrival.local_port -= nat_port;
        keepalives += message.empty() ? 1 : 0;
        if (message.empty() || (arrival.local_port != ike::port && arrival.local_port != nat_traversal_port))
            continue;
        history.push_back({&other(from), {arrival, message}});
        if (!cut) flying.push_back(history.back());
    }
    if (std::exchange(from.refused, false)) {
        pair(*from.ike, *from.esp);
        attach(from);
    }
    while (!from.from_vms.empty()) {
        const agent::Datagram reply = from.from_vms.front();
        from.from_vms.erase(from.from_vms.begin());
        take(from, from.agent->receive(now(), reply));
    }
}

void Network::deliver(size_t index) {
    const InFlight arriving = flying.at(index);
    lose(index);
    take(*arriving.to, arriving.to->agent->receive(now(), arriving.datagram));
}

void Network::deliver_all() {
    for (int count = 0; !flying.empty(); ++count) {
        if (count == 10'000) throw std::runtime_error("the two ends never stop talking");
        deliver();
    }
}

void Network::tick(agent::Time limit) {
    clock = std::max(clock, std::min({one.agent->deadline(), two.agent->deadline(), limit}));
    for (End* end : {&one, &two}) take(*end, end->agent->advance(now()));
}

void Network::run_for(agent::Duration duration) {
    const agent::Time end = clock + duration;
    deliver_all();
    for (int still = 0; clock < end; deliver_all()) {
        const agent::Time before = clock;
        tick(end);
        still = clock == before ? still + 1 : 0;
        if (still == 100) throw std::runtime_error("a deadline stays due, and nothing is done about it");
    }
}

Result Network::process(End& end, Operation operation, Packet packet) {
    const auto size = static_cast<uint32_t>(packet.size());
    packet.resize(size + limits::esp_growth);
    Slot slot{packet.data(), size, static_cast<uint32_t>(packet.size())};
    Outcome outcome{};
    for (const SaEvent& event : end.esp->process(operation, 0, {&slot, 1}, &outcome))
        take(end, end.agent->handle(now(), event));
    packet.resize(outcome.size);
    return {outcome.verdict, packet};
}

Result Network::pass(End& from, const Packet& plain) {
    const Result sent = process(from, Operation::encapsulate, plain);
    return sent.verdict != Verdict::ok ? sent : process(other(from), Operation::decapsulate, sent.packet);
}

Verdict Network::to_vm(const std::string& vm) {
    const Result onward = pass(two, datagram("10.2.0.9", address_of(vm).c_str()));
    EXPECT_FALSE(shows_plaintext(onward.packet));
    if (onward.verdict != Verdict::ok) return onward.verdict;
    const Result arrived = one.vms.at(vm).esp->decapsulate(onward.packet);
    EXPECT_EQ(shows_plaintext(arrived.packet), arrived.verdict == Verdict::ok);
    return arrived.verdict;
}

Verdict Network::from_vm(const std::string& vm) {
    const Result sent = one.vms.at(vm).esp->encapsulate(datagram(address_of(vm).c_str(), "10.2.0.9"));
    const Result onward = sent.verdict != Verdict::ok ? sent : process(one, Operation::decapsulate, sent.packet);
    if (onward.verdict != Verdict::ok) return onward.verdict;
    EXPECT_FALSE(shows_plaintext(onward.packet));
    return arrive(two, onward.packet);
}

Verdict Network::arrive(End& at, const Packet& esp) {
    return process(at, Operation::decapsulate, esp).verdict;
}

Verdict Network::send(End& from, const char* source, const char* destination) {
    const char* hosts[] = {"10.1.0.5", "10.2.0.9"};
    const bool forth = &from == &one;
    Result result = process(
        from, Operation::encapsulate,
        datagram(source != nullptr ? source : hosts[!forth], destination != nullptr ? destination : hosts[forth]));
    if (result.verdict != Verdict::ok) return result.verdict;
    if (nat_port != 0) {
        const MutableBytes udp = MutableBytes(result.packet).from(ipv4_header_size);
        forth ? udp.set_u16(0, udp.u16(0) + nat_port) : udp.set_u16(2, udp.u16(2) - nat_port);
    }
    return arrive(other(from), result.packet);
}

testing::AssertionResult Network::settled() {
    for (End* end : {&one, &two}) {
        const size_t sessions = end->tunnel().sessions().size();
        const size_t sas = end->esp->report().size();
        if (sessions != 1 || end->children().size() != 1 || sas != 2 || send(*end) != Verdict::ok) {
            return testing::AssertionFailure()
                   << "end " << (end == &one ? 1 : 2) << " has " << sessions << " sessions, "
                   << end->children().size() << " Child SAs and " << sas << " SAs\n"
                   << one.log << "--\n"
                   << two.log;
        }
    }
    return testing::AssertionSuccess();
}

}  // namespace egw::test
