#include "runtime/packages.hh"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <vector>

#include "runtime/text.hh"

namespace miniclick {
namespace {

namespace fs = std::filesystem;

// Made on first use, since the stock elements add themselves before `main`.
std::map<std::string, ElementFactory, std::less<>>& element_classes() {
    static std::map<std::string, ElementFactory, std::less<>> classes;
    return classes;
}

std::set<std::string> provided_packages;

std::vector<fs::path> package_folders() {
    std::vector<fs::path> folders;
    const char* variable = getenv("CLICKPATH");
    for (std::string_view rest = variable != nullptr ? variable : ""; !rest.empty();) {
        const fs::path entry = rest.substr(0, rest.find(':'));
        if (!entry.empty()) folders.insert(folders.end(), {entry / "lib", entry});
        rest.remove_prefix(std::min(entry.native().size() + 1, rest.size()));
    }
    std::error_code unreadable;
    const fs::path program = fs::read_symlink("/proc/self/exe", unreadable);
    if (!unreadable) folders.push_back(program.parent_path().parent_path() / "lib");
    return folders;
}

fs::path find_package(const std::string& name) {
    std::string searched;
    for (const fs::path& folder : package_folders()) {
        const fs::path file = folder / (name + ".mo");
        if (std::error_code absent; fs::is_regular_file(file, absent)) return fs::absolute(file);
        searched += (searched.empty() ? "" : ", ") + folder.string();
    }
    throw std::runtime_error("found no " + name + ".mo in " + searched +
                             "; set CLICKPATH to its folder (a .uo package needs FastClick)");
}

}  // namespace

std::optional<ElementFactory> find_element_class(std::string_view name) {
    const auto found = element_classes().find(name);
    if (found == element_classes().end()) return std::nullopt;
    return found->second;
}

void require_package(const std::string& name) {
    if (provided_packages.contains(name)) return;
    if (name.empty() || !std::ranges::all_of(name, [](char c) { return is_word_character(c) || c == '-'; })) {
        throw std::runtime_error("expected a name of letters, digits, '_' and '-'");
    }
    const fs::path file = find_package(name);
    void* library = dlopen(file.c_str(), RTLD_NOW);
    void* entry = library != nullptr ? dlsym(library, "init_module") : nullptr;
    if (entry == nullptr) throw std::runtime_error(dlerror());
    if (reinterpret_cast<int (*)()>(entry)() != 0 || !provided_packages.contains(name)) {
        throw std::runtime_error(file.string() + " did not provide it");
    }
}

}  // namespace miniclick

void click_provide(const char* package) {
    miniclick::provided_packages.insert(package);
}

int click_add_element_type(const char* name, Element* (*make)(uintptr_t argument), uintptr_t argument) {
    miniclick::element_classes()[name] = {make, argument};
    return 0;
}
