// A turn on the thread, in which an element's `run_task` is called.
#pragma once

#include <click/element.hh>

class Task {
public:
    explicit Task(Element* element) : element_(element) {}
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;

    void initialize(Element* /*owner*/, bool schedule) {
        if (schedule) reschedule();
    }

    // A task runs once each time that it is scheduled, and never before its graph is live.
    void reschedule();
    void fast_reschedule() { reschedule(); }
    void move_thread(int /*thread*/) {}  // there is only one

private:
    friend class Router;

    Element* element_;
    Task* next_ = nullptr;
    bool scheduled_ = false;
};
