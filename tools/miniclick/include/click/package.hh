// What a package's `init_module` calls.
#pragma once

#include <cstdint>

class Element;

void click_provide(const char* package);
int click_add_element_type(const char* name, Element* (*make)(uintptr_t argument), uintptr_t argument);
