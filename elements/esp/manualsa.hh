#pragma once

#include "host/manual_sa.hh"
#include "shared/support.hh"

/*
=c

ManualSA(ENCLAVE, I<keywords> DIRECTION, SPI, SUITE, KEY, LOCAL, REMOTE, LOCAL_TS, REMOTE_TS, ...)

=s ipsec

declares an ESP security association with a manual key

=d

ManualSA adds one tunnel-mode SA to the EnclaveESP element named ENCLAVE. Use ManualSA only for labs and tests,
because the key is written in the graph. The host can read the key, and so can anyone who can read the C<config>
handler.

A hot-swap does not touch an SA that is the same in both graphs. An SA that the new graph lacks is deleted. If an SA
changes or comes back with the same key, the SA continues from its last sequence number.

Each direction needs a key of its own. A key that would have two senders is refused.

These keyword arguments are required:

=over 8

=item DIRECTION

C<in> for an inbound SA, or C<out> for an outbound SA.

=item SPI

The Security Parameter Index, which must be 256 or more. Write it in decimal, or in hex after C<0x>. Two inbound SAs
cannot have the same SPI. Neither can two outbound SAs to the same peer.

=item SUITE

The SA's algorithms. The AEAD suites are C<aes128gcm16>, C<aes256gcm16> and C<chacha20poly1305>. An AES-CBC suite is
C<aes128> or C<aes256>, followed by C<-sha256>, C<-sha384> or C<-sha512>. The suite C<null-sha256> authenticates but
does not encrypt.

=item KEY

The encryption key, in hex. An AES-GCM key has 20 or 36 bytes, and a ChaCha20 key has 36. The last 4 bytes of those
keys are the salt. An AES-CBC key has 16 or 32 bytes. Leave KEY out for C<null-sha256>.

=item AUTH_KEY

The integrity key, in hex. Only the suites with SHA-2 take AUTH_KEY. The key has 32 bytes for SHA-256, 48 for
SHA-384 and 64 for SHA-512.

=item LOCAL, REMOTE

LOCAL is this gateway's outer address, and REMOTE is the peer's, whatever the SA's direction. Both must be IPv4, or
both IPv6.

=item LOCAL_TS, REMOTE_TS

The traffic selectors, which are the inner addresses on this side and on the peer's side. Each argument takes up to
32 selectors, separated by spaces or commas. A selector is a prefix, with an optional protocol and ports. Examples
are C<10.1.0.0/16>, C<10.1.0.7[tcp/443]>, C<fd00::/8[udp/5000-5100]> and C<10.1.0.0/16[icmp/8]>.

=back

These keyword arguments are optional:

=over 8

=item ACTION

What leaves the enclave for a packet of an inbound SA. The default is C<terminate>, with which the inner packet
leaves in the clear. With C<forward>, the same ESP packet leaves, addressed to the inner destination. With C<relay>,
the inner packet leaves encrypted under the outbound SA whose traffic selectors it matches. An outbound SA with
C<relay> carries only relayed packets, and never plaintext from the graph.

=item NEXT_HOP

An address, for an inbound SA with C<relay>. The SA's packets are relayed only under outbound SAs whose REMOTE is
this address.

=item ESN

Boolean. If true, the SA uses extended sequence numbers, which have 64 bits. The default is false.

=item SEQ

The last sequence number that counts as already used. The default is 0.

=item WINDOW

The size of the replay window, from 64 to 4096 packets. The default is 1024.

=item LIFE_BYTES

The SA's lifetime in bytes. The SA carries no more than this many bytes of inner packets. The default is no limit.

=item UDP_PORT, REMOTE_UDP_PORT

The ports for UDP encapsulation (NAT-T). An outbound SA sends its ESP from UDP_PORT to REMOTE_UDP_PORT. The default
for REMOTE_UDP_PORT is UDP_PORT. An inbound SA accepts ESP without UDP, on UDP port 4500, and on its UDP_PORT.

=item MTU

The size of the largest outer packet that the path carries. The default is 1500.

=item CLAMP_MSS

Boolean. If true, the maximum segment size (MSS) in TCP SYN segments is lowered to fit the MTU. The default is true.

=item DF

The don't-fragment bit of the outer IPv4 header: C<copy>, C<set> or C<clear>. The default is C<copy>.

=item DSCP

The DSCP of the outer header: C<copy>, or a number from 0 to 63. The default is C<copy>.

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
