// The sockets library and lwIP. A program talks to itself through an SA, and the input is both the program and the
// network. A tag's low four bits are a SocketStep, and the rest choose a socket or a packet.
#define make_plaintext_end make_stack  // tun.cc has the name
#include "sockets/sockets.cc"
#include "sockets/guards.cc"
#include "sockets/interface.cc"
#include "sockets/tcp.cc"

#include "esp/delivered_sa.hh"
#include "host/sa_text.hh"
#include "target.hh"

std::unique_ptr<egw::sockets::Program> egw::sockets::start(const std::vector<std::string>& /*arguments*/) {
    struct Idle final : Program {
        std::optional<uint8_t> step() override { return std::nullopt; }
    };
    return std::make_unique<Idle>();
}

namespace egw::fuzz {
namespace {

enum class SocketStep : uint8_t {
    listen,
    connect,
    accept,
    send,
    receive,
    finish,
    close,
    deliver,
    lose,
    swap,
    damage,
    wait,
    count
};

// The nth byte of every stream is n modulo this.
constexpr size_t period = 251;

struct End {
    sockets::Socket socket;
    size_t sent = 0;
    size_t received = 0;
};

class Loop {
public:
    Loop() {
        const Buffer key(suites[hop_suite].key_size);
        SaDelivery pair{{own_, own_}, 1500, hop_suite, false, 0x1001, 0x1001};
        pair.local = pair.remote = host::parse_selectors("0.0.0.0/0");
        pair.inbound_keys = pair.outbound_keys = key;
        pair.sending = true;
        runtime_.data_path.tunnel.update({{}, esp::make_sas(pair, runtime_.data_path.cipher())});
        stack_->configure_interface({own_, 1400});
    }

    void run(const Records& input) {
        for (const auto& [tag, data] : input) {
            take(static_cast<SocketStep>(tag % 16 % static_cast<int>(SocketStep::count)), tag / 16, data);
            run();
        }
        ends_.clear();
        while (tcp_active_pcbs != nullptr) tcp_abort(tcp_active_pcbs);
        while (tcp_tw_pcbs != nullptr) tcp_abort(tcp_tw_pcbs);
        check(tcp_listen_pcbs.pcbs == nullptr && tcp_bound_pcbs == nullptr, "no listener outlasts its socket");
        run();
        flying_.clear();
        damaged_ = false;
    }

private:
    void take(SocketStep step, size_t choice, Bytes data) {
        const size_t amount = number_at(data, 0, 2);
        if (step == SocketStep::listen) ends_.push_back({sockets::listen(80 + choice % 2)});
        if (step == SocketStep::connect) ends_.push_back({sockets::connect(own_, 80 + choice % 2)});
        if (step == SocketStep::wait) runtime_.now += amount;
        if (step >= SocketStep::accept && step <= SocketStep::close && !ends_.empty())
            use(step, ends_[choice % ends_.size()], amount);
        if (flying_.empty()) return;
        Buffer& packet = flying_[choice % flying_.size()];
        if (step == SocketStep::swap || step == SocketStep::lose) packet.swap(flying_.front());
        if (step == SocketStep::lose) flying_.pop_front();
        if (step == SocketStep::damage) packet = mended(patched(packet, data));
        damaged_ |= step == SocketStep::damage;
        for (size_t left = step == SocketStep::deliver ? 1 + 16 * choice : 0; left != 0 && !flying_.empty();
             --left) {
            if (IpPacket whole; whole.read(flying_.front())) stack_->deliver(whole.bytes);
            flying_.pop_front();
            run();
        }
    }

    void use(SocketStep step, End& end, size_t amount) {
        Buffer bytes(amount);
        if (step == SocketStep::send) {
            for (size_t i = 0; i < amount; ++i) bytes[i] = (end.sent + i) % period;
            end.sent += end.socket.send(bytes);
        } else if (step == SocketStep::receive) {
            bytes.resize(end.socket.receive(bytes));
            for (const uint8_t byte : bytes) check(byte == end.received++ % period || damaged_, "what was sent");
        } else if (step == SocketStep::finish) {
            end.socket.finish_sending();
        } else if (step == SocketStep::close) {
            end = {};
        } else if (std::optional<sockets::Socket> accepted = end.socket.accept()) {
            ends_.push_back({std::move(*accepted)});
        }
    }

    void run() {
        client::Result result;
        stack_->run(result);
        for (; !runtime_.output_queue.first_page().empty(); runtime_.output_queue.pop_page()) {
            for (Reader page(runtime_.output_queue.first_page()); !page.done();) {
                check(page.get<client::OutputType>() == client::OutputType::esp, "only ESP leaves");
                Buffer esp = copy_of(page.take(page.get<uint16_t>()));
                if (const auto plain = runtime_.data_path.receive(esp, esp.size()))
                    flying_.push_back(copy_of(*plain));
            }
        }
    }

    const Address own_ = host::parse_address("10.8.0.1");
    client::Runtime runtime_;
    std::unique_ptr<client::PlaintextEnd> stack_ = client::make_stack(runtime_);
    std::vector<End> ends_;
    std::deque<Buffer> flying_;
    bool damaged_ = false;
};

void run_sockets(const Records& input) {
    static Loop loop;
    restart_randomness();  // so that the first input runs as any other
    loop.run(std::vector(input.begin(), input.begin() + std::min<size_t>(input.size(), 100)));
}

std::vector<Records> socket_seeds() {
    using enum SocketStep;
    const auto on = [](SocketStep step, uint8_t choice = 0) {
        return Record{static_cast<uint8_t>(static_cast<uint8_t>(step) + 16 * choice), {0x20, 0}};
    };
    const Record flow = on(deliver, 9);
    return {{on(listen), on(connect), flow, on(accept), on(send, 1), on(lose, 1), flow, on(wait), flow,
             on(finish, 1), flow, on(receive, 2), on(send, 2), on(damage), on(finish, 2), flow, on(receive, 1),
             on(close, 2), flow}};
}

const bool sockets_added = add_target("sockets", {run_sockets, nullptr, socket_seeds});

}  // namespace
}  // namespace egw::fuzz
