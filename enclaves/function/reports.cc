#include "function/reports.hh"

namespace egw::function {
namespace {

// What the tenant is told, in the encoding of wire/record.hh. Zeros follow it.
struct ReportContent {
    uint32_t instance = 0;
    uint64_t random_id = 0;       // another number means that the alerts are numbered anew
    uint64_t policy_version = 0;  // of a stage
    bool ready = false;           // it has the rules that its policy wants
    uint64_t first_alert = 0;
    uint64_t alert_total = 0;
    std::vector<std::string> alerts;
    std::string counters;

    auto fields() {
        return std::tie(instance, random_id, policy_version, ready, first_alert, alert_total, alerts, counters);
    }
};

std::string status_of(const Instance& instance) {
    constexpr const char* posts[] = {"open", "alone", "stage"};
    const InstanceState& state = instance.state;
    return Json()
        .text("title", state.title)
        .text("post", posts[static_cast<size_t>(state.mode)])
        .number("version", state.version)
        .number("least_version", state.least_version)
        .flag("ready", instance.ready())
        .flag("linked", !instance.hops.empty())
        .finish();
}

std::string counters_of(Instance& instance) {
    const auto& counts = instance.state.counts;
    Json drops;
    for (size_t i = 1; i < reason_count; ++i) {
        if (counts[i] != 0) drops.number(reason_names[i], counts[i]);
    }
    Json counters;
    counters.number("version", instance.state.version).number("passed", counts[0]).object("dropped", drops);
    instance.function->describe(counters.number("alerts", instance.context.alerts.total()));
    return counters.finish();
}

ReportRequest decrypt_request(Bytes secret, const Query& query) {
    const SecretBytes key =
        crypto::hmac("SHA256", secret, join(text_bytes(std::string_view("query")), query.nonce));
    const std::optional<SecretBytes> plain =
        crypto::aead_decrypt("AES-256-GCM", key, std::array<uint8_t, 12>{}, {}, query.request);
    if (!plain) throw Refused{Status::not_the_tenants_query};
    return decode<ReportRequest>(*plain);
}

Buffer report(Instance& instance, const Query& query) {
    const InstanceState& state = instance.state;
    require(state.mode != Mode::open, Status::no_secret);
    const ReportRequest request = decrypt_request(state.secret, query);
    const Alerts& alerts = instance.context.alerts;
    ReportContent findings{state.instance,
                           state.random_id,
                           state.least_version,
                           instance.ready(),
                           request.next_alert,
                           alerts.total(),
                           {},
                           request.with_counters ? counters_of(instance) : "{}"};
    const size_t used = encode<SecretBytes>(findings).size();
    require(used <= request.size && request.size <= limits::report_size, Status::bad_argument);
    findings.alerts = alerts.read(findings.first_alert, request.size - used);
    auto plain = encode<SecretBytes>(findings);
    plain.resize(request.size);

    const Buffer salt = crypto::random(sizeof(Digest));
    const SecretBytes key =
        crypto::hmac("SHA256", state.secret, join(text_bytes(std::string_view("report")), salt));
    return join(salt, crypto::aead_encrypt("AES-256-GCM", key, std::array<uint8_t, 12>{}, query.nonce, plain));
}

}  // namespace

Buffer answer(Instance& instance, const Query& query) {
    if (query.type == QueryType::status) return copy_of(text_bytes(status_of(instance)));
    if (query.type == QueryType::report) return report(instance, query);
    require(instance.state.mode == Mode::open, Status::tenants_only);
    if (query.type == QueryType::counters) return copy_of(text_bytes(counters_of(instance)));
    if (query.type == QueryType::alerts) {
        uint64_t first = query.next_alert;
        const std::vector<std::string> lines = instance.context.alerts.read(first, limits::reported_bytes);
        return encode(first, lines);
    }
    require(query.type == QueryType::flush, Status::bad_argument);
    ++instance.changes;
    for (Migratable* table : instance.context.tables) table->flush();
    return {};
}

}  // namespace egw::function
