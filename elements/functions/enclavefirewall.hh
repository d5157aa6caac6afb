#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveFirewall([I<keywords> RULES, GATEWAY, CAPACITY, CAPTURE_TIME, IMAGES, BACKEND, MODE, WORKER_CPUS, POLL,
TRANSITION_CYCLES])

=s functions

allows and denies flows, inside an enclave

=d

EnclaveFirewall is a stateful firewall for IPv4 and IPv6 packets. An ordered list of rules on addresses, protocol
and ports allows or denies the first packet of each flow. Connection tracking then passes the rest of an allowed
flow, its replies, and ICMP errors about the flow. The firewall passes nothing until it has rules.

Output 0 carries the packets that pass. The optional output 1 carries all other packets, unchanged.

Like every network function, the firewall has an enclave of its own. The enclave, its rules and its flows survive a
hot-swap if the element keeps its class and its name.

Keyword arguments are:

=over 8

=item RULES

The path of a signed rule set, which C<enclavegw rules sign> makes. A hot-swap loads the file again only if it has
changed. Encrypted rules take effect only when the enclave has their key.

=item GATEWAY

The name of an EnclaveESP element. GATEWAY makes the function a stage in the chains of that EnclaveESP's tenant. A
stage receives and sends only ESP, under SAs that the agent delivers. C<enclavegw up> sets this argument in the
graph that it generates.

=item CAPACITY

The number of flows, addresses or token buckets to keep, up to 1048576. The default is 65536. Where an enclave's
heap cannot grow, the heap is 112 MB for a CAPACITY of up to 65536, and 512 MB for more. A hot-swap cannot change
CAPACITY.

=item CAPTURE_TIME

Boolean. If true, the time of a batch is the timestamp of its first packet, which suits a capture file. The default
is false, with which the time comes from the host's clock.

=item IMAGES

The folder from which a new enclave's image is loaded. The default is the package's own folder of images.

=item BACKEND, MODE, WORKER_CPUS, POLL, TRANSITION_CYCLES

These arguments are the same as EnclaveESP's. With C<MODE exitless>, a function has one worker.

=back

=h count read-only

The number of packets that have passed.

=h drops read-only

The sum of the counts in C<drop_reasons>.

=h drop_reasons read-only

A JSON object that counts dropped packets by reason. Once the enclave has its tenant's key, every drop that the
rules decide counts as C<refused>.

=h rules read/write

Writing the path of a signed rule set loads that rule set. If the rule set is refused, nothing changes. Reading
gives a JSON object. C<title> and C<version> describe the loaded rules. C<least_version> is the lowest version that
a policy allows. C<ready> is false if the function needs rules and has none, or if its rules are older than
C<least_version>. C<post> is C<open> at first, C<alone> once a tenant has provisioned the function, or C<stage> for
a stage of a chain. C<linked> says whether a stage has the SAs of its chain. C<waiting> gives the reason why any
rules are still waiting to be loaded.

=h try_rules write-only

Checks a signed rule set, and changes nothing. The write fails if the same write to C<rules> would fail.

=h alerts read-only

The alerts that the enclave still holds, as lines of JSON. This handler works only while C<post> is C<open>.

=h counters read-only

A JSON object that says how often each rule has matched, and how full the tables are. This handler works only while
C<post> is C<open>.

=h flush write-only

Deletes all tracked flows. This handler works only while C<post> is C<open>.

=h report read/write

Writing passes the tenant's request for a report to the enclave, in hex. Reading gives the alerts and counters,
encrypted so that only the tenant can read them. C<enclavegw alerts> uses this handler.

=h provision read/write

The same as the C<provision> handler of EnclaveEndpoint. C<enclavegw rules push> uses this handler.

=h upgrade write-only

Loads the image again as a new enclave, and moves the rules and the flows to that enclave. The image comes from the
folder that you write, or else from IMAGES. The rules must have been signed for both images. If the upgrade fails,
the old enclave keeps running.

=h destroy write-only

Destroys the enclave, as the CPU does when the machine sleeps. A new, empty enclave starts when rules are loaded, or
when a tenant or the agent next contacts the function.

=h backend read-only

The name of the backend. The function also has EnclaveESP's handlers C<protection>, C<protection_code>, C<ecalls>,
C<workers> and C<peak_heap>.

=a EnclaveESP, EnclaveAnalyzer, EnclaveEtherSwitch, EnclaveIDS, EnclaveIPLookup, EnclaveLoadBalancer, EnclaveMACsec, EnclaveRateLimit
*/

namespace egw {

class EnclaveFirewall : public FunctionElement {
public:
    EnclaveFirewall() : FunctionElement("firewall", Shape::filter) {}
    const char* class_name() const override { return "EnclaveFirewall"; }
};

}  // namespace egw
