#include "function/inspection/detectors.hh"

namespace egw::function {
namespace {

constexpr size_t shortest_session_cookie = 8;

// The last two labels; or three, as in example.co.uk.
size_t domain_at(Text name) {
    const auto label_before = [&](size_t end) { return end < 2 ? 0 : name.rfind('.', end - 2) + 1; };
    const size_t last = name.rfind('.') + 1;
    const size_t second_last = label_before(last);
    const Text middle = name.substr(second_last, last - second_last);
    constexpr Text registries[] = {"ac.", "co.", "com.", "edu.", "gov.", "net.", "org."};
    const bool registry = name.size() - last == 2 &&
                          std::find(std::begin(registries), std::end(registries), middle) != std::end(registries);
    return registry ? label_before(second_last) : second_last;
}

}  // namespace

// The cookie's value is a credential, so it is neither kept nor reported.
std::optional<Json> CookieHijacking::see(const Rules& rules, const Address& client, Text site, Text agent,
                                         Text cookies) {
    const Owner user{client, hash_bytes(text_bytes(agent), 0)};
    std::optional<Json> finding;
    while (rules.response != Response::off && !cookies.empty()) {
        const Text cookie = trimmed(take_until(cookies, ';'));
        Text value = cookie;
        const Text name = take_until(value, '=');
        const std::string small = lowered(name);
        const auto named = [&](const std::string& part) { return small.find(part) != Text::npos; };
        if (value.size() < shortest_session_cookie || std::none_of(rules.names.begin(), rules.names.end(), named))
            continue;

        auto& entry = owners_.find_or_put({hash_bytes(text_bytes(site), 0), hash_bytes(text_bytes(cookie), 0)},
                                          context_.now + 1);
        Owner& owner = entry.value;
        if (owner.address.version == 0) owner = user;
        entry.expires = context_.now + rules.memory;
        const unsigned difference = (owner.address != user.address ? 1 : 0) | (owner.agent != user.agent ? 2 : 0);
        if ((rules.differences >> difference & 1) != 0)
            finding = Json()
                          .text("site", site)
                          .text("cookie", name)
                          .text("owner", to_text(owner.address))
                          .text("user_agent", agent);
    }
    return finding;
}

std::optional<Json> DnsTunnelling::see(const Rules& rules, const Address& client, Text name, bool& first) {
    const size_t carried = domain_at(name);
    const auto spares = [&](const std::string& domain) { return ends_like(name, domain); };
    if (rules.response == Response::off || carried == 0 ||
        std::any_of(rules.spared.begin(), rules.spared.end(), spares))
        return std::nullopt;
    const Text domain = name.substr(carried);
    const auto key = [&](Text text, uint64_t kind) {
        return std::array{client.high, client.low, hash_bytes(text_bytes(text), client.version << 1 | kind)};
    };
    const Time until = context_.now + rules.period;
    const bool fresh = sent_.find(key(name, 0)) == nullptr;
    if (fresh) sent_.put(key(name, 0), until);
    auto& total = sent_.find_or_put(key(lowered(domain), 1), until);
    first = total.value <= rules.bytes;
    total.value += fresh ? carried - 1 : 0;
    if (total.value <= rules.bytes) return std::nullopt;
    if (first) total.expires = until;
    return Json().text("domain", domain).number("bytes", total.value).text("query", name);
}

// The last step is found each time that it is taken.
std::optional<Json> TrojanSequence::see(const Rules& rules, const Address& host, uint8_t event) {
    if (rules.response == Response::off || rules.steps.empty()) return std::nullopt;
    auto* entry = hosts_.find(host);
    if (entry == nullptr && (rules.steps.front() & event) == 0) return std::nullopt;
    if (entry == nullptr) entry = &hosts_.put(host, context_.now + rules.period);
    const size_t step = std::min<size_t>(entry->value, rules.steps.size() - 1);
    if (step == 1 && (rules.steps.front() & event) != 0) entry->expires = context_.now + rules.period;
    if ((rules.steps[step] & event) == 0) return std::nullopt;
    entry->value = step + 1;
    if (entry->value < rules.steps.size()) return std::nullopt;
    return Json().text("host", to_text(host));
}

}  // namespace egw::function
