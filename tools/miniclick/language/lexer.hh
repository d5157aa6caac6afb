// Cuts the text of a graph into the tokens of click(5).
#pragma once

#include <string>
#include <string_view>

namespace miniclick {

struct Token {
    enum class Kind { end, identifier, number, variable, symbol, configuration };

    Kind kind = Kind::end;
    std::string_view text;  // a variable lacks its dollar sign, and a configuration its parentheses
    int line = 1;

    bool is(std::string_view symbol) const { return kind == Kind::symbol && text == symbol; }

    // For an error message. It never quotes a configuration string, which may hold a key.
    std::string description() const;
};

// Throws LanguageError. A copy of a lexer looks ahead without moving the original.
class Lexer {
public:
    explicit Lexer(std::string_view text);

    const Token& peek() const { return next_; }
    Token take();

    // Takes the next token if it is this symbol.
    bool accept(std::string_view symbol);

private:
    Token scan();
    std::string_view advance(size_t length);
    size_t identifier_length() const;
    size_t configuration_length() const;

    std::string_view rest_;
    int line_ = 1;
    Token next_;
};

}  // namespace miniclick
