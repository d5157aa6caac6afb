// A graph as it was written, before compound elements and variables are expanded.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/flat_graph.hh"

namespace miniclick {

struct LanguageError : std::runtime_error {
    LanguageError(int line, const std::string& message) : std::runtime_error(message), line(line) {}

    int line;
};

struct Body;

// One of the two is set.
struct ElementClass {
    ElementFactory factory;
    const Body* compound = nullptr;
    std::string_view name{};  // with the factory
};

struct Declaration {
    std::string name;
    ElementClass element_class;
    std::string_view configuration;
    int line;
};

struct Parameter {
    std::string keyword;  // empty for a positional parameter
    std::string name;
};

inline constexpr std::string_view rest_keyword = "__REST__";

struct Definition {
    std::string name;
    std::string value;
    int line;
};

// In a Port of a Body, these stand for `input` and `output`. Other numbers index the declarations.
inline constexpr int input_element = -1;
inline constexpr int output_element = -2;

// The statements of a file or of a compound element. It refers to the text that it was parsed from.
struct Body {
    const Body* enclosing = nullptr;
    std::vector<std::unique_ptr<Body>> enclosed;

    std::vector<Parameter> parameters;
    std::vector<Definition> definitions;
    std::vector<Declaration> declarations;
    std::vector<Connection> connections;
    int inputs = 0;
    int outputs = 0;

    // What it will expand to, known while parsing so that a graph too large is refused before it is made.
    size_t total_elements = 0;
    size_t total_connections = 0;
    size_t depth = 0;
};

}  // namespace miniclick
