#include "shared/background_swap.hh"

#include <atomic>
#include <future>
#include <mutex>
#include <set>

namespace egw {
namespace {

enum class SwapState : uint8_t { idle, busy, accepted, refused };

std::atomic<SwapState> swap_state{SwapState::idle};
std::mutex source_tasks_lock;
std::set<SourceTask*> source_tasks;

}  // namespace

SourceTask::SourceTask(Element* element) : Task(element) {
    const std::lock_guard held(source_tasks_lock);
    source_tasks.insert(this);
}

SourceTask::~SourceTask() {
    const std::lock_guard held(source_tasks_lock);
    source_tasks.erase(this);
}

bool SourceTask::must_poll() {
    return swap_state.load(std::memory_order_relaxed) == SwapState::busy;
}

#if HAVE_MULTITHREAD

namespace {

std::future<void> swap_thread;

// It is the same to the elements as a hot-swap that another of the router's threads makes.
void start_swap(Element& element, std::string_view graph) {
    Element* root = element.router()->root_element();
    const Handler* hotconfig = Router::handler(root, "hotconfig");
    if (hotconfig == nullptr) throw std::runtime_error("the router was started without -R");
    if (swap_state.exchange(SwapState::busy) == SwapState::busy)
        throw std::runtime_error("a hot-swap is under way");
    try {
        const std::lock_guard held(source_tasks_lock);
        for (SourceTask* task : source_tasks) {
            if (task->router() == element.router()) task->reschedule();
        }
        swap_thread = std::async(std::launch::async, [hotconfig, root, text = std::string(graph)] {
#if HAVE_CLICK_PACKET_POOL
            WritablePacket::initialize_local_packet_pool();  // an element may make a packet as it is set up
#endif
            SilentErrorHandler errors;
            const bool accepted = hotconfig->call_write(click_string(text), root, &errors) >= 0;
            swap_state = accepted ? SwapState::accepted : SwapState::refused;
        });
    } catch (...) {
        swap_state = SwapState::refused;
        throw;
    }
}

}  // namespace

void add_background_swap(Element* element) {
    add_writer(element, "background_hotconfig",
               [](Element& self, std::string_view graph) { start_swap(self, graph); });
    add_reader(element, "background_hotconfig", [](Element&) {
        return std::array{"idle", "busy", "accepted", "refused"}.at(static_cast<size_t>(swap_state.load()));
    });
}

#else

void add_background_swap(Element* /*element*/) {}

#endif

}  // namespace egw
