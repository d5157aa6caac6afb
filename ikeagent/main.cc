// ikeagent: the IKEv2 daemon. It holds no key; EnclaveIKE does.
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>

#include "io/daemon.hh"

using namespace egw;

int main(int argc, char** argv) try {
    CLI::App app("The IKEv2 agent of enclavegw. `enclavegw up` runs it.", "ikeagent");
    std::string file;
    std::string backend;
    bool quiet = false;
    bool debug = false;
    bool bare = false;
    bool standby = false;
    app.add_option("settings", file, "agent.json, from `enclavegw generate`")->required();
    app.add_option("--backend", backend, "Default: $ENCLAVEGW_BACKEND, or sgx where the device exists, or soft")
        ->check(CLI::IsMember({"sgx", "sgx-sim", "soft"}));
    app.add_flag("--quiet", quiet, "Log only what goes wrong");
    app.add_flag("--debug", debug, "Log every IKE message too, payload by payload");
    app.add_flag("--no-time", bare, "Leave the time out of the log, for a journal that adds its own");
    app.add_flag("--standby", standby, "Send nothing until the command `role` says otherwise");
    app.set_version_flag("--version", "ikeagent " ENCLAVEGW_VERSION);
    CLI11_PARSE(app, argc, argv);

    signal(SIGPIPE, SIG_IGN);
    spdlog::set_default_logger(spdlog::stderr_logger_st("ikeagent"));
    spdlog::set_pattern(bare ? "%l: %v" : "%Y-%m-%d %H:%M:%S %l: %v");
    spdlog::set_level(debug ? spdlog::level::debug : quiet ? spdlog::level::warn : spdlog::level::info);

    const agent::Configuration configuration = agent::read_configuration(file);
    host::EnclaveOptions options;
    options.backend = backend.empty() ? host::default_backend() : host::parse_backend(backend);
    options.folder = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/enclavegw";
    agent::Daemon(file, configuration, options, standby ? agent::GatewayRole::standby : agent::GatewayRole::active)
        .run();
    return 0;
} catch (const std::exception& error) {
    std::cerr << "ikeagent: " << error.what() << "\n";
    return 1;
} catch (const Malformed&) {
    std::cerr << "ikeagent: a record is malformed; are its settings and its enclaves of this build?\n";
    return 1;
}
