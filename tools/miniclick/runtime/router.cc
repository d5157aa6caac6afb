#include <algorithm>
#include <click/confparse.hh>
#include <click/router.hh>
#include <click/task.hh>

#include "limits.hh"
#include "runtime/flat_graph.hh"
#include "runtime/text.hh"

namespace {

using miniclick::FlatGraph;
namespace limits = miniclick::limits;

struct PortRange {
    size_t least;
    size_t most;
};

// Reads one side of an element's `port_count`.
PortRange parse_port_range(std::string_view text) {
    const size_t dash = text.find('-');
    const size_t least = miniclick::parse_decimal(text.substr(0, dash), limits::ports).value_or(0);
    if (dash == std::string_view::npos) return {least, least};
    return {least, miniclick::parse_decimal(text.substr(dash + 1), limits::ports).value_or(limits::ports)};
}

// What is wrong with the use of an element's inputs or outputs, if anything.
std::string find_port_fault(std::vector<int> used, PortRange range, const std::string& side) {
    std::ranges::sort(used);
    used.erase(std::unique(used.begin(), used.end()), used.end());
    if (!used.empty() && static_cast<size_t>(used.back()) >= range.most) {
        return "has no " + side + ' ' + std::to_string(used.back());
    }
    size_t gap = 0;
    while (gap < used.size() && used[gap] == static_cast<int>(gap)) ++gap;
    return gap < std::max(used.size(), range.least) ? side + ' ' + std::to_string(gap) + " unused" : "";
}

// Runs one step of an element's set-up, with whatever it reports under a heading that names it.
template <typename Step>
bool run_step(const char* doing, const FlatGraph& graph, int index, const Element& element, ErrorHandler* errh,
              Step step) {
    bool headed = false;
    ErrorHandler indented([&](const std::string& line) {
        if (!std::exchange(headed, true)) {
            errh->say(graph.file + ':' + std::to_string(graph.elements[index].line) + ": While " + doing + " '" +
                      element.declaration() + "':");
        }
        errh->say("  " + line);
    });
    if (step(&indented) >= 0) return true;
    if (indented.nerrors() == 0) indented.error("unspecified error");
    return false;
}

}  // namespace

// Later elements may refer to earlier ones.
Router::~Router() {
    while (!elements_.empty()) elements_.pop_back();
}

bool Router::build(FlatGraph graph, ErrorHandler* errh) {
    for (miniclick::FlatElement& described : graph.elements) {
        Element& made = *elements_.emplace_back(described.factory.make(described.factory.argument));
        made.router_ = this;
        made.name_ = std::move(described.name);
        made.configuration_ = std::move(described.configuration);
        if (!by_name_.emplace(made.name_, &made).second) {
            errh->error("%s:%d: redeclaration of element '%s'", graph.file.c_str(), described.line,
                        made.name_.c_str());
            return false;
        }
    }
    if (!connect(graph, errh)) return false;

    int failures = 0;
    for (int i = 0; i < nelements() && failures < limits::reported_errors; ++i) {
        Vector<String> conf;
        cp_argvec(element(i)->configuration_, conf);
        const auto configure = [&](ErrorHandler* inner) { return element(i)->configure(conf, inner); };
        if (!run_step("configuring", graph, i, *element(i), errh, configure)) ++failures;
    }
    if (failures != 0) return false;

    for (int i = 0; i < nelements(); ++i) {
        element(i)->add_handlers();
        const auto initialize = [&](ErrorHandler* inner) { return element(i)->initialize(inner); };
        if (!run_step("initializing", graph, i, *element(i), errh, initialize)) return false;
    }
    return true;
}

bool Router::connect(const FlatGraph& graph, ErrorHandler* errh) {
    std::vector<std::vector<int>> inputs(elements_.size());
    std::vector<std::vector<int>> outputs(elements_.size());
    for (const auto& [from, to, line] : graph.connections) {
        outputs[from.element].push_back(from.number);
        inputs[to.element].push_back(to.number);
    }

    int failures = 0;
    for (int i = 0; i < nelements() && failures < limits::reported_errors; ++i) {
        const std::string_view counts = element(i)->port_count();
        const size_t slash = counts.find('/');
        for (const std::string& fault :
             {find_port_fault(inputs[i], parse_port_range(counts.substr(0, slash)), "input"),
              find_port_fault(outputs[i], parse_port_range(counts.substr(slash + 1)), "output")}) {
            if (fault.empty()) continue;
            errh->error("%s:%d: '%s' %s", graph.file.c_str(), graph.elements[i].line,
                        element(i)->declaration().c_str(), fault.c_str());
            ++failures;
        }
        element(i)->outputs_.resize(outputs[i].size());
    }
    if (failures != 0) return false;

    for (const auto& [from, to, line] : graph.connections) {
        element(from.element)->outputs_[from.number] = {element(to.element), to.number};
    }
    return true;
}

void Router::start(std::unique_ptr<Router> old, ErrorHandler* errh) {
    if (old != nullptr) {
        for (const auto& element : elements_) {
            if (Element* predecessor = old->find(element->name())) element->take_state(predecessor, errh);
        }
        old.reset();
    }
    for (const auto& element : elements_) element->router_started();
}

Element* Router::find(std::string_view name, const Element* context) const {
    std::string_view scope = context != nullptr ? std::string_view(context->name()) : "";
    for (size_t slash = scope.rfind('/'); slash != std::string_view::npos; slash = scope.rfind('/')) {
        scope = scope.substr(0, slash);
        const auto found = by_name_.find(std::string(scope).append("/").append(name));
        if (found != by_name_.end()) return found->second;
    }
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? found->second : nullptr;
}

void Router::run_tasks(unsigned turns) {
    for (; turns != 0 && first_task_ != nullptr && !stopping_; --turns) {
        Task* task = std::exchange(first_task_, first_task_->next_);
        task->scheduled_ = false;
        task->element_->run_task(task);
    }
}

void Task::reschedule() {
    if (std::exchange(scheduled_, true)) return;
    Router& router = *element_->router();
    next_ = nullptr;
    (router.first_task_ == nullptr ? router.first_task_ : router.last_task_->next_) = this;
    router.last_task_ = this;
}
