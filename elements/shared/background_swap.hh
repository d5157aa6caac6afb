// A hot-swap whose graph is parsed and initialised on a thread of its own, while the old graph forwards.
#pragma once

#include "shared/support.hh"

namespace egw {

// The task of an element that waits for packets at descriptors. The driver serves no descriptor while it
// initialises a graph, so each of these is scheduled when a background swap begins, and then polls while
// `must_poll`.
class SourceTask : public Task {
public:
    explicit SourceTask(Element* element);
    ~SourceTask();

    static bool must_poll();
};

// Adds the handler `background_hotconfig`, if the driver has threads.
void add_background_swap(Element* element);

}  // namespace egw
