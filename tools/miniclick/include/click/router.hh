// One graph of elements. It keeps its own tasks and descriptors, so those of a graph that is not live never
// run, and those of a replaced graph end with it.
#pragma once

#include <click/element.hh>
#include <memory>
#include <unordered_map>

namespace miniclick {
struct FlatGraph;
}

class Router {
public:
    struct Selection {
        int descriptor;
        Element* element;
    };

    Router() = default;
    Router(const Router&) = delete;
    Router& operator=(const Router&) = delete;
    ~Router();

    // Makes, connects, configures and initialises the elements. False if any of that was refused.
    bool build(miniclick::FlatGraph graph, ErrorHandler* errh);

    // Makes this the live graph, in place of `old` if there is one.
    void start(std::unique_ptr<Router> old, ErrorHandler* errh);

    int nelements() const { return static_cast<int>(elements_.size()); }
    Element* element(int index) const { return elements_[index].get(); }

    // Looks in the compound element that holds `context`, then in those around it.
    Element* find(std::string_view name, const Element* context = nullptr) const;

    // Gives the scheduled tasks turns, in rotation, until they have had `turns` or the driver is to stop.
    void run_tasks(unsigned turns);
    bool busy() const { return first_task_ != nullptr; }
    const std::vector<Selection>& selections() const { return selections_; }

    void please_stop_driver() { stopping_ = true; }
    bool stopping() const { return stopping_; }

private:
    friend class Element;
    friend class Task;

    bool connect(const miniclick::FlatGraph& graph, ErrorHandler* errh);

    std::vector<std::unique_ptr<Element>> elements_;
    std::unordered_map<std::string_view, Element*> by_name_;
    std::vector<Selection> selections_;
    Task* first_task_ = nullptr;
    Task* last_task_ = nullptr;
    bool stopping_ = false;
};
