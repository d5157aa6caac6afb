// Writes JSON as it goes, in ASCII. For a long listing, a tree of nlohmann::json costs ten times as much.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <utility>

namespace egw::host {

template <typename Fill>
struct JsonObject {
    explicit JsonObject(Fill fill) : write_members(fill) {}
    Fill write_members;
};

template <typename Fill>
struct JsonList {
    explicit JsonList(Fill fill) : write_items(fill) {}
    Fill write_items;
};

class JsonWriter {
public:
    // A value is text, a number, a bool, an optional one of those, a JsonObject or a JsonList.
    template <typename Value>
    JsonWriter& member(std::string_view key, const Value& value) {
        item(key);
        text_ += ':';
        needs_comma_ = false;
        return item(value);
    }

    template <typename Value>
    JsonWriter& item(const Value& value) {
        if (std::exchange(needs_comma_, false)) text_ += ',';
        write(value);
        needs_comma_ = true;
        return *this;
    }

    // Whatever comes next in the list or object begins a line.
    void new_line() {
        if (std::exchange(needs_comma_, false)) text_ += ",\n";
    }

    std::string finish() { return std::move(text_); }

private:
    template <typename Fill>
    void write(const JsonObject<Fill>& object) {
        text_ += '{';
        object.write_members();
        text_ += '}';
    }
    template <typename Fill>
    void write(const JsonList<Fill>& list) {
        text_ += '[';
        list.write_items();
        text_ += ']';
    }
    template <typename Value>
    void write(const std::optional<Value>& value) {
        if (value) return write(*value);
        text_ += "null";
    }
    void write(std::string_view text);
    template <typename Number>
    requires std::is_arithmetic_v<Number>
    void write(Number number) {
        if constexpr (std::is_same_v<Number, bool>) {
            text_ += number ? "true" : "false";
        } else {
            char digits[32];
            text_.append(digits, std::to_chars(digits, std::end(digits), number).ptr);
        }
    }

    std::string text_;
    bool needs_comma_ = false;
};

// For a member that is null unless `present`.
template <typename Value>
std::optional<Value> only_if(bool present, Value value) {
    return present ? std::optional(std::move(value)) : std::nullopt;
}

}  // namespace egw::host
