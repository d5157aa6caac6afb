// Trust rule 12: a packet belongs to the most specific tunnel, whether that is up or not. End 2 knows only the wide
// tunnel, so it sends and takes whatever that covers.
#include <random>

#include "host/icmp.hh"
#include "network.hh"

namespace egw::test {
namespace {

using agent::Start;

Plan with_narrow(Plan plan, const char* local = "10.1.0.0/16", const char* remote = "10.2.0.128/25") {
    return plan.also("narrow", local, remote, Start::respond);
}

Packet error_about(const Packet& packet, const char* router) {
    IpHeader header;
    EXPECT_TRUE(parse_ip_packet(packet, header));
    Packet error(max_icmp_error_size);
    error.resize(write_icmp_error(error, host::parse_address(router), packet, header, IcmpError::prohibited()));
    return error;
}

TEST(HostileOverlap, AWiderTunnelCarriesNothingOfANarrowerOneThatIsDown) {
    Network network(with_narrow(Plan(1)));
    network.connect();
    EXPECT_TRUE(network.carries());
    EXPECT_EQ(network.send(network.one, "10.1.0.5", "10.2.0.200"), Verdict::no_sa);
    EXPECT_EQ(network.send(network.two, "10.2.0.200", "10.1.0.5"), Verdict::selector);
    EXPECT_EQ(network.send(network.one, "10.1.0.5", "10.3.0.1"), Verdict::no_tunnel);
}

TEST(HostileOverlap, NorDoesOneWhosePeerNarrowsItToTheOthersAddresses) {
    Network network(with_narrow(Plan(1)), Plan(2).subnets("10.2.0.192/26", "10.1.0.0/16"));
    network.connect();
    EXPECT_EQ(network.send(network.one, "10.1.0.5", "10.2.0.200"), Verdict::no_sa);
    EXPECT_EQ(network.send(network.two, "10.2.0.200", "10.1.0.5"), Verdict::selector);
}

TEST(HostileOverlap, ANewPolicyTakesTheAddressesFromSasThatStay) {
    Network network;
    network.connect();
    const uint32_t child = network.one.children().at(0).spi;
    for (const Verdict verdict : {Verdict::no_sa, Verdict::ok}) {
        network.one.plan = verdict == Verdict::ok ? Plan(1) : with_narrow(Plan(1));
        network.update(network.one);
        EXPECT_EQ(network.send(network.one, "10.1.0.5", "10.2.0.200"), verdict);
        EXPECT_TRUE(network.carries());
    }
    EXPECT_EQ(network.one.children().at(0).spi, child);
}

TEST(HostileOverlap, AnErrorBelongsToTheTunnelOfThePacketThatItQuotes) {
    Network network(with_narrow(Plan(1), "10.1.5.0/24", "10.2.0.0/16"));
    network.connect();
    const auto from = [&](End& end, const Packet& quoted, const char* router) {
        return network.pass(end, error_about(quoted, router)).verdict;
    };
    EXPECT_EQ(from(network.one, datagram("10.2.0.9", "10.1.0.5"), "192.168.0.1"), Verdict::ok);
    EXPECT_EQ(from(network.one, datagram("10.2.0.9", "10.1.5.5"), "10.1.0.1"), Verdict::no_sa);
    EXPECT_EQ(from(network.two, datagram("10.1.0.5", "10.2.0.9"), "192.168.0.1"), Verdict::ok);
    EXPECT_EQ(from(network.two, datagram("10.1.5.5", "10.2.0.9"), "10.2.0.1"), Verdict::selector);
}

TEST(HostileOverlap, NoErrorComesFromAnotherTunnelsAddressAndNoRedirectFromOutsideTheSubnets) {
    Network network(with_narrow(Plan(1)));
    network.connect();
    const Packet quoted = datagram("10.1.0.5", "10.2.0.9");
    EXPECT_EQ(network.pass(network.two, error_about(quoted, "10.2.0.200")).verdict, Verdict::selector);
    Packet redirect = error_about(quoted, "10.1.0.1");
    EXPECT_EQ(network.pass(network.two, redirect).verdict, Verdict::ok);
    redirect[ipv4_header_size] = 5;
    EXPECT_NE(network.pass(network.two, redirect).verdict, Verdict::ok);
}

TEST(HostileOverlap, ALaterFragmentThatMightBeANarrowerTunnelsIsDropped) {
    Network network(with_narrow(Plan(1), "10.1.0.0/16", "10.2.0.128/25[udp/53]"));
    network.connect();
    const auto later = [&](End& end, const char* source, const char* destination) {
        Packet whole = datagram(source, destination, 200);
        Packet fragment(200);
        IpPacket packet;
        EXPECT_TRUE(packet.read_headers(whole));
        fragment.resize(write_fragment(fragment, packet, 80, 80).bytes.size());
        return network.pass(end, fragment).verdict;
    };
    EXPECT_EQ(network.send(network.one, "10.1.0.5", "10.2.0.200"), Verdict::ok);
    EXPECT_EQ(later(network.one, "10.1.0.5", "10.2.0.9"), Verdict::ok);
    EXPECT_EQ(later(network.one, "10.1.0.5", "10.2.0.200"), Verdict::no_sa);
    EXPECT_EQ(later(network.two, "10.2.0.200", "10.1.0.5"), Verdict::selector);
}

TEST(HostileOverlap, AProtectedTunnelAndOneThatTerminatesKeepToTheirOwn) {
    for (const Action action : {Action::relay, Action::forward}) {
        Network network(with_narrow(Plan(1).protect(action)));
        network.connect();
        EXPECT_TRUE(network.reaches("vm1"));
        EXPECT_EQ(network.send(network.two, "10.2.0.200", "10.1.0.11"), Verdict::refused);
        Gateway& vm = *network.one.vms.at("vm1").esp;
        const Result sent = vm.encapsulate(datagram("10.1.0.11", "10.2.0.200"));
        EXPECT_EQ(network.arrive(network.one, sent.packet), Verdict::refused);

        // Nor can the host take the peer's packet straight to the endpoint.
        const Result direct = network.two.esp->encapsulate(datagram("10.2.0.200", "10.1.0.11"));
        EXPECT_EQ(vm.decapsulate(direct.packet).verdict, Verdict::unknown_spi);
    }
}

TEST(HostileOverlap, AWideTunnelThatTerminatesNeverShowsAProtectedOnesPlaintext) {
    Plan first = Plan(1).subnets("10.1.0.0/16", "10.2.0.0/24").protect(Action::relay).start(Start::respond);
    Plan second = Plan(2).subnets("10.9.0.0/24", "10.1.0.0/16");
    Network network(first.also("wide", "10.1.0.0/16", "10.2.0.0/16", Start::always),
                    second.also("wide", "10.2.0.0/16", "10.1.0.0/16", Start::respond));
    network.begin();
    network.deliver_all();
    EXPECT_EQ(network.send(network.two, "10.2.7.9", "10.1.0.11"), Verdict::ok);
    EXPECT_EQ(network.send(network.two, "10.2.0.9", "10.1.0.11"), Verdict::selector);
    EXPECT_EQ(network.send(network.one, "10.1.0.11", "10.2.0.9"), Verdict::no_sa);
}

TEST(HostileOverlap, TheWideTunnelKeepsExactlyWhatNoMoreSpecificOneMatches) {
    std::minstd_rand random(12);
    const auto subnet = [&](const char* site, unsigned shortest) {
        const unsigned length = shortest + random() % (25 - shortest);
        const Address address = host::parse_address(site + std::to_string(random() % 8) + ".0").prefix(length);
        return host::to_text(address) + "/" + std::to_string(length);
    };
    Plan plan = Plan(1).subnets("10.1.0.0/21", "10.2.0.0/22 10.2.4.0/23");
    for (int i = 0; i < 6; ++i)
        plan.also("t" + std::to_string(i), subnet("10.1.", 20).c_str(), subnet("10.2.", 21).c_str(),
                  Start::respond);
    Network network(plan);
    network.connect();

    std::map<bool, int> outcomes;
    for (int near = 0; near < 8; ++near) {
        for (int far = 0; far < 6; ++far) {
            const std::string local = "10.1." + std::to_string(near) + ".5";
            const std::string remote = "10.2." + std::to_string(far) + ".9";
            const std::pair own{far < 4 ? 22 : 23, 21};
            std::pair best{0, 0};
            for (const auto& [rules, settings] : plan.others) {
                if (rules.local[0].has(host::parse_address(local)) &&
                    rules.remote[0].has(host::parse_address(remote)))
                    best = std::max<std::pair<int, int>>(
                        best, {rules.remote[0].prefix_length, rules.local[0].prefix_length});
            }
            const bool out = network.send(network.one, local.c_str(), remote.c_str()) == Verdict::ok;
            EXPECT_EQ(network.send(network.two, remote.c_str(), local.c_str()) == Verdict::ok, out);
            EXPECT_TRUE(own == best || out == (own > best)) << local << " to " << remote;
            ++outcomes[out];
        }
    }
    EXPECT_TRUE(outcomes[true] > 5 && outcomes[false] > 5);
}

}  // namespace
}  // namespace egw::test
