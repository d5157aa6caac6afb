// The lexical rules of configuration strings, which the language and the elements' arguments share.
#pragma once

#include <cstdarg>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace miniclick {

inline bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

inline bool is_word_character(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

// Negative for any other character.
int hex_digit_value(char c);

// Digits alone, with a value of at most `most`.
std::optional<size_t> parse_decimal(std::string_view text, size_t most);

std::string_view trim(std::string_view text);

// The length of the comment that `text` starts with, or 0. One that is not closed runs to the end.
size_t comment_length(std::string_view text);

// The same for a string in single or double quotes.
size_t quotation_length(std::string_view text);

// Splits at spaces that are not in quotes or in a \<hex> string.
std::vector<std::string_view> split_words(std::string_view text);

struct KeywordArgument {
    std::string_view keyword;  // empty if the argument has none
    std::string_view value;
};

KeywordArgument split_keyword(std::string_view argument);

std::string format_text(const char* format, va_list arguments);

}  // namespace miniclick
