// The live graph: loading it, replacing it, and the handlers that belong to no element.
#pragma once

#include <click/router.hh>

#include "driver/options.hh"

namespace miniclick {

// The graph without compound elements or variables, in the Click language. Throws LanguageError.
std::string flatten(std::string_view text, const Variables& variables);

class Driver {
public:
    explicit Driver(const Options& options) : options_(options) {}

    // Makes `text` the live graph. If it is refused, the graph that was live stays so, untouched.
    bool load(const std::string& file, std::string text, ErrorHandler* errh);

    Router& router() const { return *router_; }

    std::optional<Handler> find_global_handler(std::string_view name);

private:
    const Options& options_;
    std::unique_ptr<Router> router_;
    std::string text_;
};

}  // namespace miniclick
