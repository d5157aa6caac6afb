#include "runtime/text.hh"

#include <algorithm>
#include <charconv>
#include <click/confparse.hh>
#include <cstdio>

namespace miniclick {
namespace {

constexpr size_t npos = std::string_view::npos;

// The length of the \<hex> string that `text` starts with, or 0. It may hold comments.
size_t hex_string_length(std::string_view text) {
    if (!text.starts_with("\\<")) return 0;
    size_t at = 2;
    while (at < text.size() && text[at] != '>') at += std::max<size_t>(1, comment_length(text.substr(at)));
    return std::min(at + 1, text.size());
}

// How much of `text` stays together whatever it holds: a quotation, a \<hex> string or one character.
size_t unit_length(std::string_view text) {
    return std::max<size_t>({1, quotation_length(text), hex_string_length(text)});
}

void append_hex_string(std::string_view text, std::string& result) {
    int high = -1;
    for (size_t at = 2; at < text.size(); at += std::max<size_t>(1, comment_length(text.substr(at)))) {
        const int digit = hex_digit_value(text[at]);
        if (digit < 0) continue;
        if (high >= 0) result += static_cast<char>(high << 4 | digit);
        high = high >= 0 ? -1 : digit;
    }
}

// Appends what the backslash sequence at the start of `text` stands for, and returns its length.
size_t append_escape(std::string_view text, std::string& result) {
    if (const size_t length = hex_string_length(text)) {
        append_hex_string(text.substr(0, length), result);
        return length;
    }
    if (text.starts_with("\\\r\n")) return 3;
    if (text[1] == '\n' || text[1] == '\r') return 2;

    const bool hex = text[1] == 'x';
    if (hex || (text[1] >= '0' && text[1] <= '7')) {
        const int base = hex ? 16 : 8;
        unsigned value = 0;
        size_t at = hex ? 2 : 1;
        for (; at < text.size() && (hex || at < 4); ++at) {
            const int digit = hex_digit_value(text[at]);
            if (digit < 0 || digit >= base) break;
            value = value * base + digit;
        }
        result += static_cast<char>(value);
        return at;
    }
    const size_t control = std::string_view("abtnvfr").find(text[1]);
    result += control == npos ? text[1] : static_cast<char>('\a' + control);
    return 2;
}

}  // namespace

int hex_digit_value(char c) {
    if (is_digit(c)) return c - '0';
    if (c >= 'a' && c <= 'f') return c - 'a' + 10;
    return c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

std::optional<size_t> parse_decimal(std::string_view text, size_t most) {
    size_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end() || value > most) return std::nullopt;
    return value;
}

std::string_view trim(std::string_view text) {
    while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    return text;
}

size_t comment_length(std::string_view text) {
    if (text.starts_with("//")) return std::min(text.find_first_of("\r\n"), text.size());
    if (!text.starts_with("/*")) return 0;
    const size_t end = text.find("*/", 2);
    return end == npos ? text.size() : end + 2;
}

size_t quotation_length(std::string_view text) {
    if (!text.starts_with('"') && !text.starts_with('\'')) return 0;
    size_t at = 1;
    while (at < text.size() && text[at] != text[0]) at += text[0] == '"' && text[at] == '\\' ? 2 : 1;
    return std::min(at + 1, text.size());
}

std::vector<std::string_view> split_words(std::string_view text) {
    std::vector<std::string_view> words;
    for (text = trim(text); !text.empty();) {
        size_t end = 0;
        while (end < text.size() && !is_space(text[end])) end += unit_length(text.substr(end));
        words.push_back(text.substr(0, end));
        text = trim(text.substr(end));
    }
    return words;
}

KeywordArgument split_keyword(std::string_view argument) {
    size_t end = 0;
    while (end < argument.size() && is_word_character(argument[end])) ++end;
    if (end == 0 || is_digit(argument[0]) || end == argument.size() || !is_space(argument[end])) {
        return {{}, argument};
    }
    return {argument.substr(0, end), trim(argument.substr(end))};
}

std::string format_text(const char* format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    std::string text(std::max(0, vsnprintf(nullptr, 0, format, again)), '\0');
    va_end(again);
    vsnprintf(text.data(), text.size() + 1, format, arguments);
    return text;
}

}  // namespace miniclick

void cp_argvec(std::string_view text, Vector<String>& arguments) {
    using namespace miniclick;
    std::string argument;
    while (!text.empty()) {
        size_t length = comment_length(text);
        if (length != 0) {
            argument += ' ';
        } else if (length = unit_length(text); text[0] == ',') {
            arguments.emplace_back(std::string(trim(argument)));
            argument.clear();
        } else {
            argument += text.substr(0, length);
        }
        text.remove_prefix(length);
    }
    if (!trim(argument).empty()) arguments.emplace_back(std::string(trim(argument)));
}

String cp_unquote(std::string_view text) {
    using namespace miniclick;
    String result;
    char quote = 0;
    for (text = trim(text); !text.empty();) {
        size_t length = quote == 0 ? comment_length(text) : 0;
        if (length != 0) {
            result += ' ';
        } else if (text[0] == '\\' && text.size() > 1 && (quote == '"' || (quote == 0 && text[1] == '<'))) {
            length = append_escape(text, result);
        } else if (quote == 0 ? text[0] == '"' || text[0] == '\'' : text[0] == quote) {
            quote = quote == 0 ? text[0] : '\0';
        } else {
            result += text[0];
        }
        text.remove_prefix(std::max<size_t>(length, 1));
    }
    return result;
}
