// A read handler for a host::Listing. Its parameter, if it has one, chooses a page.
#pragma once

#include "esp/enclaveesp.hh"

namespace egw {

// The owner's `live` gives the SharedEsp. Add a write handler of that name first, or FastClick forgets the
// parameter.
template <auto listing, typename Owner>
void add_listing(Owner* element, const char* name) {
    const auto read = [](int, String& data, Element* self, const Handler*, ErrorHandler*) {
        const std::string position(view(data));
        try {
            SharedEsp& esp = static_cast<Owner*>(self)->live();
            const std::lock_guard held(esp.children);
            data = click_string(position.empty()        ? (esp.*listing).whole()
                                : esp.background.busy() ? host::postponed_page(position)
                                                        : (esp.*listing).page(position));
        } catch (const std::exception& error) {
            data = String("error: ") + error.what();
        }
        return 0;
    };
    element->set_handler(name, Handler::f_read | Handler::f_read_param, read);
}

}  // namespace egw
