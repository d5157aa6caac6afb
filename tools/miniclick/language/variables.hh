// The values of $variables in one scope, and their substitution into configuration strings.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace miniclick {

using Variables = std::map<std::string, std::string, std::less<>>;

struct Body;

struct Scope {
    const Body* body;
    const Scope* enclosing;
    Variables variables;

    // Fills in $NAME, ${NAME} and ${NAME-default}, except in comments and single quotes. A variable that is
    // not defined stays as it is. It stops early once the result is longer than `budget`.
    std::string substitute(std::string_view text, size_t budget, size_t nesting = 0) const;

private:
    const std::string* find(std::string_view name) const;
};

}  // namespace miniclick
