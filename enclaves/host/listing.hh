// The handlers that list an enclave's SAs. A handler runs on a thread that forwards, so a long list is read a page
// at a time. EnclaveESP's manual has the format.
#pragma once

#include "host/esp_enclave.hh"
#include "host/json_writer.hh"

namespace egw::host {

// A page begins at a position, which is a key and no count. So what comes or goes between pages moves nothing else.
struct Listing {
    virtual ~Listing() = default;

    std::string whole();
    std::string page(std::string_view position);  // throws std::invalid_argument if it is none

protected:
    // Writes one JSON value, with the entries from `first` on. Returns the position of the next entry, if any.
    virtual std::optional<Buffer> write(JsonWriter& json, Bytes first, bool all) = 0;
};

class SaListing : public Listing {
public:
    enum class Kind : uint8_t { sas, children };

    SaListing(EspEnclave& enclave, Kind kind) : enclave_(enclave), kind_(kind) {}

private:
    std::optional<Buffer> write(JsonWriter& json, Bytes first, bool all) override;

    EspEnclave& enclave_;
    Kind kind_;
};

// Has its reader ask for the same page again.
std::string postponed_page(std::string_view position);

}  // namespace egw::host
