#include "language/lexer.hh"

#include <algorithm>
#include <utility>

#include "language/syntax.hh"
#include "runtime/text.hh"

namespace miniclick {
namespace {

// Longer symbols come before their prefixes.
constexpr std::string_view symbols[] = {"->", "=>", "::", "||", "...", ";", ",", "[", "]", "{", "}", "|", "-", ")"};

bool is_name_character(char c) {
    return is_word_character(c) || c == '@';
}

bool is_number(std::string_view text) {
    return std::ranges::all_of(text, is_digit);
}

bool has_numeric_component(std::string_view name) {
    for (size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/')) {
        if (is_number(name.substr(0, slash))) return true;
        name.remove_prefix(slash + 1);
    }
    return is_number(name);
}

}  // namespace

std::string Token::description() const {
    // After a stray parenthesis, what was meant as an argument is read as tokens. No key is this short.
    constexpr size_t longest_quoted = 24;
    if (kind == Kind::end) return "the end of the file";
    if (kind == Kind::configuration) return "'('";
    if (text.size() > longest_quoted) return "a word of " + std::to_string(text.size()) + " characters";
    return (kind == Kind::variable ? "'$" : "'") + std::string(text) + "'";
}

Lexer::Lexer(std::string_view text) : rest_(text) {
    if (text.starts_with("\xef\xbb\xbf")) {
        throw LanguageError(1, "the file starts with a UTF-8 byte-order mark, which Click does not allow");
    }
    if (text.starts_with("!<arch>")) throw LanguageError(1, "an archive needs FastClick");
    next_ = scan();
}

Token Lexer::take() {
    return std::exchange(next_, scan());
}

bool Lexer::accept(std::string_view symbol) {
    if (!next_.is(symbol)) return false;
    take();
    return true;
}

std::string_view Lexer::advance(size_t length) {
    for (size_t i = 0; i < length; ++i) {
        if (rest_[i] == '\n' || (rest_[i] == '\r' && !rest_.substr(i).starts_with("\r\n"))) ++line_;
    }
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
}

size_t Lexer::identifier_length() const {
    const auto name_character_at = [&](size_t at) { return at < rest_.size() && is_name_character(rest_[at]); };
    size_t end = 0;
    while (name_character_at(end))
        end += rest_.substr(end + 1).starts_with('/') && name_character_at(end + 2) ? 2 : 1;
    return end;
}

// With both parentheses.
size_t Lexer::configuration_length() const {
    size_t depth = 0;
    for (size_t at = 0; at < rest_.size();) {
        const std::string_view here = rest_.substr(at);
        if (here[0] == '(') ++depth;
        if (here[0] == ')' && --depth == 0) return at + 1;
        at += std::max<size_t>({1, comment_length(here), quotation_length(here)});
    }
    throw LanguageError(line_, "expected ')' to match this '('");
}

Token Lexer::scan() {
    using enum Token::Kind;
    while (!rest_.empty() && (is_space(rest_[0]) || comment_length(rest_) != 0)) {
        advance(std::max<size_t>(1, comment_length(rest_)));
    }
    const int line = line_;
    if (rest_.empty()) return {end, {}, line};

    if (rest_[0] == '(') {
        const std::string_view text = advance(configuration_length());
        return {configuration, text.substr(1, text.size() - 2), line};
    }
    if (const size_t length = identifier_length()) {
        const std::string_view text = advance(length);
        if (is_number(text)) return {number, text, line};
        if (has_numeric_component(text)) throw LanguageError(line, "no part of a name may be only digits");
        return {identifier, text, line};
    }
    if (rest_[0] == '$' && rest_.size() > 1 && is_word_character(rest_[1])) {
        advance(1);
        return {variable, advance(std::ranges::find_if_not(rest_, is_word_character) - rest_.begin()), line};
    }
    for (const std::string_view known : symbols) {
        if (rest_.starts_with(known)) return {symbol, advance(known.size()), line};
    }
    if (rest_[0] == '#')
        throw LanguageError(line, "a comment starts with //, and a #line directive needs FastClick");
    const bool printable = rest_[0] > ' ' && rest_[0] <= '~';
    throw LanguageError(line, "syntax error near " + (printable ? "'" + std::string(1, rest_[0]) + "'"
                                                                : "byte " + std::to_string(rest_[0] & 0xff)));
}

}  // namespace miniclick
