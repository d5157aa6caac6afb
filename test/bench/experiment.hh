// An element that runs an experiment in its task. Writing keywords to `run` starts one, and `result` is null until
// it has ended. Then it is a JSON object, with an `error` if the experiment failed.
#pragma once

#include "dpdk/frameelement.hh"

// Click's configuration comes first.
#include <mutex>
#include <nlohmann/json.hpp>

namespace egw::bench {

class Experiment : public FrameElement {
public:
    int initialize(ErrorHandler* errh) override {
        FrameElement::initialize(errh);
        task_.initialize(this, false);
        return reporting_to(errh, [&] { set_up(); });
    }

    bool run_task(Task* /*task*/) override {
        nlohmann::json result;
        try {
            result = advance();
        } catch (const std::exception& error) {
            result = {{"error", error.what()}};
        }
        if (result.is_null()) {
            task_.fast_reschedule();
        } else {
            publish(result);
        }
        return true;
    }

    void add_handlers() override {
        add_write_handler("run", run, 0);
        add_reader(this, "result", [](Experiment& self) {
            const std::lock_guard held(self.mutex_);
            return self.result_;
        });
    }

protected:
    virtual void set_up() = 0;
    virtual int begin(Args& arguments) = 0;
    virtual nlohmann::json advance() = 0;  // null to be called again

    static auto word_arg() {
        return text_arg([](std::string_view text) { return std::string(text); });
    }

private:
    static int run(const String& text, Element* element, void*, ErrorHandler* errh) {
        auto& self = *static_cast<Experiment*>(element);
        Vector<String> conf;
        cp_argvec(text, conf);
        Args arguments(conf, element, errh);
        if (self.begin(arguments) < 0) return -1;
        self.publish(nullptr);
        self.task_.reschedule();
        return 0;
    }

    void publish(const nlohmann::json& result) {
        const std::lock_guard held(mutex_);
        result_ = result.dump();
    }

    Task task_{this};
    std::mutex mutex_;
    std::string result_ = "null";
};

Element* make_esp_benchmark(uintptr_t);
Element* make_function_load(uintptr_t);
Element* make_lpm_peer(uintptr_t);
Element* make_memif_load(uintptr_t);
Element* make_port_load(uintptr_t);
void make_ring_ports();

}  // namespace egw::bench
