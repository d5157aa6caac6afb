// The element classes that this process knows: the stock ones, and those of the packages that it has loaded.
#pragma once

#include <click/package.hh>
#include <optional>
#include <string>
#include <string_view>

namespace miniclick {

struct ElementFactory {
    Element* (*make)(uintptr_t argument) = nullptr;
    uintptr_t argument = 0;
};

std::optional<ElementFactory> find_element_class(std::string_view name);

// Loads NAME.mo unless the package is there already. It then stays for the life of the process, with
// whatever it keeps across hot-swaps. Throws std::runtime_error.
void require_package(const std::string& name);

}  // namespace miniclick
