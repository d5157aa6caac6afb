#include "esp/enclaveesp.hh"

#include <algorithm>

#include "esp/listing_handler.hh"
#include "esp/manualsa.hh"
#include "host/sa_text.hh"
#include "shared/background_swap.hh"
#include "shared/enclave_options.hh"
#include "shared/registry.hh"

namespace egw {
namespace {

constexpr size_t most_spares = 100;

Registry<std::string, SharedEsp> enclaves;

}  // namespace

int EnclaveESP::configure(Vector<String>& conf, ErrorHandler* errh) {
    EnclaveArguments running;
    EnclaveArguments::rejoin(conf);
    Args args(conf, this, errh);
    if (running.read(args, options_)
            .read("CAPACITY", number_arg(1, limits::sas), capacity_)
            .read("WORKERS", number_arg(1, limits::workers), options_.worker_pool.workers)
            .read("PMTU_AGE", number_arg(0, 86'400), pmtu_age_)
            .complete() < 0) {
        return -1;
    }
    return reporting_to(errh, [&] { running.settle(options_); });
}

void EnclaveESP::declare(host::ManualSa sa, const Element* declarer) {
    declared_.push_back(std::move(sa));
    declarers_.push_back(declarer);
}

// Each of several threads takes nearly a megabyte of the heap.
bool EnclaveESP::needs_large_image(size_t sas) const {
    const unsigned workers = options_.worker_pool.workers;
    return sas > limits::usual_sas || (workers != 0 ? workers : click_max_cpu_ids()) > limits::usual_workers;
}

std::unique_ptr<SharedEsp> EnclaveESP::load() const {
    std::unique_ptr<SharedEsp> loaded;
    if (const auto spares = newest_preloaded.lock()) {
        const auto spare = std::ranges::find_if(
            *spares, [&](const PreloadedEnclave& one) { return one.enclave.valid() && one.options == options_; });
        if (spare != spares->end()) loaded = spare->enclave.get();
    }
    if (!loaded) loaded = std::make_unique<SharedEsp>(options_, click_max_cpu_ids());
    click_chatter("%s: backend %s, %s", name().c_str(), name_of(options_.backend),
                  host::describe(loaded->enclave.protection()));
    return loaded;
}

int EnclaveESP::prepare(const String& text, Element* element, void*, ErrorHandler* errh) {
    auto& self = *static_cast<EnclaveESP*>(element);
    return reporting_to(errh, [&] {
        std::vector<PreloadedEnclave> spares;
        for (const std::string_view capacity : host::split(view(text), ", \t\r\n")) {
            if (spares.size() == most_spares) throw std::invalid_argument("expected at most 100 numbers");
            spares.push_back({self.options_, {}});
            spares.back().options.large = self.needs_large_image(host::parse_number(capacity, 1, limits::sas));
        }
        for (PreloadedEnclave& spare : spares) {
            spare.enclave =
                std::async(std::launch::async, [options = spare.options, threads = click_max_cpu_ids()] {
                    return std::make_unique<SharedEsp>(options, threads);
                });
        }
        newest_preloaded = self.preloaded_ = std::make_shared<std::vector<PreloadedEnclave>>(std::move(spares));
    });
}

int EnclaveESP::initialize(ErrorHandler* errh) {
    options_.large = needs_large_image(std::max(capacity_, declared_.size()));
    if (reporting_to(errh, [&] { shared_ = enclaves.find_or_make(name().c_str(), [&] { return load(); }); }) < 0)
        return -1;

    const host::EnclaveOptions& running = shared_->enclave.options();
    if (reporting_to(errh, [&] { require_same(running, options_); }) < 0) return -1;
    if (capacity_ > limits::usual_sas && !running.large && running.backend != host::Backend::soft) {
        return errh->error("CAPACITY: expected at most %d, since a hot-swap cannot raise it",
                           static_cast<int>(limits::usual_sas));
    }
    task_.initialize(this, true);
    return apply_declared(true, errh);
}

// A task's first run is the sign that the graph is live, even if no packet ever comes.
bool EnclaveESP::run_task(Task* /*task*/) {
    live();
    return true;
}

void EnclaveESP::go_live() {
    const std::lock_guard held(going_live_);
    if (live_) return;
    ErrorHandler* log = ErrorHandler::default_handler();
    if (apply_declared(false, log) < 0) {  // something has changed since the dry run
        log->error("%s: the graph is live without its new and changed SAs", name().c_str());
        reporting_to(log, [&] { shared_->manual_keys.withdraw_others(declared_); });
    }
    declared_ = {};
    live_ = true;
}

int EnclaveESP::apply_declared(bool dry_run, ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        try {
            shared_->manual_keys.declare(declared_, dry_run);
        } catch (const host::Refusal& refusal) {
            if (refusal.failed_index >= declarers_.size()) throw;
            throw std::runtime_error(declarers_[refusal.failed_index]->declaration().c_str() + std::string(": ") +
                                     refusal.what());
        }
    });
}

int EnclaveESP::add_sa(const String& text, Element* element, void*, ErrorHandler* errh) {
    Vector<String> conf;
    cp_argvec(text, conf);
    Element* named = element;  // ManualSA's first word may come along
    rejoin_selectors(conf);
    Args args(conf, element, errh);
    host::ManualSa sa;
    if (read_manual_sa(args.read_p("ENCLAVE", ElementCastArg("EnclaveESP"), named), sa, errh) < 0) return -1;
    if (named != element) return errh->error("ENCLAVE: expected this element's own name, or none");
    return reporting_to(errh, [&] { static_cast<EnclaveESP*>(element)->live().manual_keys.add(sa); });
}

int EnclaveESP::delete_sa(const String& text, Element* element, void*, ErrorHandler* errh) {
    Vector<String> conf;
    cp_argvec(text, conf);
    uint32_t spi = 0;
    std::optional<Direction> direction;
    Address remote;
    if (Args(conf, element, errh)
            .read_mp("SPI", number_arg(limits::min_spi, UINT32_MAX), spi)
            .read("DIRECTION", text_arg(host::parse_direction), direction)
            .read("REMOTE", text_arg(host::parse_address), remote)
            .complete() < 0) {
        return -1;
    }
    return reporting_to(
        errh, [&] { static_cast<EnclaveESP*>(element)->live().manual_keys.remove(spi, direction, remote); });
}

void EnclaveESP::add_handlers() {
    add_listing<&SharedEsp::sa_listing>(this, "sas");
    add_reader(this, "backend", [](EnclaveESP& self) { return name_of(self.options_.backend); });
    add_reader(this, "protection",
               [](EnclaveESP& self) { return host::describe(self.live().enclave.protection()); });
    add_reader(this, "protection_code",
               [](EnclaveESP& self) { return host::code_of(self.live().enclave.protection()); });
    add_reader(this, "ecalls", [](EnclaveESP& self) { return std::to_string(self.live().enclave.ecalls()); });
    add_reader(this, "workers",
               [](EnclaveESP& self) { return workers_of(self.options_, self.live().enclave.worker_pool()); });
    add_reader(this, "peak_heap", [](EnclaveESP& self) { return std::to_string(self.live().enclave.peak_heap()); });
    const auto destroy = [](const String&, Element* self, void*, ErrorHandler*) {
        static_cast<EnclaveESP*>(self)->live().enclave.destroy();
        return 0;
    };
    add_reader(this, "prepare", [](EnclaveESP& self) {
        const auto loading = [](const PreloadedEnclave& one) {
            return one.enclave.valid() &&
                   one.enclave.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
        };
        return std::to_string(self.preloaded_ ? std::ranges::count_if(*self.preloaded_, loading) : 0);
    });
    add_background_swap(this);
    add_write_handler("prepare", prepare, 0);
    add_write_handler("destroy", destroy, 0);
    add_write_handler("add_sa", add_sa, 0);
    add_write_handler("delete_sa", delete_sa, 0);
}

}  // namespace egw
