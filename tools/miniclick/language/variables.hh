// The values of $variables in one scope, and their substitution into configuration strings.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "limits.hh"

namespace miniclick {

using Variables = std::map<std::string, std::string, std::less<>>;

// How much more text a graph may expand to. A few lines can stand for an exponential amount.
class TextBudget {
public:
    // Throws LanguageError when it runs out.
    void spend(size_t size, int line);

private:
    size_t left_ = limits::expanded_text;
};

struct Body;

struct Scope {
    const Body* body;
    const Scope* enclosing;
    Variables variables;

    // Fills in $NAME, ${NAME} and ${NAME-default}, except in comments and single quotes, and then any such
    // references in their values. A variable that is not defined stays as it is. Throws LanguageError.
    std::string substitute(std::string_view text, int line, TextBudget& budget, size_t depth = 0) const;

private:
    const std::string* find(std::string_view name) const;
};

}  // namespace miniclick
