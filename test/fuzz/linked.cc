// In place of host/enclave.cc. An image's state is one global object, so an instance is a copy of that object's
// bytes, which is put in its place for each call.
#include "linked.hh"

#include <dlfcn.h>

#include "../unit/ike/tenant.hh"
#include "client/ecalls.cc"
#include "esp/ecalls.cc"
#include "function/ecalls.cc"
#include "ike/ecalls.cc"
#include "images/esp.cc"
#include "images/ike.cc"

namespace egw::fuzz {
namespace {

struct Instance;

struct Image {
    template <typename State>
    explicit Image(State& state)
        : place(reinterpret_cast<uint8_t*>(&state), sizeof state),
          make([](void* at) { new (at) State; }),
          unmake([](void* at) { static_cast<State*>(at)->~State(); }) {}

    MutableBytes place;
    void (*make)(void*);
    void (*unmake)(void*);
    Instance* present = nullptr;  // with none, the place has an empty state
};

struct Instance {
    explicit Instance(Image& its) : image(its) {
        vacate();
        image.present = this;
    }

    ~Instance() {
        enter();
        image.unmake(image.place.data());
        image.make(image.place.data());
        image.present = nullptr;
    }

    void vacate() const {
        if (image.present == nullptr) return;
        std::exchange(image.present, nullptr)->saved = copy_of(image.place);
        image.make(image.place.data());
    }

    void enter() {
        if (image.present == this) return;
        vacate();
        image.unmake(image.place.data());
        image.place.set(0, saved);
        image.present = this;
    }

    Image& image;
    Buffer saved;
};

// They are never destroyed, since the targets' own statics hold instances.
Image& image_of(const std::string& interface) {
    static auto& images = *new std::map<std::string, Image>{{"esp", Image(esp::state)},
                                                            {"ike", Image(ike::state)},
                                                            {"function", Image(function::state)},
                                                            {"client", Image(client::state)}};
    return images.at(interface);
}

}  // namespace

ike::State& state_of(const host::Enclave& ike) {
    ike.charge_transition();
    return *ike::state;
}

}  // namespace egw::fuzz

namespace egw::host {

Enclave::Enclave(const std::string& name, EnclaveOptions options, const std::string& interface)
    : options_(std::move(options)),
      library_(new fuzz::Instance(fuzz::image_of(interface.empty() ? name : interface)),
               [](void* instance) { return delete static_cast<fuzz::Instance*>(instance), 0; }) {}

void Enclave::destroy() {
    library_.reset();
}

void Enclave::check(Protection /*protection*/) const {}

Buffer Enclave::exchange(const char* name, Bytes message, size_t reply_size) {
    static Buffer reply;
    reply.resize(reply_size);
    Buffer exact = copy_of(message);
    require_ok(call(find<uint32_t(void*, uint32_t, void*)>(name), exact.data(), exact.size(), reply.data()));
    return Reader(reply).get<Buffer>();
}

void* Enclave::symbol(const char* name) const {
    return dlsym(RTLD_DEFAULT, name);
}

Status Enclave::fail(uint32_t /*error*/) const {
    return Status::enclave_failed;
}

// It comes before each call, as `options` asks.
void Enclave::charge_transition() const {
    static_cast<fuzz::Instance*>(library_.get())->enter();
}

Enclave::SignalsHeld::SignalsHeld(bool needed) : needed_(needed), previous_() {}
Enclave::SignalsHeld::~SignalsHeld() {}  // NOLINT(modernize-use-equals-default): the real one is not trivial

}  // namespace egw::host

namespace egw::test {

host::EnclaveOptions options(bool large) {
    return {host::Backend::soft, {}, large, 1};
}

Digest measurement_of(const char* /*enclave*/) {
    return decode<Digest>(channel::own_report().measurement());
}

}  // namespace egw::test
