// Trust rule 11: simulation says so.
#include <intel-ipsec-mb.h>

#include "host.hh"

namespace egw::test {
namespace {

namespace fs = std::filesystem;

Protection expected_protection() {
    const host::Backend backend = options().backend;
    if (backend == host::Backend::sgx) return Protection::hardware;
    return backend == host::Backend::soft ? Protection::none : Protection::simulated;
}

TEST(HostileSimulation, TheEnclaveSaysWhatItIsWhateverTheHostPassesIn) {
    for (const uint64_t features : {imb_get_feature_flags(), uint64_t{IMB_CPUFLAGS_SSE}}) {
        const host::Enclave enclave("esp", options());
        Protection claimed = Protection::hardware;
        ASSERT_EQ(enclave.call(enclave.find<decltype(esp_start)>("esp_start"), features, 1, &claimed), Status::ok);
        EXPECT_EQ(claimed, expected_protection());
    }
}

TEST(HostileSimulation, OnlyRealHardwareIsCalledProtected) {
    for (const Protection protection : {Protection::none, Protection::simulated, Protection::debug_hardware}) {
        EXPECT_NE(std::string(host::describe(protection)).find("NOT protected"), std::string::npos);
    }
    EXPECT_EQ(Gateway().protection(), expected_protection());
}

TEST(HostileSimulation, AnImageUnderTheNameOfAHardwareOneDoesNotRunAsOne) {
    if (options().backend == host::Backend::sgx) GTEST_SKIP() << "this is the hardware image";
    const std::string own = std::string("esp.") + name_of(options().backend);
    const bool soft = options().backend == host::Backend::soft;
    const fs::path folder = fs::path(testing::TempDir()) / ("renamed-" + std::to_string(getpid()));
    fs::create_directory(folder);
    fs::create_symlink(options().folder / (own + (soft ? ".so" : ".signed.so")), folder / "esp.sgx.signed.so");
    fs::create_symlink(options().folder / (own + (soft ? ".so" : ".proxy.so")), folder / "esp.sgx.proxy.so");
    EXPECT_THROW(host::EspEnclave({host::Backend::sgx, folder}, 1), std::runtime_error);
    fs::remove_all(folder);
}

}  // namespace
}  // namespace egw::test
