#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveFirewall([I<keywords> RULES, GATEWAY, CAPACITY, CAPTURE_TIME, IMAGES, BACKEND, MODE, WORKER_CPUS, POLL,
TRANSITION_CYCLES])

=s functions

allows and denies flows, inside an enclave

=d

Takes IPv4 and IPv6 packets. Ordered rules on addresses, protocol and ports judge the first packet of each flow, and
connection tracking passes the rest of it, its replies, and ICMP errors about it. Output 0 carries the packets that
pass, and the optional output 1 the rest, unchanged.

Like every function, it has an enclave of its own, which belongs to the process and is found by the element's class
and name. A hot-swapped graph that keeps those keeps the enclave, its rules and its flows. Until it has rules, it
passes nothing.

Keyword arguments are:

=over 8

=item RULES

A file from C<enclavegw rules sign>. A hot-swap loads it again only if it has changed. Encrypted rules wait until
the enclave has their key.

=item GATEWAY

An EnclaveESP. The function is then a stage of its tenant's chains: it takes and gives only ESP, under SAs that the
agent brings. C<enclavegw up> writes this.

=item CAPACITY

How many flows, addresses or buckets to keep, up to 1048576. Default is 65536. Where an enclave's heap cannot grow,
it is 80 MB up to the default, and 512 MB above. A hot-swap cannot change it.

=item CAPTURE_TIME

Boolean. The time of a batch is its first packet's timestamp, as for a capture file. Default is false: it is the
host's clock.

=item IMAGES

The folder from which a new enclave's image is loaded. Default is the package's own.

=item BACKEND, MODE, WORKER_CPUS, POLL, TRANSITION_CYCLES

As for EnclaveESP. With C<MODE exitless> there is one worker.

=back

=h count read-only

Packets that have passed.

=h drops read-only

The sum of C<drop_reasons>.

=h drop_reasons read-only

A JSON object of counts. Once the enclave has its tenant's key, all that rules decide count as C<refused>.

=h rules read/write

Loads a signed rule set, given its file's path. If it is refused, nothing changes. Reading gives a JSON object: the
rules' C<title> and C<version>; the C<least_version> that a policy demands; whether the function is C<ready>; its
C<post>, which is C<open>, C<alone> once a tenant has provisioned it, or C<stage>; whether a stage is C<linked>; and
why any rules are C<waiting>.

=h try_rules write-only

Fails if C<rules> would, and changes nothing.

=h alerts read-only

The alerts that the enclave still has, as lines of JSON. Only while its post is C<open>, as are the next two.

=h counters read-only

A JSON object: how often each rule has matched, and how full the tables are.

=h flush write-only

Forgets all flows.

=h report read/write

Takes the tenant's question, in hex. Reading gives alerts and counters that only the tenant can open. C<enclavegw
alerts> uses it.

=h provision read/write

As EnclaveEndpoint's. C<enclavegw rules push> uses it.

=h upgrade write-only

Loads the image anew, from the folder given or else from IMAGES, and moves the rules and the flows to it. The rules
must have been signed for both images. If it fails, the old enclave runs on.

=h destroy write-only

Destroys the enclave, as the CPU does when the machine sleeps. New rules, a tenant or the agent bring an empty one.

=h backend read-only

As EnclaveESP's, as are C<protection>, C<protection_code>, C<ecalls>, C<workers> and C<peak_heap>.

=a EnclaveESP, EnclaveAnalyzer, EnclaveEtherSwitch, EnclaveIDS, EnclaveIPLookup, EnclaveLoadBalancer, EnclaveMACsec, EnclaveRateLimit
*/

namespace egw {

class EnclaveFirewall : public FunctionElement {
public:
    EnclaveFirewall() : FunctionElement("firewall", Shape::filter) {}
    const char* class_name() const override { return "EnclaveFirewall"; }
};

}  // namespace egw
