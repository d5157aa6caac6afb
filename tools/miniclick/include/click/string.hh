// Click's string and vector, in terms of the standard ones.
#pragma once

#include <string>
#include <utility>
#include <vector>

class String : public std::string {
public:
    String() = default;
    String(const char* text) : std::string(text) {}
    String(const char* text, int length) : std::string(text, length) {}
    String(std::string text) : std::string(std::move(text)) {}

    int length() const { return static_cast<int>(size()); }
};

template <typename Item>
using Vector = std::vector<Item>;
