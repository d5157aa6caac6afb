#include "language/variables.hh"

#include <algorithm>

#include "limits.hh"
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
    size_t depth = 0;
    for (size_t at = 1; at < text.size(); ++at) {
        if (text[at] == '{') ++depth;
        if (text[at] == '}' && --depth == 0) return at + 1;
    }
    return text.size();
}

// Inside double quotes a value stands for itself, quotes and backslashes and all.
void append_value(std::string_view value, bool quoted, std::string& result) {
    for (const char c : value) {
        if (quoted && (c == '"' || c == '\\' || c == '$')) result += '\\';
        result += c;
    }
}

}  // namespace

const std::string* Scope::find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->enclosing) {
        if (const auto found = scope->variables.find(name); found != scope->variables.end()) return &found->second;
    }
    return nullptr;
}

std::string Scope::substitute(std::string_view text, size_t budget, size_t nesting) const {
    if (text.find('$') == std::string_view::npos || nesting == limits::nesting) return std::string(text);
    std::string result;
    bool quoted = false;
    for (size_t length = 0; !text.empty() && result.size() <= budget; text.remove_prefix(length)) {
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
            append_value(*value, quoted, result);
        } else if (dash != std::string_view::npos) {
            append_value(substitute(inside.substr(dash + 1), budget - result.size(), nesting + 1), quoted, result);
        } else {
            result += reference;
        }
    }
    return result;
}

}  // namespace miniclick
