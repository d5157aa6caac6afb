#include "function/inspection/http_normalise.hh"

#include "function/limits.hh"

namespace egw::function {
namespace {

int hex_digit(char letter) {
    const uint8_t small = lower(letter);
    return small >= '0' && small <= '9' ? small - '0' : small >= 'a' && small <= 'f' ? small - 'a' + 10 : -1;
}

// And ASCII that is spelled in two bytes of UTF-8, as some servers take it.
std::string decoded_twice(Text text) {
    std::string result = without_percent_signs(without_percent_signs(text));
    size_t size = 0;
    for (size_t i = 0; i < result.size(); ++i) {
        const bool overlong = (result[i] & 0xfe) == 0xc0 && (result[i + 1] & 0xc0) == 0x80;
        result[size++] = overlong ? static_cast<char>((result[i] & 1) << 6 | (result[i + 1] & 0x3f)) : result[i];
        i += overlong;
    }
    return result.erase(size);
}

// RFC 3986 5.2.4, but what would climb above the root stays to be seen.
std::string simplified(std::string decoded) {
    std::replace(decoded.begin(), decoded.end(), '\\', '/');
    Text rest = decoded;
    const size_t scheme = rest.substr(0, rest.find('/') + 2).find("://");
    const size_t root = std::min(rest.find('/', scheme != Text::npos ? scheme + 3 : 0), rest.size());
    std::string path(rest.substr(0, root));
    rest.remove_prefix(root);
    for (size_t depth = 0; !rest.empty();) {
        const Text segment = rest.substr(0, rest.find('/', 1));
        rest.remove_prefix(segment.size());
        if (segment == "/.." && depth != 0) {
            path.erase(path.rfind('/'));
            --depth;
        } else if (segment != "/" && segment != "/.") {
            path += segment;
            depth += segment != "/..";
            continue;
        }
        if (rest.empty()) path += '/';
    }
    return path;
}

}  // namespace

std::string without_percent_signs(Text text) {
    if (text.find('%') == Text::npos) return std::string(text);
    std::string result;
    result.reserve(text.size());
    for (size_t i = 0; i < text.size(); ++i) {
        const size_t digits = text[i] != '%' ? 0 : begins_like(text.substr(i), "%u00") ? i + 4 : i + 1;
        if (digits != 0 && digits + 1 < text.size() && hex_digit(text[digits]) >= 0 &&
            hex_digit(text[digits + 1]) >= 0) {
            result += static_cast<char>(hex_digit(text[digits]) << 4 | hex_digit(text[digits + 1]));
            i = digits + 1;
        } else {
            result += text[i];
        }
    }
    return result;
}

std::optional<Text> find_field(Text headers, Text name) {
    while (!headers.empty()) {
        Text line = take_until(headers, '\n');
        const Text its_name = trimmed(take_until(line, ':'));
        if (its_name.size() != name.size() || !begins_like(its_name, name)) continue;
        for (const char* start = line.data(); begins_like(headers, " ") || begins_like(headers, "\t");) {
            const Text more = take_until(headers, '\n');
            line = Text(start, more.data() + more.size() - start);
        }
        return trimmed(line);
    }
    return std::nullopt;
}

std::string with_spaces_for_plus_signs(Text text) {
    std::string spaced(text);
    std::replace(spaced.begin(), spaced.end(), '+', ' ');
    return spaced;
}

std::string normal_query(Text query) {
    return decoded_twice(with_spaces_for_plus_signs(query));
}

std::string normal_uri(Text uri) {
    const size_t query_at = std::min(uri.find('?'), uri.size());
    return simplified(decoded_twice(uri.substr(0, query_at))) + normal_query(uri.substr(query_at));
}

Text take_authority(Text& uri) {
    const size_t scheme = uri.substr(0, uri.find('/') + 2).find("://");
    if (scheme == Text::npos) return {};
    uri.remove_prefix(scheme + 3);
    const Text authority = uri.substr(0, uri.find_first_of("/?#"));
    uri.remove_prefix(authority.size());
    return authority.substr(authority.rfind('@') + 1);
}

std::string suricata_uri(Text uri) {
    take_authority(uri);
    const size_t query_at = std::min(uri.find_first_of("?#"), uri.size());
    return simplified(without_percent_signs(uri.substr(0, query_at))) + without_percent_signs(uri.substr(query_at));
}

std::string normal_host(Text host) {
    host = host.substr(0, begins_like(host, "[") ? std::min(host.find(']'), host.size()) + 1 : host.find(':'));
    return lowered(trimmed(host.substr(0, host.find_last_not_of('.') + 1)));
}

std::vector<HttpField> joined_fields(Text headers) {
    std::vector<HttpField> fields;
    for (size_t newest = 0; !headers.empty();) {
        Text line = take_until(headers, '\n');
        if (trimmed(line).empty()) break;
        if ((line[0] == ' ' || line[0] == '\t') && !fields.empty()) {
            fields[newest].value.append(" ").append(trimmed(line));
            continue;
        }
        const Text name = line.find(':') == Text::npos ? Text() : trimmed(take_until(line, ':'));
        const auto same_name = [&](const HttpField& one) {
            return std::equal(name.begin(), name.end(), one.name.begin(), one.name.end(),
                              [](uint8_t mine, uint8_t its) { return lower(mine) == lower(its); });
        };
        const auto compared = fields.begin() + std::min(fields.size(), limits::http_joined_fields);
        const auto earlier = std::find_if(fields.begin(), compared, same_name);
        newest = earlier != compared ? earlier - fields.begin() : fields.size();
        if (newest == fields.size()) {
            fields.push_back({name, std::string(trimmed(line))});
        } else {
            fields[newest].value.append(", ").append(trimmed(line));
        }
    }
    return fields;
}

std::string normal_headers(Text headers, std::string& cookies) {
    std::string result;
    result.reserve(headers.size());
    while (!headers.empty()) {
        const Text line = take_until(headers, '\n');
        if (begins_like(line, "cookie:") || begins_like(line, "set-cookie:")) {
            const size_t value_at = line.find(':') + 1;
            cookies.append(cookies.empty() ? "" : "; ")
                .append(without_percent_signs(trimmed(line.substr(value_at))));
            result.append(line.substr(0, value_at)).append(" \r\n");
        } else if (line.find('%') == Text::npos) {
            result.append(line) += '\n';
        } else {
            result.append(without_percent_signs(line)) += '\n';
        }
    }
    return result;
}

}  // namespace egw::function
