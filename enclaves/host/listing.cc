#include "host/listing.hh"

#include "features/clients/messages.hh"
#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::host {
namespace {

constexpr size_t sas_in_a_page = 96;

void write_child(JsonWriter& json, const SaReport& sa) {
    json.member("spi", sa.child);
    json.member("remote", to_text(sa.parameters.remote));
    json.member("action", name_of(sa.parameters.action));
    if (sa.extension_type == client_sa_extension) json.member("client", true);
}

SaId sa_at(Bytes position) try {
    if (position.empty()) return {};
    Reader reader(position);
    return {reader.get<uint32_t>(), reader.get<uint32_t>(), decode<Address>(reader.rest())};
} catch (const Malformed&) {
    throw std::invalid_argument("expected `start`, or the `next` of a page");
}

}  // namespace

std::string Listing::whole() {
    JsonWriter json;
    write(json, {}, true);
    return json.finish();
}

std::string Listing::page(std::string_view position) {
    JsonWriter entries;
    const std::optional<Buffer> next = write(entries, position == "start" ? Buffer() : parse_hex(position), false);
    return R"({"next":)" + (next ? '"' + to_hex(*next) + '"' : "null") + R"(,"page":)" + entries.finish() + "}";
}

std::string postponed_page(std::string_view position) {
    JsonWriter json;
    return json.item(JsonObject([&] { json.member("next", position); })).finish();
}

std::optional<Buffer> SaListing::write(JsonWriter& json, Bytes first, bool all) {
    std::vector<SaReport> reports = enclave_.report(sa_at(first), all ? limits::sas : sas_in_a_page + 1);
    if (kind_ == Kind::children)  // the inbound SAs come first
        std::erase_if(reports, [](const SaReport& sa) { return sa.parameters.direction != Direction::in; });
    std::optional<Buffer> next;
    if (!all && reports.size() > sas_in_a_page) {
        // A peer's address may change before the next page. So a page ends between two SPIs, where it can.
        const uint32_t last_spi = reports.back().parameters.spi;
        const auto run = std::find_if(reports.rbegin(), reports.rend(), [&](const SaReport& sa) {
                             return sa.parameters.spi != last_spi;
                         }).base();
        if (run != reports.begin()) reports.erase(run + 1, reports.end());
        const SaId id = reports.back().parameters.id();
        reports.pop_back();
        next = encode(id.direction, id.spi, id.spi == reports.back().parameters.spi ? id.remote : Address());
    }
    json.item(JsonList([&] {
        for (const SaReport& sa : reports) {
            if (kind_ == Kind::children && sa.child == 0) continue;
            json.new_line();
            json.item(JsonObject([&] { kind_ == Kind::children ? write_child(json, sa) : write_sa(json, sa); }));
        }
    }));
    return next;
}

}  // namespace egw::host
