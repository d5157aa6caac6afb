#include "language/variables.hh"

#include <algorithm>

#include "language/syntax.hh"
#include "runtime/text.hh"

namespace miniclick {
namespace {

// The length of the reference to a variable that `text` starts with, or 0.
size_t reference_length(std::string_view text) {
    if (!text.starts_with('$')) return 0;
    if (!text.starts_with("${")) {
        const size_t end = std::find_if_not(text.begin() + 1, text.end(), is_word_character) - text.begin();
        return end > 1 ? end : 0;
    }
    const size_t brace = text.find('}');
    return brace == std::string_view::npos ? text.size() : brace + 1;
}

// Inside double quotes a value stands for itself, quotes and backslashes and all.
void append_value(std::string_view value, bool quoted, std::string& result) {
    for (const char c : value) {
        if (quoted && (c == '"' || c == '\\' || c == '$')) result += '\\';
        result += c;
    }
}

}  // namespace

void TextBudget::spend(size_t size, int line) {
    if (size > left_) {
        throw LanguageError(line, "the graph expands to more than " +
                                      std::to_string(limits::expanded_text / limits::mebibyte) +
                                      " MiB, which needs FastClick");
    }
    left_ -= size;
}

const std::string* Scope::find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->enclosing) {
        if (const auto found = scope->variables.find(name); found != scope->variables.end()) return &found->second;
    }
    return nullptr;
}

std::string Scope::substitute(std::string_view text, int line, TextBudget& budget, size_t depth) const {
    budget.spend(text.size(), line);
    if (text.find('$') == std::string_view::npos) return std::string(text);
    if (depth == limits::variable_nesting) {
        throw LanguageError(
            line, "a variable refers to itself, or through more than " + std::to_string(depth) + " others");
    }
    std::string result;
    bool quoted = false;
    for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
        length = reference_length(text);
        if (length == 0) {
            if (text[0] == '"') quoted = !quoted;
            if (quoted && text[0] == '\\') length = std::min<size_t>(2, text.size());
            if (!quoted) length = text[0] == '\'' ? quotation_length(text) : comment_length(text);
            length = std::max<size_t>(length, 1);
            result += text.substr(0, length);
            continue;
        }
        const std::string_view reference = text.substr(0, length);
        const std::string_view inside =
            reference.ends_with('}') ? reference.substr(2, length - 3) : reference.substr(1);
        const size_t dash = reference.ends_with('}') ? inside.find('-') : std::string_view::npos;
        if (const std::string* value = find(inside.substr(0, dash))) {
            append_value(substitute(*value, line, budget, depth + 1), quoted, result);
        } else if (dash != std::string_view::npos) {
            append_value(substitute(inside.substr(dash + 1), line, budget, depth + 1), quoted, result);
        } else {
            result += reference;
        }
    }
    return result;
}

}  // namespace miniclick
