// The image for unmodified programs: its plain end is the host, which has a TUN device.
#include "client/plaintext_end.hh"

namespace egw::client {
namespace {

class Tun final : public PlaintextEnd {
public:
    explicit Tun(Runtime& runtime) : runtime_(runtime) {}

    void deliver(Bytes packet) override { runtime_.output_queue.add(OutputType::plaintext, packet); }
    bool take_from_host(Bytes packet) override { return runtime_.data_path.send(packet); }

private:
    Runtime& runtime_;
};

}  // namespace

std::unique_ptr<PlaintextEnd> make_plaintext_end(Runtime& runtime) {
    return std::make_unique<Tun>(runtime);
}

}  // namespace egw::client
