#include "host/client_enclave.hh"

#include <intel-ipsec-mb.h>

namespace egw::host {

ClientEnclave::ClientEnclave(const std::string& program, EnclaveOptions options, client::Setup setup)
    : enclave_(program.find('/') == std::string::npos ? "programs/" + program
                                                      : std::filesystem::absolute(program).string(),
               std::move(options), "client"),
      process_(enclave_.find<decltype(client_process)>("client_process")) {
    setup.cpu_features = imb_get_feature_flags();
    protection_ = decode<Protection>(enclave_.exchange("client_start", encode(setup)));
    enclave_.check(protection_);
}

client::Result ClientEnclave::process(uint64_t time, std::span<const Slot> slots, bool plain,
                                      const std::function<void(client::OutputType, Bytes)>& take) {
    client::Result result;
    client::BatchRequest batch_request{
        time, slots.data(), output_.get(), &result, static_cast<uint32_t>(slots.size()), plain};
    require_ok(enclave_.call(process_, &batch_request));
    for (Reader reader({output_.get(), result.size}); !reader.done();) {
        const auto output_type = reader.get<client::OutputType>();
        take(output_type, reader.take(reader.get<uint16_t>()));
    }
    return result;
}

}  // namespace egw::host
