// The command line, which is that of click(1).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "language/variables.hh"

namespace miniclick {

struct Options {
    std::optional<std::string> file;
    std::optional<std::string> expression;
    Variables variables;
    std::vector<std::string> handlers;
    std::vector<std::string> unix_sockets;
    std::vector<uint16_t> ports;
    std::optional<std::vector<char*>> dpdk_arguments;  // with the program's name first
    bool allow_reconfigure = false;
    bool quit = false;
    bool flatten = false;
    bool help = false;
};

extern const char* const usage;

// Throws std::invalid_argument.
Options parse_options(int count, char** words);

}  // namespace miniclick
