// miniclick runs Click graphs on hosts that have no FastClick. See docs/miniclick.md.
#include <fcntl.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>

#include "driver/event_loop.hh"
#include "driver/report.hh"
#include "language/syntax.hh"
#include "limits.hh"

namespace miniclick {
namespace {

// DPDK's environment, for as long as any element may use it.
class Dpdk {
public:
    explicit Dpdk(std::vector<char*> arguments) {
        const int count = static_cast<int>(arguments.size());
        arguments.push_back(nullptr);
        if (rte_eal_init(count, arguments.data()) < 0) {
            throw std::runtime_error(std::string("DPDK did not start: ") +
                                     (rte_errno != 0 ? rte_strerror(rte_errno) : "see its messages above"));
        }
        if (rte_lcore_count() > 1) {
            clean_up();
            throw std::runtime_error("more than one DPDK core needs FastClick; name one, as in '--dpdk -l 0'");
        }
    }
    Dpdk(const Dpdk&) = delete;
    Dpdk& operator=(const Dpdk&) = delete;
    ~Dpdk() { clean_up(); }

private:
    // The ports are closed first. Otherwise DPDK 22.11 removes a failsafe device's parts twice, and may crash.
    static void clean_up() {
        uint16_t port = 0;
        RTE_ETH_FOREACH_DEV(port) {
            rte_eth_dev_stop(port);
            rte_eth_dev_close(port);
        }
        rte_eal_cleanup();
    }
};

std::string read_graph(const Descriptor& file, const std::string& name) {
    std::string text;
    char block[1 << 16];
    while (const ssize_t size = read(file.get(), block, sizeof block)) {
        if (size < 0) throw_errno(name);
        text.append(block, size);
        if (text.size() > limits::graph_text) {
            throw std::runtime_error(name + ": more than " + std::to_string(limits::graph_text / limits::mebibyte) +
                                     " MiB, which needs FastClick");
        }
    }
    return text;
}

bool run(const Options& options) {
    const bool from_file = options.file && *options.file != "-";
    const std::string name = options.expression ? "config" : from_file ? *options.file : "<stdin>";
    std::string text = options.expression
                           ? *options.expression
                           : read_graph({from_file ? open(name.c_str(), O_RDONLY) : dup(STDIN_FILENO), name}, name);

    try {
        if (options.flatten) return fputs(flatten(text, options.variables).c_str(), stdout) >= 0;
    } catch (const LanguageError& error) {
        throw std::runtime_error(name + ":" + std::to_string(error.line) + ": " + error.what());
    }

    const Descriptor stop_signals = catch_stop_signals();
    std::optional<Dpdk> dpdk;
    if (options.dpdk_arguments) dpdk.emplace(*options.dpdk_arguments);

    // The sockets come before the graph, so that a second copy of a running gateway touches nothing.
    Driver driver(options);
    ControlServer server(options, driver);
    if (!driver.load(name, std::move(text), ErrorHandler::default_handler())) return false;

    if (!options.quit) {
        if (driver.router().nelements() != 0 || server.listening()) {
            run_event_loop(driver, server, stop_signals);
        } else {
            ErrorHandler::default_handler()->warning("%s: configuration has no elements, exiting", name.c_str());
        }
    }
    return print_handlers(driver, options.handlers);
}

}  // namespace
}  // namespace miniclick

int main(int count, char** words) {
    try {
        const miniclick::Options options = miniclick::parse_options(count, words);
        if (options.help) return fputs(miniclick::usage, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
        return miniclick::run(options) ? EXIT_SUCCESS : EXIT_FAILURE;
    } catch (const std::invalid_argument& error) {
        click_chatter("miniclick: %s\nTry 'miniclick --help' for more information.", error.what());
    } catch (const std::exception& error) {
        click_chatter("miniclick: %s", error.what());
    }
    return EXIT_FAILURE;
}
