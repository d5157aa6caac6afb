// A site-to-site gateway on two DPDK ports, with manual keys.
//
//   inside hosts -- port 1 -- [ this gateway ] -- port 0 == ESP == the peer -- remote hosts
//
// Run it with two fresh keys, and at the peer with the keys, SPIs and addresses the other way round:
//
//   CLICKPATH=build/lib click --dpdk --no-huge --no-pci --no-shconf -m 256 -l 0 \
//       --vdev net_af_packet0,iface=eth0 --vdev net_af_packet1,iface=eth1 -- \
//       -R -u gateway.sock configs/gateway.click \
//       OUTSIDE_MAC=... INSIDE_MAC=... KEY_IN=... KEY_OUT=...
//
// `openssl rand -hex 36` makes a key. A command line is public on its host, so outside a lab put the
// keys in a define() in a copy of this file that only its owner can read.

require(package "enclavegw");

// NAME=value on the command line overrides any of these.
define($OUTSIDE_MAC 02:00:00:00:00:01, $OUTSIDE_IP 192.0.2.1, $OUTSIDE_NET 192.0.2.0/24,
       $ROUTER 192.0.2.254,    // the next hop to a peer that is not on OUTSIDE_NET
       $INSIDE_MAC 02:00:00:00:01:01, $INSIDE_IP 10.1.0.1, $INSIDE_NET 10.1.0.0/16,
       $PEER 192.0.2.2, $REMOTE_NET 10.2.0.0/16,
       $SUITE aes256gcm16, $SPI_IN 0x1001, $SPI_OUT 0x1002,
       $AUTH_KEY_IN "", $AUTH_KEY_OUT "",    // for suites with SHA-2
       $MTU 1500, $QUEUES 1);                // of both ports

esp :: EnclaveESP;
ManualSA(esp, DIRECTION in, SPI $SPI_IN, SUITE $SUITE, KEY $KEY_IN, AUTH_KEY $AUTH_KEY_IN, MTU $MTU,
         LOCAL $OUTSIDE_IP, REMOTE $PEER, LOCAL_TS $INSIDE_NET, REMOTE_TS $REMOTE_NET);
ManualSA(esp, DIRECTION out, SPI $SPI_OUT, SUITE $SUITE, KEY $KEY_OUT, AUTH_KEY $AUTH_KEY_OUT, MTU $MTU,
         LOCAL $OUTSIDE_IP, REMOTE $PEER, LOCAL_TS $INSIDE_NET, REMOTE_TS $REMOTE_NET);

// An Ethernet port that speaks ARP. IP packets to send go in; checked ones that arrived come out.
elementclass Interface { $port, $ip, $mac |
    from :: FromDPDKPort($port, N_QUEUES $QUEUES, MTU $MTU, PROMISC false)
        -> HostEtherFilter($mac)
        -> kind :: Classifier(12/0800, 12/0806 20/0001, 12/0806 20/0002, -);
    to :: ToDPDKPort($port);

    kind[0] -> DropBroadcasts -> Strip(14) -> CheckIPHeader(CHECKSUM true) -> output;
    kind[1] -> ARPResponder($ip $mac) -> to;
    kind[2] -> [1] arp :: ARPQuerier($ip, $mac);
    kind[3] -> Discard;
    input -> arp -> to;
}

// Splits what is too long, or rejects it to output 1 if it may not be split. Only long packets may
// reach FastClick's IPFragmenter: it corrupts a batch in which a short packet comes before a long one.
elementclass Fragment { $mtu |
    input -> fits :: CheckLength($mtu) -> output;
    fits[1] -> split :: IPFragmenter($mtu) -> output;
    split[1] -> [1] output;
}

outside :: Interface(0, $OUTSIDE_IP, $OUTSIDE_MAC);
inside :: Interface(1, $INSIDE_IP, $INSIDE_MAC);
encap :: EnclaveESPEncap(esp, ICMP_SOURCE $INSIDE_IP);
decap :: EnclaveESPDecap(esp);

// The clear side. All that is not for the inside goes to encap, which drops what no SA covers:
// no path leads from here to the outside port around it.
clear :: StaticIPLookup($INSIDE_NET 0, 0.0.0.0/0 1);
clear[0] -> inside_mtu :: Fragment($MTU) -> inside;
clear[1] -> encap;
inside_mtu[1] -> ICMPError($INSIDE_IP, unreachable, needfrag, PMTU $MTU) -> clear;
encap[1] -> Discard;
encap[2] -> clear;    // too-big errors

// What arrives on the clear side is a ping for this gateway, or is forwarded.
arrivals :: StaticIPLookup($INSIDE_IP/32 0, 0.0.0.0/0 1);
inside -> arrivals;
arrivals[0] -> IPDefragmenter -> ICMPPingResponder -> clear;
arrivals[1] -> ttl :: DecIPTTL -> clear;
ttl[1] -> ICMPError($INSIDE_IP, timeexceeded) -> clear;

// The ESP side. It takes only packets for this gateway, and forwards none.
wire :: StaticIPLookup($OUTSIDE_NET 0, 0.0.0.0/0 $ROUTER 0) -> outside_mtu :: Fragment($MTU) -> outside;
outside_mtu[1] -> Discard;
encap -> wire;
outside -> ours :: StaticIPLookup($OUTSIDE_IP/32 0, 0.0.0.0/0 1);
ours[0] -> fragments :: IPDefragmenter -> ping :: Classifier(0/45 9/01 20/08, -);
ours[1] -> Discard;
ping[0] -> ICMPPingResponder -> wire;
ping[1] -> decap -> arrivals;    // ESP, and ICMP errors that lower the path MTU
