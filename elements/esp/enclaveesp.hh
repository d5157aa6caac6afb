#pragma once

#include <map>

#include "host/background_channel.hh"
#include "host/manual_keys.hh"
#include "host/path_mtu.hh"
#include "host/sa_lifetimes.hh"
#include "host/tunnel_counters.hh"
#include "host/unanswered_sas.hh"
#include "ike/agent_link.hh"
#include "shared/provisionable.hh"
#include "shared/support.hh"
#include "shared/thread_order.hh"

/*
=c

EnclaveESP([I<keywords> BACKEND, CAPACITY, MODE, WORKERS, WORKER_CPUS, POLL, TRANSITION_CYCLES, PMTU_AGE])

=s ipsec

owns an enclave and its IPsec security associations

=d

EnclaveESP loads the ESP enclave. The enclave holds the keys, sequence numbers and replay windows of a set of
security associations (SAs). The element has no inputs or outputs. EnclaveESPEncap and EnclaveESPDecap pass packets
to the enclave, from up to 16 threads.

An enclave gets its SAs from one of three sources. The first is ikeagent, through EnclaveIKEBridge. The second is a
gateway, through EnclaveEndpoint. The third is manual keys, from ManualSA and the C<add_sa> handler. Once an enclave
has had SAs from one source, it refuses the other two.

The enclave and all its state survive a hot-swap if the element keeps its name. The enclave is destroyed when a
graph without that name goes live.

Keyword arguments are:

=over 8

=item BACKEND

What runs the enclave: C<sgx>, C<sgx-sim> or C<soft>. Only C<sgx> protects anything. The default is the value of the
environment variable ENCLAVEGW_BACKEND. Without that variable, the default is C<sgx> if the SGX device exists, and
otherwise C<soft>. Naming a backend that cannot run is an error. A hot-swap cannot change BACKEND.

=item CAPACITY

The number of SAs to make room for, up to 200000. The default is the number of SAs that the first graph declares.
CAPACITY matters where an enclave's heap cannot grow, which is in C<sgx-sim> and on CPUs without SGX2. There the
heap is 32 MB for up to 10000 SAs, and 512 MB for more SAs, or for more than 4 threads or workers. A hot-swap cannot
raise CAPACITY past 10000.

=item MODE

How packets reach the enclave: C<batched> or C<exitless>. The default is C<batched>, in which a router thread enters
the enclave once for each batch. With C<exitless>, worker threads enter the enclave once, and then take packets from
a ring. Meanwhile the router's threads go on running the graph, and the limit of 16 threads does not apply. Packets
leave in the order in which they came, on the thread that brought them. A hot-swap keeps the workers, and cannot
change MODE, WORKERS, WORKER_CPUS or POLL.

=item WORKERS

The number of exitless workers, up to 16. The default is the number of CPUs in WORKER_CPUS, or else 1. The workers
share all SAs, so even a single flow is spread over them. Each worker needs a core of its own.

=item WORKER_CPUS

One CPU for each exitless worker, such as C<2 3> or C<4-7>. By default, the workers may run on the same CPUs as the
router's first thread. If that thread is pinned to one CPU, the workers run on any other CPU.

=item POLL

Boolean. If true, the exitless workers never sleep. The default is false. A worker that has had no packet for a
fraction of a millisecond then leaves the enclave, and sleeps until it is needed.

=item TRANSITION_CYCLES

The number of time-stamp counter cycles to spend on each ECall. The delay models the cost of entering and leaving a
real enclave. Only the C<soft> backend accepts this argument. The default is 0. A hot-swap cannot change
TRANSITION_CYCLES.

=item PMTU_AGE

The number of seconds for which an ICMP too-big error lowers an SA's path MTU. After that time, the path MTU returns
to the SA's MTU. The default is 600. With 0, ICMP too-big errors are ignored. The reason to ignore them is that
anyone who has seen an SPI can forge one.

=back

=h sas read-only

A JSON list of the SAs. Each SA has C<spi>, C<direction>, C<suite>, C<packets>, C<bytes>, C<drops>, C<seq>,
C<state>, C<action>, C<local>, C<remote>, C<esn>, C<path_mtu> and C<inner_mtu>. C<spi> is a number. C<bytes> counts
the bytes of inner packets. C<seq> is the highest sequence number sent or accepted. C<state> is C<active>,
C<standby>, C<rekey_due> or C<expired>. An SA is in C<standby> until the agent lets it send. An SA becomes
C<rekey_due> at a soft limit, or at three quarters of its sequence number limit or byte limit. An SA with UDP
encapsulation also has C<remote_port>. An SA from the agent also has C<child>, which is the inbound SPI of its Child
SA.

No packet is forwarded while a handler runs, and the whole list takes about a microsecond for each SA. So read a
long list in pages, as C<enclavegw read> does. Reading with the parameter C<start> gives a JSON object. Its C<page>
is the first part of the list. Its C<next> is the parameter for the next page, and is null on the last page. An SA
that exists from the first page to the last is listed exactly once. While the enclave is busy, the object has no
C<page>, and C<next> asks for the same page again.

=h backend read-only

The name of the backend.

=h protection read-only

The enclave's own statement of whether it is real or simulated.

=h protection_code read-only

The same as C<protection>, as one word for scripts: C<hardware>, C<debug>, C<simulated> or C<none>. Only C<hardware>
protects anything.

=h ecalls read-only

The number of ECalls of all kinds since the enclave was loaded.

=h workers read-only

A JSON object about the exitless workers. C<count> is the number of workers. C<awake> is the number that are not
sleeping. C<waited_ns> is the time in nanoseconds that the router's threads have spent waiting for the workers. If
the threads wait for most of the time, the workers are the bottleneck.

=h peak_heap read-only

The largest number of heap bytes that the enclave has used. The value is 0 on the C<soft> backend, which has no heap
of its own.

=h destroy write-only

Destroys the enclave and all its state, as the CPU does when the machine sleeps. A tenant's enclave is then rebuilt,
and gets new SAs. An enclave with manual keys stays lost until the router restarts.

=h prepare read/write

Writing starts to load enclaves in the background, for the new EnclaveESP elements of the next graph. The hot-swap
then does not hold up packets while those enclaves load. Write the CAPACITY of each new enclave, as a list of up to
100 numbers. The new enclaves take their other arguments from this element. Reading gives the number of enclaves
that are still loading. A prepared enclave that the next graph does not use is destroyed.

=h background_hotconfig read/write

Only on FastClick. Writing a graph starts a hot-swap, as the router's C<hotconfig> does. But another thread parses
and initialises the new graph, while the package's elements go on reading packets for the old one. C<enclavegw up>
swaps its generated graphs in this way. Reading gives C<idle>, C<busy>, C<accepted> or C<refused>, for the last such
hot-swap through any EnclaveESP. To learn why a graph is refused, write it to C<hotconfig>. Do not write to
C<hotconfig> while the state is C<busy>.

=h add_sa write-only

Adds an SA. The handler takes ManualSA's keyword arguments. The SA survives hot-swaps, and stays until it is
deleted.

=h delete_sa write-only

Deletes an SA and wipes its keys. The handler takes C<SPI n>. If several SAs have that SPI, add C<DIRECTION> or
C<REMOTE>. An SA from a ManualSA comes back with the next graph that declares it.

=a ManualSA, EnclaveIKEBridge, EnclaveEndpoint, EnclaveESPEncap, EnclaveESPDecap
*/

namespace egw {

// What outlives a graph.
struct SharedEsp {
    SharedEsp(host::EnclaveOptions options, unsigned threads) : enclave(std::move(options), threads) {}

    static inline std::atomic<uint64_t> last_load_number{0};

    const uint64_t load_number = ++last_load_number;
    host::EspEnclave enclave;
    host::ManualKeys manual_keys{enclave};
    host::PathMtus path_mtus{enclave};
    host::UnansweredSas unanswered;
    SendOrder send_order;
    std::atomic<bool> relays{false};  // whether a packet that arrived has ever gone on as ESP
    host::BackgroundChannel background{enclave};
    host::SaListing sa_listing{enclave, host::SaListing::Kind::sas};
    host::SaListing child_listing{enclave, host::SaListing::Kind::children};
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
    Buffer process_channel_message(Bytes message) override {
        return live().enclave.process_channel_message(message);
    }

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

    bool needs_large_image(size_t sas) const;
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
