// Keeps an enclave's manual SAs in step with the graph that is live, and with its handlers.
#pragma once

#include <map>
#include <optional>

#include "host/esp_enclave.hh"

namespace egw::host {

// Every function changes all that it is asked to or nothing, and throws std::runtime_error if nothing.
class ManualKeys {
public:
    explicit ManualKeys(EspEnclave& enclave) : enclave_(enclave) {}

    // Makes these the graph's SAs: an unchanged one is left alone, and one that the last graph had and
    // this lacks is deleted. A Refusal's failed_index is an index into `declared`.
    void declare(const std::vector<ManualSa>& declared, bool dry_run);

    // For when that fails too late to refuse the graph: deletes what the last graph had and this has not.
    void withdraw_others(const std::vector<ManualSa>& declared);

    // An SA that belongs to no graph, and so outlasts them.
    void add(const ManualSa& sa);

    // The direction and peer are needed only where the SPI alone names several.
    void remove(uint32_t spi, std::optional<Direction> direction, const Address& remote);

private:
    EspEnclave& enclave_;
    std::map<SaId, ManualSa> declared_;
    std::mutex mutex_;
};

}  // namespace egw::host
