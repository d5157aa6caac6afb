#include "function/inspection/transform.hh"

#include <openssl/evp.h>

#include "function/inspection/http_normalise.hh"

namespace egw::function {
namespace {

bool is_space(char letter) {
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

std::string without_spaces(Text text) {
    std::string result(text);
    result.erase(std::remove_if(result.begin(), result.end(), is_space), result.end());
    return result;
}

// As far as the text is Base64 (RFC 4648 4), with or without its padding.
std::string from_base64(Text text) {
    constexpr Text alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/ \t\r\n";
    std::string digits = without_spaces(text.substr(0, text.find_first_not_of(alphabet)));
    const size_t size = digits.size() * 3 / 4;
    digits.append(-digits.size() % 4, 'A');
    Buffer decoded(digits.size() + 1);
    EVP_DecodeBlock(decoded.data(), text_bytes(digits).data(), static_cast<int>(digits.size()));
    return std::string(as_text(Bytes(decoded).first(size)));
}

}  // namespace

std::string transformed(Transform transform, Text text) {
    if (transform == Transform::base64_decode) return from_base64(text);
    if (transform == Transform::to_lowercase) return lowered(text);
    if (transform == Transform::strip_whitespace) return without_spaces(text);
    if (transform == Transform::url_decode) return without_percent_signs(with_spaces_for_plus_signs(text));
    std::string result(text);
    if (transform == Transform::dot_prefix) result.insert(0, 1, '.');
    if (transform == Transform::compress_whitespace) {
        const auto both = [](char one, char next) { return is_space(one) && is_space(next); };
        result.erase(std::unique(result.begin(), result.end(), both), result.end());
    }
    if (transform == Transform::header_lowercase) {
        bool in_name = true;
        for (char& letter : result) {
            in_name = letter == '\n' || (in_name && letter != ':');
            if (in_name) letter = static_cast<char>(lower(letter));
        }
    }
    return result;
}

}  // namespace egw::function
