#include "enclaveesp.hh"

#include <dlfcn.h>

#include <algorithm>
#include <set>

#include "host/sa_text.hh"
#include "manualsa.hh"
#include "registry.hh"

namespace egw {
namespace {

constexpr size_t most_spares = 100;

Registry<std::string, SharedEsp> enclaves;

// The images are in a folder beside this package, wherever that was built or installed.
std::filesystem::path image_folder() {
    Dl_info package{};
    dladdr(&enclaves, &package);
    return std::filesystem::absolute(package.dli_fname).parent_path() / "enclavegw";
}

bool parse_exitless(std::string_view text) {
    return host::parse_choice(text, std::array{"batched", "exitless"}) == 1;
}

std::vector<unsigned> parse_cpus(std::string_view text) {
    std::vector<unsigned> cpus;
    for (const std::string_view word : host::split(text, ", \t\r\n")) {
        const std::vector<std::string_view> ends = host::split(word, "-");
        if (std::ssize(ends) != 1 + std::ranges::count(word, '-') || ends.size() > 2 ||
            cpus.size() > limits::workers)
            throw std::invalid_argument("expected a CPU's number for each worker, such as 2 3 or 4-7");
        const unsigned first = host::parse_number(ends.front(), 0, CPU_SETSIZE - 1);
        const unsigned last = host::parse_number(ends.back(), first, CPU_SETSIZE - 1);
        for (unsigned cpu = first; cpu <= last; ++cpu) cpus.push_back(cpu);
    }
    if (std::set(cpus.begin(), cpus.end()).size() != cpus.size())
        throw std::invalid_argument("expected a different CPU for each worker");
    return cpus;
}

void settle(host::CrewSettings& crew, bool exitless) {
    if (!exitless && crew != host::CrewSettings())
        throw std::invalid_argument("WORKERS, WORKER_CPUS and POLL: expected only with MODE exitless");
    if (exitless && crew.workers == 0) crew.workers = std::clamp<size_t>(crew.cpus.size(), 1, limits::workers);
    if (!crew.cpus.empty() && crew.cpus.size() != crew.workers) {
        throw std::invalid_argument("WORKER_CPUS: expected " + std::to_string(crew.workers) +
                                    ", one for each worker, but got " + std::to_string(crew.cpus.size()));
    }
}

std::string workers_of(const host::EspEnclave& enclave) {
    const host::Crew* crew = enclave.crew();
    return "{\"count\":" + std::to_string(enclave.options().crew.workers) +
           ",\"awake\":" + std::to_string(crew != nullptr ? crew->awake() : 0) +
           ",\"waited_ns\":" + std::to_string(crew != nullptr ? crew->waited().count() : 0) + "}";
}

}  // namespace

int EnclaveESP::configure(Vector<String>& conf, ErrorHandler* errh) {
    std::optional<host::Backend> backend;
    bool exitless = false;
    rejoin_lists(conf, [](std::string_view before, std::string_view argument) {
        return before.starts_with("WORKER_CPUS") && argument.find_first_of("0123456789") == 0;
    });
    if (Args(conf, this, errh)
            .read("BACKEND", text_arg(host::parse_backend), backend)
            .read("CAPACITY", number_arg(1, limits::sas), capacity_)
            .read("MODE", text_arg(parse_exitless), exitless)
            .read("WORKERS", number_arg(1, limits::workers), options_.crew.workers)
            .read("WORKER_CPUS", text_arg(parse_cpus), options_.crew.cpus)
            .read("POLL", flag_arg(), options_.crew.poll)
            .read("TRANSITION_CYCLES", number_arg(0, 100'000'000), options_.transition_cycles)
            .read("PMTU_AGE", number_arg(1, 86'400), pmtu_age_)
            .complete() < 0) {
        return -1;
    }
    return reporting_to(errh, [&] {
        options_.backend = backend ? *backend : host::default_backend();
        options_.folder = image_folder();
        settle(options_.crew, exitless);
        if (options_.transition_cycles != 0 && options_.backend != host::Backend::soft) {
            throw std::invalid_argument("TRANSITION_CYCLES: expected only with BACKEND soft");
        }
    });
}

void EnclaveESP::declare(host::ManualSa sa, const Element* declarer) {
    declared_.push_back(std::move(sa));
    declarers_.push_back(declarer);
}

std::unique_ptr<SharedEsp> EnclaveESP::load() const {
    std::unique_ptr<SharedEsp> loaded;
    if (const auto spares = newest_spares.lock()) {
        const auto spare = std::ranges::find_if(
            *spares, [&](const Spare& one) { return one.enclave.valid() && one.options == options_; });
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
        std::vector<Spare> spares;
        for (const std::string_view capacity : host::split(view(text), ", \t\r\n")) {
            if (spares.size() == most_spares) throw std::invalid_argument("expected at most 100 numbers");
            spares.push_back({self.options_, {}});
            spares.back().options.large = host::parse_number(capacity, 1, limits::sas) > limits::usual_sas;
        }
        for (Spare& spare : spares) {
            spare.enclave =
                std::async(std::launch::async, [options = spare.options, threads = click_max_cpu_ids()] {
                    return std::make_unique<SharedEsp>(options, threads);
                });
        }
        newest_spares = self.spares_ = std::make_shared<std::vector<Spare>>(std::move(spares));
    });
}

int EnclaveESP::initialize(ErrorHandler* errh) {
    options_.large = std::max(capacity_, declared_.size()) > limits::usual_sas;
    if (reporting_to(errh, [&] { shared_ = enclaves.find_or_make(name().c_str(), [&] { return load(); }); }) < 0)
        return -1;

    const host::EnclaveOptions& running = shared_->enclave.options();
    if (running.backend != options_.backend) {
        return errh->error("BACKEND: expected %s, since a hot-swap cannot change it", name_of(running.backend));
    }
    if (running.transition_cycles != options_.transition_cycles) {
        return errh->error("TRANSITION_CYCLES: expected %u, since a hot-swap cannot change it",
                           running.transition_cycles);
    }
    if (running.crew != options_.crew) {
        return errh->error(
            "MODE, WORKERS, WORKER_CPUS and POLL: expected those that the enclave is running with, "
            "since a hot-swap cannot change them");
    }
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
    if (apply_declared(false, log) < 0) {  // something has changed since the rehearsal
        log->error("%s: the graph is live without its new and changed SAs", name().c_str());
        reporting_to(log, [&] { shared_->manual_keys.withdraw_others(declared_); });
    }
    declared_ = {};
    live_ = true;
}

int EnclaveESP::apply_declared(bool rehearsal, ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        try {
            shared_->manual_keys.declare(declared_, rehearsal);
        } catch (const host::Refusal& refusal) {
            if (refusal.culprit >= declarers_.size()) throw;
            throw std::runtime_error(declarers_[refusal.culprit]->declaration().c_str() + std::string(": ") +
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
    add_reader(this, "sas", [](EnclaveESP& self) { return host::to_json(self.live().enclave.report()); });
    add_reader(this, "backend", [](EnclaveESP& self) { return name_of(self.options_.backend); });
    add_reader(this, "protection",
               [](EnclaveESP& self) { return host::describe(self.live().enclave.protection()); });
    add_reader(this, "ecalls", [](EnclaveESP& self) { return std::to_string(self.live().enclave.ecalls()); });
    add_reader(this, "workers", [](EnclaveESP& self) { return workers_of(self.live().enclave); });
    add_reader(this, "peak_heap", [](EnclaveESP& self) { return std::to_string(self.live().enclave.peak_heap()); });
    const auto destroy = [](const String&, Element* self, void*, ErrorHandler*) {
        static_cast<EnclaveESP*>(self)->live().enclave.destroy();
        return 0;
    };
    add_reader(this, "prepare", [](EnclaveESP& self) {
        const auto loading = [](const Spare& one) {
            return one.enclave.valid() &&
                   one.enclave.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
        };
        return std::to_string(self.spares_ ? std::ranges::count_if(*self.spares_, loading) : 0);
    });
    add_write_handler("prepare", prepare, 0);
    add_write_handler("destroy", destroy, 0);
    add_write_handler("add_sa", add_sa, 0);
    add_write_handler("delete_sa", delete_sa, 0);
}

}  // namespace egw
