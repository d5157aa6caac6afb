// The things that a rule can look at. Snort and Suricata call them buffers.
#pragma once

#include <optional>

#include "wire/bytes.hh"

namespace egw::function {

// Signed rule sets have these numbers.
enum class Area : uint8_t {
    raw,  // the payload, or the stream
    method,
    uri,
    raw_uri,
    header,
    raw_header,
    cookie,
    status_code,
    status_message,
    client_body,
    file_data,
    form,             // the client's body, as Snort 3 has it: decoded like a query
    suricata_uri,     // Suricata normalises these three less than Snort does
    suricata_header,  //
    suricata_cookie,  //
    header_names,
    start_line,
    version,
    head,
    host,
    raw_host,
    user_agent,
    dns_query,
    server_name,  // of TLS
    transformed,  // what the rule's last transform has made
    count
};
constexpr size_t area_count = static_cast<size_t>(Area::count);

constexpr bool is_body(Area area) {
    return area == Area::client_body || area == Area::file_data || area == Area::form;
}

// What is known of an area. As a rule that is all of it, and `rest` has it. Of a long body it is the start and the
// newest part, with a gap between them.
struct AreaText {
    int64_t size() const { return origin + static_cast<int64_t>(rest.size()); }

    Bytes rest;
    int64_t origin = 0;  // where `rest` begins
    Bytes start{};       // only with a gap
    bool open = false;   // more may come
};

class Areas {
public:
    // An area that is absent fails every test, even one that is negated.
    virtual std::optional<AreaText> text_of(Area area) = 0;

protected:
    ~Areas() = default;
};

// A payload or a stream, and perhaps one name that was found in it.
class RawAreas final : public Areas {
public:
    explicit RawAreas(Bytes raw, Area named = Area::raw, Bytes name = {}) : raw_(raw), named_(named), name_(name) {}

    std::optional<AreaText> text_of(Area area) override {
        if (area != Area::raw && area != named_) return std::nullopt;
        return AreaText{area == Area::raw ? raw_ : name_};
    }

private:
    Bytes raw_;
    Area named_;
    Bytes name_;
};

}  // namespace egw::function
