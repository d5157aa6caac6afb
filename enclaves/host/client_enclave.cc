#include "host/client_enclave.hh"

#include <intel-ipsec-mb.h>

namespace egw::host {

namespace {

Buffer start_message(client::Setup setup) {
    setup.cpu_features = imb_get_feature_flags();
    return encode(setup);
}

std::string image_of(const std::string& program) {
    return program.find('/') == std::string::npos ? "programs/" + program
                                                  : std::filesystem::absolute(program).string();
}

}  // namespace

ClientEnclave::ClientEnclave(const std::string& program, EnclaveOptions options, client::Setup setup)
    : enclave_(std::make_unique<Enclave>(image_of(program), std::move(options), "client")),
      process_(enclave_->find<decltype(client_process)>("client_process")),
      protection_(decode<Protection>(enclave_->exchange("client_start", start_message(std::move(setup))))) {
    enclave_->check(protection_);
}

ClientEnclave::ClientEnclave(int listener, client::Setup setup)
    : link_(std::in_place, listener, start_message(std::move(setup))) {}

client::Result ClientEnclave::process(uint64_t time, std::span<const Slot> slots, bool plain,
                                      const std::function<void(client::OutputType, Bytes)>& take) {
    if (link_) return link_->process(plain ? std::span<const Slot>() : slots, take);
    client::Result result;
    client::BatchRequest batch_request{
        time, slots.data(), output_.get(), &result, static_cast<uint32_t>(slots.size()), plain};
    require_ok(enclave_->call(process_, &batch_request));
    for (Reader reader({output_.get(), result.size}); !reader.done();) {
        const auto output_type = reader.get<client::OutputType>();
        take(output_type, reader.take(reader.get<uint16_t>()));
    }
    return result;
}

}  // namespace egw::host
