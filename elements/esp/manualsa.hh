#pragma once

#include "host/manual_sa.hh"
#include "shared/support.hh"

/*
=c

ManualSA(ENCLAVE, I<keywords> DIRECTION, SPI, SUITE, KEY, LOCAL, REMOTE, LOCAL_TS, REMOTE_TS, ...)

=s ipsec

declares an ESP security association with its key

=d

Gives the EnclaveESP element ENCLAVE one tunnel-mode SA. It is for labs and tests: the key stands in the
graph, where the host, and whoever can read the C<config> handler, sees it.

An SA that is the same in two graphs crosses a hot-swap untouched, and one that the new graph lacks is
deleted. One that changes or comes back with the same key goes on from its last sequence number. Each
direction needs a key of its own; a key that would have two senders is refused.

These keyword arguments are required:

=over 8

=item DIRECTION

C<in> or C<out>.

=item SPI

256 or more, in decimal or after C<0x> in hex. No two inbound SAs share one, nor two outbound SAs to the
same peer.

=item SUITE

C<aes128gcm16>, C<aes256gcm16>, C<chacha20poly1305>; C<aes128> or C<aes256> followed by C<-sha256>,
C<-sha384> or C<-sha512>; or C<null-sha256>, which does not encrypt.

=item KEY

In hex. 20 or 36 bytes for AES-GCM and 36 for ChaCha20, the last 4 being the salt; 16 or 32 for AES-CBC;
left out for C<null-sha256>.

=item AUTH_KEY

In hex, for suites with SHA-2 only: 32, 48 or 64 bytes.

=item LOCAL, REMOTE

This gateway's outer address and the peer's, whatever the direction. Both IPv4 or both IPv6.

=item LOCAL_TS, REMOTE_TS

The inner addresses on this side and on the peer's: up to 32 selectors each, with spaces or commas
between. A
selector is a prefix, perhaps with a protocol and ports, as in C<10.1.0.0/16>, C<10.1.0.7[tcp/443]>,
C<fd00::/8[udp/5000-5100]> and C<10.1.0.0/16[icmp/8]>.

=back

These are optional:

=over 8

=item ACTION

For an inbound SA, what leaves the enclave. C<terminate>, the default: the inner packet. C<forward>: the
same ESP packet, addressed to the inner destination. C<relay>: the inner packet, encrypted under the
outbound SA whose selectors it matches. An outbound SA with C<relay> carries relayed packets only, and
never the graph's plaintext.

=item NEXT_HOP

With an inbound C<relay>: use only outbound SAs whose REMOTE is this address.

=item ESN

Boolean. Use 64-bit sequence numbers. Default is false.

=item SEQ

The last sequence number that counts as used. Default is 0.

=item WINDOW

The replay window, 64 to 4096 packets. Default is 1024.

=item LIFE_BYTES

Carry no more than this many bytes of inner packets. Default is no limit.

=item UDP_PORT, REMOTE_UDP_PORT

Send ESP in UDP, from UDP_PORT to REMOTE_UDP_PORT, which is the same by default. An inbound SA takes ESP
bare, on port 4500, and on its UDP_PORT.

=item MTU

The largest outer packet that the path carries. Default is 1500.

=item CLAMP_MSS

Boolean. Lower the segment size in TCP SYNs to what fits the MTU. Default is true.

=item DF

The outer IPv4 header's don't-fragment bit: C<copy>, the default, C<set> or C<clear>.

=item DSCP

The outer header's DSCP: C<copy>, the default, or 0 to 63.

=back

=e

  ManualSA(esp, DIRECTION in, SPI 0x1001, SUITE aes256gcm16, KEY $KEY_IN,
           LOCAL 192.0.2.1, REMOTE 192.0.2.2, LOCAL_TS 10.1.0.0/16, REMOTE_TS 10.2.0.0/16);

=a EnclaveESP
*/

namespace egw {

class ManualSA : public Element {
public:
    const char* class_name() const override { return "ManualSA"; }
    const char* port_count() const override { return PORTS_0_0; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
};

// As rejoin_lists, for the selectors.
void rejoin_selectors(Vector<String>& conf);

// Reads and checks the keyword arguments above, and completes `args`.
int read_manual_sa(Args& args, host::ManualSa& sa, ErrorHandler* errh);

}  // namespace egw
