// The hooks by which an optional feature takes part in EnclaveESP. The core knows features by these alone.
#pragma once

#include <functional>
#include <memory>

#include "wire/batch.hh"
#include "wire/child.hh"
#include "wire/ip.hh"
#include "wire/status.hh"

namespace egw::esp {

struct PacketContext;
struct Sa;
class SaDatabase;
struct State;

// Further rules for the packets of one pair of SAs. Most SAs have none, and pay one test of a pointer for that.
class SaExtension {
public:
    explicit SaExtension(uint32_t its_type) : type(its_type) {}
    virtual ~SaExtension() = default;

    // A packet has passed the checks of an inbound SA that terminates. This may choose an outbound SA for it.
    virtual Verdict on_terminate(PacketContext& /*context*/, const SaDatabase& /*database*/) const {
        return Verdict::ok;
    }

    // Whether the host's plaintext may go under the outbound SA.
    virtual bool admit_plaintext(PacketContext& /*context*/) const { return true; }

    // The outbound SA was found as a packet's next hop. Gives the SA to use, or null.
    virtual Sa* choose_next_hop(Sa& found, const IpPacket& /*packet*/, const SaDatabase& /*database*/) const {
        return &found;
    }

    const uint32_t type;            // as in its SaExtensionData
    bool internal_hop = false;      // relaying to it spends no TTL, and it has no MTU to respect
    bool strict_selectors = false;  // an ICMP error must match by its own header, whatever it quotes
};

// Is told of each SA that enters or leaves the SaDatabase, so that it can refuse a key.
class KeyTracker {
public:
    virtual Status claim(Sa& sa) = 0;

    // None of these can fail. An SA whose claim succeeded is released, and then restored or forgotten.
    virtual void release(const Sa& sa) = 0;
    virtual void restore(const Sa& sa) = 0;
    virtual void forget(const Sa& sa) = 0;

protected:
    ~KeyTracker() = default;
};

// Supplies the enclave's SAs in place of the EnclaveIKE on its own machine. Trust rule 3: whichever supplies them
// first is the only one for the enclave's life.
class SaSource {
public:
    virtual ~SaSource() = default;

    virtual bool in_use() const = 0;

    // Takes what is given to esp_channel_message, once it is in use.
    virtual Buffer process_channel_message(Bytes message) = 0;
};

// The image defines these two. The second throws Malformed for a type that the image lacks.
std::vector<std::unique_ptr<SaSource>> make_sa_sources(State& state);
std::shared_ptr<const SaExtension> make_sa_extension(const SaExtensionData& data);

// For a feature's own ECall. It takes the control lock, and refuses the call unless the enclave has been started.
uint32_t started_call(const std::function<Status(State&)>& work);

}  // namespace egw::esp
