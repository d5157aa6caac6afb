// Encrypts the IP packets of one capture file into another, and decrypts those into a third.
// It needs no DPDK, no ports and no privileges:
//
//   CLICKPATH=build/lib click configs/capture.click -h esp.sas -h encap.drop_reasons \
//       IN=plain.pcap ESP=esp.pcap OUT=again.pcap KEY=$(openssl rand -hex 36)
//
// IN holds Ethernet frames; ESP and OUT will hold bare IP packets.

require(package "enclavegw");

define($IN plain.pcap, $ESP esp.pcap, $OUT again.pcap, $SUITE aes256gcm16,
       $AUTH_KEY "");    // for suites with SHA-2

// One SA from 192.0.2.1 to 192.0.2.2, for all traffic. Each end has an enclave of its own.
esp :: EnclaveESP;
ManualSA(esp, DIRECTION out, SPI 0x1001, SUITE $SUITE, KEY $KEY, AUTH_KEY $AUTH_KEY,
         MTU 65535, CLAMP_MSS false,
         LOCAL 192.0.2.1, REMOTE 192.0.2.2, LOCAL_TS 0.0.0.0/0 ::/0, REMOTE_TS 0.0.0.0/0 ::/0);
peer :: EnclaveESP;
ManualSA(peer, DIRECTION in, SPI 0x1001, SUITE $SUITE, KEY $KEY, AUTH_KEY $AUTH_KEY,
         MTU 65535, CLAMP_MSS false,
         LOCAL 192.0.2.2, REMOTE 192.0.2.1, LOCAL_TS 0.0.0.0/0 ::/0, REMOTE_TS 0.0.0.0/0 ::/0);

// Frames that are not IP are dropped by encap, and counted as bad_ip_header.
FromDump("$IN", STOP true) -> Strip(14)
    -> encap :: EnclaveESPEncap(esp)
    -> ToDump("$ESP", ENCAP IP, SNAPLEN 0)
    -> decap :: EnclaveESPDecap(peer)
    -> ToDump("$OUT", ENCAP IP, SNAPLEN 0);
