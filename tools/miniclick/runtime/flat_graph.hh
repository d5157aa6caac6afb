// A graph with its compound elements and variables expanded: what a Router is built from.
#pragma once

#include <string>
#include <vector>

#include "runtime/packages.hh"

namespace miniclick {

struct Port {
    int element;
    int number;

    bool operator==(const Port&) const = default;
};

struct Connection {
    Port from;
    Port to;
    int line;
};

struct FlatElement {
    std::string name;
    ElementFactory factory;
    std::string configuration;
    int line;
    std::string class_name;
};

struct FlatGraph {
    std::string file;
    std::vector<FlatElement> elements;
    std::vector<Connection> connections;  // at most one from each output
};

}  // namespace miniclick
