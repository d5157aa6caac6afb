// The build options that a package may test, and the few free functions that it may call.
#pragma once

#define HAVE_BATCH 1
#define CLICK_USING_DECLS

// miniclick has one thread.
inline unsigned click_max_cpu_ids() {
    return 1;
}

inline unsigned click_current_cpu_id() {
    return 0;
}

// Prints a line on standard error.
[[gnu::format(printf, 1, 2)]] void click_chatter(const char* format, ...);
