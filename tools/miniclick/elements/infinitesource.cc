// InfiniteSource([DATA, LIMIT, BURST, ACTIVE, keywords LENGTH, STOP, TIMESTAMP])
//
// Sends packets that hold DATA, repeated or cut to LENGTH, in batches of BURST (1), while ACTIVE, until it
// has sent LIMIT (-1, for no limit). Then it stops the driver if STOP is true. The packets share one buffer.
// Handlers: count, reset; and data, length, limit, burst and active, which can be written too.
#include <click/task.hh>

#include "elements/stock.hh"

namespace miniclick {
namespace {

class InfiniteSource final : public StockElement {
public:
    InfiniteSource() : StockElement("InfiniteSource", PORTS_0_1) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh)
            .read_p("DATA", string_arg, data_)
            .read_p("LIMIT", limit_arg, limit_)
            .read_p("BURST", burst_arg, burst_)
            .read_p("ACTIVE", bool_arg, active_)
            .read("LENGTH", length_arg, length_)
            .read("STOP", bool_arg, stop_)
            .read("TIMESTAMP", bool_arg, timestamp_)
            .leave_to_fastclick({"HEADROOM", "END_CALL", "DATASIZE"})
            .complete();
    }

    int initialize(ErrorHandler* /*errh*/) override {
        make_original();
        task_.initialize(this, true);
        return 0;
    }

    bool run_task(Task* /*task*/) override {
        if (!active_) return false;
        const int64_t size = limit_ < 0 ? burst_ : std::min(burst_, limit_ - count_);
        if (size <= 0) {
            if (stop_) router()->please_stop_driver();
            return false;
        }
        if (timestamp_) original_->notes().nanoseconds = nanoseconds_on(CLOCK_REALTIME);
        PacketList clones;
        for (int64_t i = 0; i < size; ++i) clones.append(original_->clone());
        count_ += size;
        emit(0, clones);
        task_.fast_reschedule();
        return true;
    }

    void add_handlers() override {
        const auto wake = [this] { task_.reschedule(); };
        add_number("count", count_);
        add_button("reset", [this] {
            count_ = 0;
            task_.reschedule();
        });
        add_reader("data", [this] { return data_; });
        Handler& data = declare_handler("data");
        data.raw = true;
        data.write = [this](const String& bytes, ErrorHandler* /*errh*/) {
            data_ = bytes;
            make_original();
            return 0;
        };
        add_number("length", length_);
        add_setter("length", length_arg, length_, [this] { make_original(); });
        add_number("limit", limit_);
        add_setter("limit", limit_arg, limit_, wake);
        add_number("burst", burst_);
        add_setter("burst", burst_arg, burst_);
        add_reader("active", [this] { return text_of(active_); });
        add_setter("active", bool_arg, active_, wake);
    }

private:
    static constexpr NumberArg limit_arg{-1, INT32_MAX};
    static constexpr NumberArg burst_arg{1, limits::burst};
    static constexpr NumberArg length_arg{-1, limits::packet_size};

    void make_original() {
        const size_t length = length_ < 0 ? data_.size() : length_;
        WritablePacket* packet = Packet::make(Packet::default_headroom, nullptr, length, 0);
        for (size_t i = 0; i < length; ++i) packet->data()[i] = data_.empty() ? 0 : data_[i % data_.size()];
        original_.reset(packet);
    }

    std::string data_ = "This is what InfiniteSource sends when it has not been given any DATA";
    int64_t length_ = -1;
    int64_t limit_ = -1;
    int64_t burst_ = 1;
    bool active_ = true;
    bool stop_ = false;
    bool timestamp_ = true;

    int64_t count_ = 0;
    OwnedPacket original_;
    Task task_{this};
};

const Exported<InfiniteSource> exported_infinitesource;

}  // namespace
}  // namespace miniclick
