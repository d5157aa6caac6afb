// What the IDS and the analyser share: flows, with their fragments joined, their tunnels opened, their TCP
// streams in order and their HTTP messages found. A subclass is shown each of those in turn, and keeps its
// `FlowData` with each flow.
#pragma once

#include "function/inspection/application.hh"
#include "function/inspection/encapsulation.hh"
#include "function/inspection/fragments.hh"
#include "function/inspection/http.hh"

namespace egw::function {

// What keeps a flow from being read as its receiver would read it.
enum class Anomaly : uint8_t { conflicting_data, too_much_early_data, malformed_http };

// The packet in hand. Whoever opened its flow is the client.
struct CurrentPacket {
    const Datagram* datagram = nullptr;
    bool from_server = false;
    bool established = false;
    bool may_wait = false;  // the host can keep it, and offer it again
    bool drop = false;
    std::optional<size_t> usable{};  // if it is withheld: so much of its payload can pass
    bool waits = false;              // and it is to be offered again
    Window* plaintext = nullptr;     // while what was decrypted is shown
};

// Summed in the CPU's own order, which comes to the same (RFC 1071 2).
inline bool has_right_transport_checksum(const Datagram& datagram) {
    const Bytes segment = datagram.ip.payload();
    const size_t words = segment.size() / 4;
    uint64_t sum = 0;
    for (size_t i = 0; i < words; ++i) {
        uint32_t word;
        __builtin_memcpy(&word, segment.data() + 4 * i, sizeof word);
        sum += word;
    }
    return pseudo_header_sum(datagram.ip.header(), segment.size())
               .add(__builtin_bswap16(sum % 0xffff))
               .add(segment.from(4 * words))
               .field() == 0;
}

template <typename FlowData>
class Inspector : public Function, private HttpExchange::Listener {
public:
    using Function::Function;

    void process(Packet* packets, size_t count) final {
        filter_each(packets, count, [&](Packet& packet) {
            const Reason reason = decide(packet);
            make_room();
            return reason;
        });
    }

protected:
    struct Flow {
        Flow() = default;
        Flow(const Flow&) = delete;
        Flow& operator=(const Flow&) = delete;
        ~Flow() { memory_ -= counted, held_ -= counted_held; }

        bool client_ascends = false;
        bool midstream = false;  // its start was not seen
        bool blocked = false;
        bool server_spoke_last = false;
        bool encrypted = false;  // by TLS, so that HTTP is not in the stream itself
        uint8_t applications = 0;
        FlowProgress progress;
        std::optional<bool> opener;          // from a SYN until its handshake is done: whether the server sent that
        bool disturbed = false;              // the opener has sent more than that one SYN
        std::array<uint64_t, 2> deferred{};  // a hash of each end's packet that is to be offered again
        std::array<Stream, 2> streams;       // from the client, and from the server
        HttpExchange http;
        FlowData data;
        size_t counted = 0;
        size_t counted_held = 0;

        auto fields() {
            return std::tie(client_ascends, midstream, blocked, server_spoke_last, encrypted, applications,
                            progress, opener, disturbed, deferred, streams, http, data);
        }
    };

    // Before all else that a packet brings; and before each held segment that it releases.
    virtual void on_packet_start() {}
    virtual void on_release(size_t /*size*/) {}

    // Every packet. `alone` if its payload will not now be shown as part of a stream, and has not been before.
    virtual void on_packet(bool alone) = 0;

    // The packet has shown that its flow has these application protocols.
    virtual void on_recognised(uint8_t /*applications*/) {}

    // The stream's next bytes, which are also the end of its window. `again` if on_packet has shown them alone.
    virtual void on_stream(Bytes piece, bool again) = 0;

    bool on_http(HttpExchange::Event event, HttpMessage& message, size_t fresh) override = 0;

    // If it does not drop the packet, the flow is read on as well as it can be.
    virtual void on_anomaly(Anomaly anomaly) = 0;

    // These four are for TLS. The first returns how much of the stream's next bytes may pass now.
    virtual size_t before_stream(Bytes piece, bool /*may_withhold*/) { return piece.size(); }
    virtual bool withholds_early_data() { return false; }
    virtual void on_gap() {}
    virtual void before_datagram(Bytes /*payload*/) {}

    void describe_flows(Json& counters) { flows_.describe(counters.number("stream_bytes", memory_), "flows"); }
    Stream& stream() const { return flow_->streams[current_.from_server]; }
    Window& window() const { return current_.plaintext != nullptr ? *current_.plaintext : stream().window; }
    bool begins_turn() const {
        return flow_->server_spoke_last != current_.from_server || stream().window.end() == 0;
    }
    bool has_memory_to_spare() const { return memory_ < most_memory_ / 2; }
    uint8_t applications() const { return flow_->applications | (flow_->http.seen() ? application::http : 0); }

    FlowKey clients_key() const {
        return current_.from_server ? current_.datagram->key.reversed() : current_.datagram->key;
    }

    void deliver_plaintext(Window& plaintext, Bytes piece) {
        if (piece.empty() || current_.drop) return;
        on_release(piece.size());
        current_.plaintext = &plaintext;
        plaintext.append(piece);
        flow_->http.feed(current_.from_server, piece, *this);
        on_stream(piece, false);
        current_.plaintext = nullptr;
    }

    // As if the packet in hand went that way.
    template <typename Work>
    void in_direction(bool from_server, Work work) {
        const Datagram* const datagram = current_.datagram;
        Datagram turned = *datagram;
        if (from_server != current_.from_server) turned.key = datagram->key.reversed();
        current_.datagram = &turned;
        std::swap(current_.from_server, from_server);
        work();
        current_.datagram = datagram;
        current_.from_server = from_server;
    }

    // Works on a TCP flow between its packets, as if its client had sent an empty one. A drop ends the flow.
    template <typename Work>
    void revisit(const FlowKey& key, Work work) {
        auto* const entry = flows_.find(key.either_way());
        if (entry == nullptr || !entry->value || entry->value->blocked) return;
        constexpr size_t header_size = 20;
        Buffer packet(ip_header_size(key.version) + header_size);
        write_ip_header(
            packet, {key.source(), key.destination(), static_cast<uint32_t>(packet.size()), 0, protocol::tcp}, 0);
        MutableBytes(packet).last(header_size)[12] = header_size / 4 << 4;
        Datagram datagram;
        if (!datagram.read(packet, packet.size())) return;
        datagram.key = key;
        flow_ = entry->value.get();
        current_ = {&datagram, key.ascends() != flow_->client_ascends, true};
        flow_->blocked = true;  // should memory run out
        on_packet_start();
        work();
        flow_->blocked = current_.drop;
        count_memory();
        make_room();
    }

    CurrentPacket current_;
    Flow* flow_ = nullptr;
    bool checksums_ = true;

private:
    void make_room() {
        while (memory_ > most_memory_ && flows_.used() != 0)
            flows_.evict_heaviest([](const Boxed<Flow>& flow) { return flow ? flow->counted : 0; });
    }

    void count_memory() {
        const size_t size = sizeof(Flow) + flow_->streams[0].memory() + flow_->streams[1].memory() +
                            flow_->http.memory() + flow_->data.memory();
        memory_ += size - std::exchange(flow_->counted, size);
        const size_t held = flow_->streams[0].held_size() + flow_->streams[1].held_size();
        held_ += held - std::exchange(flow_->counted_held, held);
    }

    Reason decide(Packet& packet) {
        Datagram datagram;
        if (!datagram.read(packet.bytes, packet.size, checksums_)) return Reason::malformed;
        current_.waits = false;
        const Reason reason = reassemble(datagram, 0);
        if (reason != Reason::ok || !current_.waits) return reason;
        packet.verdict.output = deferred;
        if (const size_t usable = current_.usable.value_or(0); usable != 0) {
            datagram.cut_segment(usable);
            packet.changed = datagram.ip.bytes.size();
        }
        return reason;
    }

    Reason reassemble(Datagram& datagram, size_t depth) {
        if (!datagram.ip.fragment) return inspect_all(datagram, depth, depth == 0 && context_.may_defer);
        Buffer whole;
        if (const Reason reason = fragments_.add(datagram, whole); whole.empty()) return reason;
        const FlowKey fragments = datagram.fragment().datagram;
        const Reason reason = datagram.read(whole, whole.size()) && !datagram.ip.fragment
                                  ? inspect_all(datagram, depth, false)
                                  : Reason::malformed;
        if (reason == Reason::ok) fragments_.forget(fragments);
        return reason;
    }

    // The datagram, and then the packet that it carries.
    Reason inspect_all(Datagram& datagram, size_t depth, bool may_wait) {
        const Reason reason = inspect(datagram, may_wait);
        if (reason != Reason::ok || datagram.is_tcp()) return reason;
        const std::optional<Encapsulated> carried = find_encapsulated(datagram);
        if (!carried) return reason;
        FlowKey ends = datagram.key;
        ends.source_port = ends.destination_port = 0;
        Datagram inner;
        inner.tunnel = 0x8000 | hash_value(ends.either_way(), carried->network);
        if (!inner.read(carried->packet, carried->packet.size(), checksums_)) return Reason::malformed;
        return depth < limits::encapsulations ? reassemble(inner, depth + 1) : Reason::invalid;
    }

    // A segment that its receiver will ignore must not take the place of one that it will not.
    Reason inspect(Datagram& datagram, bool may_wait) {
        const bool udp = datagram.ip.protocol == protocol::udp;
        if (udp && datagram.header.u16(4) != datagram.ip.payload().size()) return Reason::malformed;
        if (checksums_ && datagram.is_tcp() && !has_right_transport_checksum(datagram)) return Reason::malformed;

        auto& entry = flows_.find_or_put(datagram.key.either_way(), context_.now + 1);
        const bool fresh = !entry.value;
        if (fresh) start_flow(entry.value, datagram);
        flow_ = entry.value.get();
        current_ = {&datagram, datagram.key.ascends() != flow_->client_ascends, false, may_wait};
        if (datagram.is_tcp()) follow_handshake(entry.value, datagram, fresh);
        entry.expires = context_.now + flow_->progress.note(datagram, current_.from_server);
        current_.established = datagram.is_tcp()
                                   ? flow_->progress.confirmed || flow_->midstream || !datagram.payload.empty()
                                   : flow_->progress.answered;
        if (flow_->blocked) return datagram.opens() && datagram.payload.empty() ? Reason::ok : Reason::blocked;

        on_packet_start();
        if (!datagram.payload.empty() && (udp || datagram.is_tcp()) && clients_key().destination_port == dns::port)
            flow_->applications |= application::dns;
        if (datagram.is_tcp()) {
            flow_->blocked = true;  // should memory run out with the stream half read
            const bool lasting = follow_stream(datagram);
            if ((datagram.tcp_flags() & (tcp::fin | tcp::rst)) != 0 && !current_.usable)
                flow_->http.pause(current_.from_server, *this);
            flow_->blocked = current_.drop && lasting;
            if (flow_->progress.finished == 3 && !flow_->streams[0].holding() && !flow_->streams[1].holding()) {
                for (Stream& one : flow_->streams) one.window = {{}, 1};
                flow_->data.forget_streams();
            }
        } else {
            if (udp) before_datagram(datagram.payload);
            on_packet(true);
        }
        count_memory();
        return current_.drop || (current_.usable && !current_.waits) ? Reason::blocked : Reason::ok;
    }

    // Without the handshake, the server is the one with the lower port, unless HTTP says otherwise.
    static void start_flow(Boxed<Flow>& flow, const Datagram& datagram) {
        flow.reset(new Flow);
        const FlowKey& key = datagram.key;
        const uint8_t flags = datagram.tcp_flags();
        flow->midstream = (flags & tcp::syn) == 0 && (flags & tcp::ack) != 0;
        const bool from_server =
            (flags & tcp::syn) != 0
                ? (flags & tcp::ack) != 0
                : datagram.is_tcp() &&
                      is_response(as_text(datagram.payload)).value_or(key.source_port < key.destination_port);
        flow->client_ascends = key.ascends() != from_server;
    }

    // Each end's numbers start where the other end says that they do, whatever it has sent itself.
    void follow_handshake(Boxed<Flow>& flow, const Datagram& datagram, bool fresh) {
        const uint32_t first = datagram.header.u32(4) + 1;
        const uint32_t acknowledged = datagram.header.u32(8);
        const uint8_t flags = datagram.tcp_flags() & (tcp::syn | tcp::ack | tcp::rst);
        Stream& other = flow->streams[!current_.from_server];
        if (flags == tcp::syn) {
            flow->disturbed |= !fresh && !stream().is_at(first + datagram.payload.size());
            flow->disturbed |= !fresh && !flow->opener;
            flow->opener = current_.from_server;
        } else if (flow->opener == current_.from_server) {
            if (flags == tcp::ack && other.started() && !flow->disturbed) {
                if (other.untouched()) other.start_at(acknowledged);
                flow->opener = std::nullopt;
            } else {
                flow->disturbed = true;
            }
        } else if (flow->opener && flags == (tcp::syn | tcp::ack) &&
                   (flow->disturbed || !other.is_at(acknowledged))) {
            start_flow(flow, datagram);
            flow_ = flow.get();
            flow->opener = false;
            flow->streams[0].start_at(acknowledged);
            current_.from_server = true;
        }
        if ((flags & tcp::syn) != 0 && !stream().started()) stream().start_at(first);
    }

    // Returns whether a drop must end the flow: it must unless the packet has left no trace in the stream.
    bool follow_stream(const Datagram& datagram) {
        const uint8_t flags = datagram.tcp_flags();
        const uint32_t sequence = datagram.header.u32(4) + ((flags & tcp::syn) != 0);
        const Bytes data = datagram.payload;

        // As from a tap that has lost a packet: the receiver has more than we have seen.
        if (Stream& other = flow_->streams[!current_.from_server]; (flags & tcp::ack) != 0 && other.holding()) {
            in_direction(!current_.from_server, [&] {
                while (stream().holding() && skip_to(datagram.header.u32(8))) {
                }
            });
        }

        // No receiver takes data from a reset, or from a segment with neither SYN nor ACK.
        if (data.empty() || (flags & tcp::rst) != 0 || (flags & (tcp::syn | tcp::ack)) == 0)
            return on_packet(true), true;
        if (!stream().started()) stream().start_at(sequence);
        Stream::SegmentKind fit = stream().fit(sequence, data);
        if (fit == Stream::SegmentKind::early && withholds_early_data()) return current_.usable = 0, true;
        if (fit == Stream::SegmentKind::early && held_ + data.size() > most_memory_ / 2)
            fit = Stream::SegmentKind::no_room;
        if (fit == Stream::SegmentKind::conflict || fit == Stream::SegmentKind::no_room) {
            on_anomaly(fit == Stream::SegmentKind::conflict ? Anomaly::conflicting_data
                                                            : Anomaly::too_much_early_data);
            if (current_.drop) return false;
            while (fit == Stream::SegmentKind::no_room && skip_to(sequence)) fit = stream().fit(sequence, data);
        }
        uint64_t& deferred_packet = flow_->deferred[current_.from_server];
        if (deferred_packet == 0 || deferred_packet != hash_bytes(datagram.ip.bytes, 0))
            on_packet(fit != Stream::SegmentKind::next && fit != Stream::SegmentKind::repeat);
        if (fit == Stream::SegmentKind::early) stream().hold(sequence, data);
        if (fit == Stream::SegmentKind::next) {
            const Bytes piece = stream().unread(sequence, data);
            const uint8_t known = applications();
            const size_t withheld = piece.size() - deliver(piece, false);
            if (withheld != 0) current_.usable = data.size() - withheld;
            deferred_packet = current_.waits ? hash_bytes(datagram.ip.bytes, 0) : 0;
            release();
            if (applications() != known && !current_.drop) on_recognised(applications() & ~known);
        }
        return true;
    }

    bool skip_to(uint32_t sequence) {
        if (!stream().skip_to(sequence)) return false;
        flow_->http.resynchronise(current_.from_server);
        on_gap();
        release();
        return true;
    }

    void release() {
        while (const std::optional<Buffer> piece = stream().release()) {
            on_release(piece->size());
            deliver(*piece, true);
        }
    }

    // Returns how much of it the stream has taken. The window's mark is where this end last began to speak.
    size_t deliver(Bytes piece, bool again) {
        if (!piece.empty() && !current_.drop)
            piece = piece.first(before_stream(piece, !again && !stream().holding()));
        stream().advance(piece.size());
        if (piece.empty() || current_.drop) return piece.size();
        Window& window = stream().window;
        if (std::exchange(flow_->server_spoke_last, current_.from_server) != current_.from_server) window.restart();
        window.append(piece);
        if (!flow_->encrypted) flow_->http.feed(current_.from_server, piece, *this);
        if (const std::optional<Bytes> turn = window.since_mark(); turn && applications() == 0)
            flow_->applications =
                application_of(as_text(*turn), current_.from_server, clients_key().destination_port);
        on_stream(piece, again);
        return piece.size();
    }

    static inline size_t held_ = 0;
    static inline size_t memory_ = 0;  // an enclave has one function
    const size_t most_memory_ =
        std::min(std::max(limits::stream_bytes_for_an_entry * context_.setup.capacity, limits::least_stream_bytes),
                 limits::most_stream_bytes);
    Table<FlowKey, Boxed<Flow>> flows_{context_};
    Fragments fragments_{context_};
};

}  // namespace egw::function
