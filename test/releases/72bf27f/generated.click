// An IKEv2 gateway, written by `enclavegw generate`. It holds no secret.
// `enclavegw up` writes it anew at each start; for a change, `enclavegw swap` an edited copy in.
//
//   inside hosts -- [ this gateway ] == IKE and ESP == peers -- remote hosts
//
// `enclavegw up` runs it, from this folder, like this:
//
//   click --dpdk --no-huge --no-pci --no-shconf -m 256 --no-telemetry --log-level=lib.eal:warning '--lcores=(0-0)@(0,1)' --vdev=net_af_packet_outside,iface=eth0,framecnt=1024 --vdev=net_af_packet_inside,iface=eth1,framecnt=1024 -- -R -u router.sock gateway.click

require(package "enclavegw");

// The ports. Their subnets and next hops are in the routing tables, `clear` and `wire`.
define($OUTSIDE_PORT net_af_packet_outside, $OUTSIDE_IP 198.51.100.1, $OUTSIDE_MTU 1400);
define($OUTSIDE_MAC 02:fc:00:00:00:01);
define($INSIDE_PORT net_af_packet_inside, $INSIDE_IP 10.1.0.1, $INSIDE_MTU 1500);
// INSIDE_MAC=... must be given: the port's Ethernet address.
define($PROMISC false);    // needed if a MAC is not its port's own

// An Ethernet port that speaks ARP. IP packets to send go in; checked ones that arrived come out.
elementclass Interface { $port, $ip, $mac, $mtu |
    from :: FromDPDKPort($port, MTU $mtu, PROMISC $PROMISC)
        -> HostEtherFilter($mac)
        -> kind :: Classifier(12/0800, 12/0806 20/0001, 12/0806 20/0002, -);
    to :: ToDPDKPort($port);

    kind[0] -> DropBroadcasts -> Strip(14) -> CheckIPHeader(CHECKSUM true) -> output;
    kind[1] -> ARPResponder($ip $mac) -> to;
    kind[2] -> [1] arp :: ARPQuerier($ip, $mac);
    kind[3] -> Discard;

    // What is too long is split, or rejected to output 1. Only long packets may reach FastClick's
    // IPFragmenter: it corrupts a batch in which a short packet comes before a long one.
    input -> fits :: CheckLength($mtu) -> arp -> to;
    fits[1] -> split :: IPFragmenter($mtu) -> arp;
    split[1] -> [1] output;
}

outside :: Interface($OUTSIDE_PORT, $OUTSIDE_IP, $OUTSIDE_MAC, $OUTSIDE_MTU);
outside[1] -> Discard;
wire :: StaticIPLookup(198.51.100.0/24 0) -> outside;

inside :: Interface($INSIDE_PORT, $INSIDE_IP, $INSIDE_MAC, $INSIDE_MTU);

esp :: EnclaveESP;    // its SAs come from ikeagent, through `ike`
encap :: EnclaveESPEncap(esp, ICMP_SOURCE $INSIDE_IP);
decap :: EnclaveESPDecap(esp);
ike :: EnclaveIKEBridge(esp, AGENT ike.sock);

// The clear side. All that is not for the inside goes to encap, which drops what no SA covers:
// no path leads from here to the outside port around it, whether a tunnel is up or not.
clear :: StaticIPLookup(10.1.0.0/24 0,
                        0.0.0.0/0 1);
clear[0] -> inside;
clear[1] -> encap;
inside[1] -> ICMPError($INSIDE_IP, unreachable, needfrag, PMTU $INSIDE_MTU) -> clear;
encap[1] -> Discard;
encap[2] -> clear;    // too-big errors

// What arrives on the clear side is a ping for this gateway, or is forwarded.
arrivals :: StaticIPLookup($INSIDE_IP/32 0, 0.0.0.0/0 1);
arrivals[0] -> IPDefragmenter -> ICMPPingResponder -> clear;
arrivals[1] -> ttl :: DecIPTTL -> clear;
ttl[1] -> ICMPError($INSIDE_IP, timeexceeded) -> clear;

// The ESP side. It takes only packets for this gateway, and forwards none.
fragments :: IPDefragmenter -> ping :: Classifier(0/45 9/01 20/08, -);
ping[0] -> ICMPPingResponder -> wire;
ping[1] -> ike;                  // IKE, to and from the agent
ike[1] -> decap -> arrivals;     // ESP, and ICMP errors that lower the path MTU
encap -> wire;

ike -> wire;
inside -> arrivals;
outside -> ours :: StaticIPLookup($OUTSIDE_IP/32 0, 0.0.0.0/0 1);
ours[0] -> fragments;
ours[1] -> Discard;
