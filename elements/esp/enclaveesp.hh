#pragma once

#include <map>

#include "host/manual_keys.hh"
#include "host/path_mtu.hh"
#include "host/sa_lifetimes.hh"
#include "host/tunnel_counters.hh"
#include "ike/agent_link.hh"
#include "shared/provisionable.hh"
#include "shared/support.hh"

/*
=c

EnclaveESP([I<keywords> BACKEND, CAPACITY, MODE, WORKERS, WORKER_CPUS, POLL, TRANSITION_CYCLES, PMTU_AGE])

=s ipsec

owns an enclave and its IPsec security associations

=d

Loads the ESP enclave, which holds the keys, sequence numbers and replay windows of a set of security
associations (SAs). It has no ports: EnclaveESPEncap and EnclaveESPDecap bring it packets, from up to 16
threads, and its SAs come from ikeagent, through EnclaveIKEBridge; or from a gateway, through EnclaveEndpoint; or
from ManualSA and the handlers. An enclave that has had one kind refuses the others.

The enclave belongs to the process and is found by this element's name. A hot-swapped graph that keeps
the name keeps the enclave and all that is in it. It is destroyed when a graph without the name goes live.

Keyword arguments are:

=over 8

=item BACKEND

C<sgx>, C<sgx-sim> or C<soft>. Only C<sgx> protects anything. The default is the environment variable
ENCLAVEGW_BACKEND, or else C<sgx> where the device exists and C<soft> elsewhere. A backend that cannot
run is an error. A hot-swap cannot change it.

=item CAPACITY

How many SAs to make room for, up to 200000. It matters where an enclave's heap cannot grow: in C<sgx-sim>,
and on CPUs without SGX2. There the heap is 32 MB for up to 10000 SAs, and 512 MB for more. Default is the
number that the first graph declares. A hot-swap cannot raise it past 10000.

=item MODE

C<batched>, the default: a thread enters the enclave once for each batch. C<exitless>: worker threads enter once
and take packets from a ring, while the router's threads, of which there may then be any number, go on with the
graph. Packets leave in the order in which they came, on the thread that brought them. A hot-swap keeps the workers,
and can change neither this argument nor the next three.

=item WORKERS

How many, up to 16. They share all SAs, so even one flow is spread over them. Each needs a core to itself.
Default is 1, or the number of WORKER_CPUS.

=item WORKER_CPUS

A CPU for each worker, such as C<2 3> or C<4-7>. By default they run where the router's first thread may; or, if
that is pinned to one CPU, on any other.

=item POLL

Boolean. Workers never sleep. Default is false: one that has had no packet for a fraction of a millisecond leaves
the enclave, and sleeps until it is needed.

=item TRANSITION_CYCLES

With C<soft> only: time-stamp cycles to spend on each ECall, to model the cost of entering and leaving a
real enclave. Default is 0. A hot-swap cannot change it.

=item PMTU_AGE

Seconds until a path MTU that an ICMP error lowered returns to the SA's MTU. Default is 600. With 0,
such errors are ignored, since anyone who has seen an SPI can forge one.

=back

=h sas read-only

A JSON list of the SAs. Each has C<spi> (a number), C<direction>, C<suite>, C<packets>, C<bytes> (of inner
packets), C<drops>, C<seq> (the highest number sent or accepted), C<state> (C<active>; C<standby> until the agent
lets it send; C<rekey_due> from a soft limit, or three quarters of the sequence or byte limit; or C<expired>),
C<action>, C<local>, C<remote>, C<esn>, C<path_mtu> and C<inner_mtu>. One in UDP also has C<remote_port>, and one
from the agent has C<child>, the inbound SPI of its pair.

=h backend read-only

The backend's name.

=h protection read-only

What the enclave says of itself: whether it is real or simulated.

=h protection_code read-only

The same as one word, for programs: C<hardware>, C<debug>, C<simulated> or C<none>. Only the first protects
anything.

=h ecalls read-only

The number of calls into the enclave since it was loaded, of all kinds.

=h workers read-only

A JSON object: their C<count>, how many are C<awake>, and C<waited_ns>, the time that the router's threads have
spent waiting for them. Where that is most of the time, the workers set the pace.

=h peak_heap read-only

The most bytes of its heap that the enclave has used. It is 0 on C<soft>, which has no heap of its own.

=h destroy write-only

Destroys the enclave and all that is in it, as the CPU does when the machine sleeps. A tenant's enclave is
then rebuilt and gets new SAs. One with manual keys stays lost until the router restarts.

=h prepare read/write

Starts loading enclaves in the background, for the next graph's new EnclaveESP elements, so that the hot-swap does
not stop packets for as long as that takes. It takes the CAPACITY of each, up to 100 numbers; the other arguments
are this element's. Reading gives how many are still loading. Those that the next graph does not use are destroyed.

=h add_sa write-only

Adds an SA, given ManualSA's keyword arguments. It stays through hot-swaps, until it is deleted.

=h delete_sa write-only

Deletes an SA and wipes its keys, given C<SPI n>, and C<DIRECTION> or C<REMOTE> where several have that
SPI. If a ManualSA declared it, the next graph that does so brings it back.

=a ManualSA, EnclaveIKEBridge, EnclaveEndpoint, EnclaveESPEncap, EnclaveESPDecap
*/

namespace egw {

// What outlives a graph.
struct SharedEsp {
    SharedEsp(host::EnclaveOptions options, unsigned threads) : enclave(std::move(options), threads) {}

    static inline std::atomic<uint64_t> last_serial{0};

    const uint64_t serial = ++last_serial;
    host::EspEnclave enclave;
    host::ManualKeys manual_keys{enclave};
    host::PathMtus path_mtus{enclave};
    std::mutex children;  // guards these two
    host::TunnelCounters accounts{enclave};
    host::SaLifetimes lifetimes;
};

class FunctionElement;

class EnclaveESP : public Element, public Provisionable {
public:
    const char* class_name() const override { return "EnclaveESP"; }
    const char* port_count() const override { return PORTS_0_0; }
    void* cast(const char* name) override {
        return name == std::string_view(cast_name) ? static_cast<Provisionable*>(this) : Element::cast(name);
    }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    bool run_task(Task* task) override;
    void add_handlers() override;

    Buffer provision(Bytes message) override { return live().enclave.provision(message); }
    Buffer listen(Bytes message) override { return live().enclave.listen(message); }

    // For ManualSA, while the graph is being configured.
    void declare(host::ManualSa sa, const Element* declarer);

    // For whatever runs only in a live graph. Until then the graph may be refused, so the first call
    // is what installs its SAs.
    SharedEsp& live() {
        if (!live_.load(std::memory_order_acquire)) go_live();
        return *shared_;
    }

    // For EnclaveIKEBridge, while the graph is being initialised. Without one, events are dropped.
    void report_to(std::shared_ptr<AgentLink> agent) { agent_ = std::move(agent); }
    void report(const SaEvent& event) const {
        if (agent_) agent_->report(event);
    }

    // The stages of its tenant's chains, which enter themselves while the graph is being configured.
    std::map<std::string, FunctionElement*, std::less<>> stages;

    std::chrono::seconds pmtu_age() const { return std::chrono::seconds(pmtu_age_); }

private:
    struct PreloadedEnclave {
        host::EnclaveOptions options;
        std::future<std::unique_ptr<SharedEsp>> enclave;
    };

    std::unique_ptr<SharedEsp> load() const;
    static int prepare(const String& text, Element* element, void*, ErrorHandler* errh);
    void go_live();
    int apply_declared(bool dry_run, ErrorHandler* errh);
    static int add_sa(const String& text, Element* element, void*, ErrorHandler* errh);
    static int delete_sa(const String& text, Element* element, void*, ErrorHandler* errh);

    host::EnclaveOptions options_;
    size_t capacity_ = 0;
    uint32_t pmtu_age_ = 600;
    std::vector<host::ManualSa> declared_;
    std::vector<const Element*> declarers_;
    std::shared_ptr<SharedEsp> shared_;
    std::shared_ptr<AgentLink> agent_;
    std::shared_ptr<std::vector<PreloadedEnclave>> preloaded_;
    static inline std::weak_ptr<std::vector<PreloadedEnclave>> newest_preloaded;  // used only where handlers run
    std::atomic<bool> live_{false};
    std::mutex going_live_;
    Task task_{this};
};

}  // namespace egw
