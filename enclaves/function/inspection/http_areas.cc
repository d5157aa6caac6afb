#include "function/inspection/http_areas.hh"

namespace egw::function {
namespace {

bool is_named(const HttpField& field, Text name) {
    return field.name.size() == name.size() && begins_like(field.name, name);
}

}  // namespace

std::optional<AreaText> HttpAreas::text_of(Area area) {
    if (area == Area::raw || is_body(area)) {
        asked_past_head = true;
        if (area == Area::raw) return raw ? std::optional(AreaText{*raw}) : std::nullopt;
        if (area != Area::file_data && message_.response) return std::nullopt;
        return area == Area::form ? form() : body();
    }
    static_assert(area_count <= 32);
    const auto index = static_cast<size_t>(area);
    if ((known_ >> index & 1) == 0) {
        budget_ -= message_.head.size();
        parts_[index] = part_of_head(area);
        known_ |= 1U << index;
    }
    const std::optional<Text>& part = parts_[index];
    return part ? std::optional(AreaText{text_bytes(*part)}) : std::nullopt;
}

std::optional<AreaText> HttpAreas::body() const {
    const Window& window = message_.body;
    const Bytes bytes = window.bytes;
    if (bytes.empty()) return std::nullopt;
    const Bytes newest = bytes.last(std::min(bytes.size(), shown_));
    const auto origin = static_cast<int64_t>(window.end() - newest.size());
    if (origin <= static_cast<int64_t>(limits::body_start)) return AreaText{bytes, 0, {}, !message_.ended};
    const Bytes start = window.forgotten != 0 ? Bytes(message_.body_start) : bytes.first(limits::body_start);
    return AreaText{newest, origin, start, !message_.ended};
}

std::optional<AreaText> HttpAreas::form() {
    const std::optional<AreaText> text = body();
    if (!text) return std::nullopt;
    if (!form_) {
        budget_ -= 4 * (text->start.size() + text->rest.size());
        form_ = {normal_query(as_text(text->start)), normal_query(as_text(text->rest))};
    }
    return AreaText{text_bytes((*form_)[1]), text->origin, text_bytes((*form_)[0]), text->open};
}

std::optional<Text> HttpAreas::part_of_head(Area area) {
    const Text head = message_.head;
    switch (area) {
        case Area::method:
        case Area::raw_uri:
        case Area::uri:
        case Area::suricata_uri: {
            if (!request_.seen) return std::nullopt;
            const auto [method, uri, version] = request_.start_line();
            if (area == Area::method || area == Area::raw_uri) return area == Area::method ? method : uri;
            return keep(area == Area::uri ? normal_uri(uri) : suricata_uri(uri));
        }
        case Area::status_code:
        case Area::status_message:
            if (!message_.response) return std::nullopt;
            return message_.start_line()[area == Area::status_code ? 1 : 2];
        case Area::version:
            return message_.start_line()[message_.response ? 0 : 2];
        case Area::start_line:
            return trimmed(head.substr(0, head.find('\n')));
        case Area::head:
            return head;
        case Area::raw_header:
            return message_.headers();
        case Area::header:
        case Area::cookie: {
            std::string cookies;
            std::string headers = normal_headers(message_.headers(), cookies);
            if (area == Area::cookie && cookies.empty()) return std::nullopt;
            return keep(std::move(area == Area::cookie ? cookies : headers));
        }
        default:
            return part_of_fields(area);
    }
}

std::optional<Text> HttpAreas::part_of_fields(Area area) {
    const Text cookie = message_.response ? "set-cookie" : "cookie";
    if (area == Area::suricata_cookie) return field(cookie);
    if (area == Area::user_agent) return field("user-agent");
    if (area == Area::host || area == Area::raw_host) {  // RFC 9112 3.2.2
        if (message_.response) return std::nullopt;
        auto [method, uri, version] = message_.start_line();
        const Text authority = method == "CONNECT" ? uri : take_authority(uri);
        const std::optional<Text> host = !authority.empty() ? authority : field("host");
        return host && area == Area::host ? keep(normal_host(*host)) : host;
    }
    if (area != Area::suricata_header && area != Area::header_names) return std::nullopt;
    std::string text = area == Area::header_names ? "\r\n" : "";
    for (const HttpField& one : fields()) {
        if (area == Area::header_names) {
            text.append(one.name).append("\r\n");
        } else if (!is_named(one, cookie)) {
            text.append(one.name).append(": ").append(one.value).append("\r\n");
        }
    }
    return keep(area == Area::header_names ? text + "\r\n" : std::move(text));
}

std::optional<Text> HttpAreas::field(Text name) {
    const std::vector<HttpField>& all = fields();
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const HttpField& one) { return is_named(one, name); });
    return found != all.end() ? std::optional<Text>(found->value) : std::nullopt;
}

const std::vector<HttpField>& HttpAreas::fields() {
    if (!fields_) fields_ = joined_fields(message_.headers());
    return *fields_;
}

}  // namespace egw::function
