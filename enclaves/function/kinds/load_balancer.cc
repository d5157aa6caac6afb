// Gives each new flow of a service to one of its backends, and remembers which. A backend is an output, or an
// address that stands in for the service's, or both.
#include "common/flat_map.hh"
#include "function/table.hh"

namespace egw::function {
namespace {

struct Backend {
    uint64_t id = 0;    // the same under any rules, and never 0
    Address address;    // none if packets go unchanged
    uint16_t port = 0;  // 0 for the service's
    uint8_t output = 0;

    auto fields() { return std::tie(id, address, port, output); }
};

// On a ring for consistent hashing; round robin takes them in turn. A backend that is draining has none.
struct Point {
    uint32_t place = 0;
    uint32_t backend = 0;

    auto fields() { return std::tie(place, backend); }
};

struct Service {
    Address address;       // none for any
    uint8_t protocol = 0;  // 0 for any, as for the port
    uint16_t port = 0;
    bool round_robin = false;
    uint8_t reply_output = 0;
    std::vector<Backend> backends;
    std::vector<Point> points;
    uint64_t turn = 0;

    auto fields() { return std::tie(address, protocol, port, round_robin, reply_output, backends, points); }
};

struct BalancerRules {
    std::optional<uint8_t> others;  // the output for packets of no service
    std::vector<Service> services;

    auto fields() { return std::tie(others, services); }
};

// Changes one end's address and port, and the checksums that are there (RFC 3022 4.2).
void translate(const Datagram& datagram, bool source, const Address& address, uint16_t port) {
    const IpPacket& ip = datagram.ip;
    const Address old = source ? ip.source() : ip.destination();
    address.write(ip.bytes, ip.version == 4 ? (source ? 12 : 16) : (source ? 8 : 24));
    if (ip.version == 4) ip.bytes.set_u16(10, Checksum::resume(ip.bytes.u16(10)).remove(old).add(address).field());
    const MutableBytes header = datagram.header;
    const size_t sum_at = ip.protocol == protocol::tcp ? 16 : ip.protocol == protocol::udp ? 6 : 2;
    Checksum change = Checksum().remove(old).add(address);
    if (datagram.has_ports()) {
        change.remove(uint32_t{header.u16(source ? 0 : 2)}).add(port);
        header.set_u16(source ? 0 : 2, port);
    }
    if (header.size() < sum_at + 2 || ip.protocol == protocol::icmp) return;
    const bool udp = ip.protocol == protocol::udp;
    if (udp && header.u16(sum_at) == 0) return;
    change.add(static_cast<uint16_t>(~header.u16(sum_at)));
    header.set_u16(sum_at, udp ? change.udp_field() : change.field());
}

class LoadBalancer final : public Function {
public:
    using Function::Function;

    void load(Bytes given) override {
        auto rules = decode<BalancerRules>(given);
        Index index;
        const auto check_output = [&](size_t output) {
            require(output < context_.setup.outputs, Status::no_such_output);
        };
        check_output(rules.others.value_or(0));
        for (Service& service : rules.services) {
            check_output(service.reply_output);
            for (const Point& point : service.points) expect(point.backend < service.backends.size());
            index.services[place_of(service.address, service.protocol, service.port)] = &service;
            for (const Backend& backend : service.backends) {
                check_output(backend.output);
                expect(backend.id != 0);
                index.backends[backend.id] = {&service, &backend};
                if (backend.address.version == 0) continue;
                expect(backend.address.version == service.address.version &&
                       (service.protocol == protocol::tcp || service.protocol == protocol::udp));
                index.repliers[place_of(backend.address, service.protocol, port_of(service, backend))].push_back(
                    {&service, &backend});
            }
        }
        rules_ = std::move(rules);
        index_ = std::move(index);
    }

    void process(Packet* packets, size_t count) override {
        Datagram datagrams[limits::group];
        size_t homes[limits::group];
        for (size_t i = 0; i < count; ++i) {
            if (datagrams[i].read(packets[i].bytes, packets[i].size)) {
                homes[i] = flows_.prefetch(datagrams[i].key);
            } else {
                packets[i].reject(Reason::malformed);
            }
        }
        for (size_t i = 0; i < count; ++i) {
            if (packets[i].verdict.reason == Reason::ok)
                packets[i].reject(balance(packets[i], datagrams[i], homes[i]));
        }
    }

    void describe(Json& counters) override { flows_.describe(counters, "flows"); }

private:
    struct Target {
        Service* service = nullptr;
        const Backend* backend = nullptr;
    };

    struct Index {
        FlatMap<Service*> services;
        FlatMap<Target> backends;
        FlatMap<std::vector<Target>> repliers;
    };

    // Filed under the key of the client's packets.
    struct Flow {
        uint64_t backend = 0;
        FlowProgress progress;

        auto fields() { return std::tie(backend, progress); }
    };
    using Entry = Table<FlowKey, Flow>::Entry;

    // What is to be done with a packet.
    struct BackendChoice {
        uint64_t backend = 0;
        bool reply = false;

        auto fields() { return std::tie(backend, reply); }
    };

    static uint16_t port_of(const Service& service, const Backend& backend) {
        return backend.port != 0 ? backend.port : service.port;
    }
    static uint64_t place_of(const Address& address, uint64_t protocol, uint64_t port) {
        return hash_value(std::array{address.high, address.low, address.version << 32 | protocol << 16 | port}, 0) |
               1;
    }

    // The most specific.
    Service* find_service(const FlowKey& key) {
        const uint16_t port = has_ports(key.protocol) ? key.destination_port : 0;
        for (const Address& address : {key.destination(), Address()}) {
            for (const auto& [protocol, number] :
                 {std::pair<uint8_t, uint16_t>{key.protocol, port}, {key.protocol, 0}, {0, 0}}) {
                Service** found = index_.services.find(place_of(address, protocol, number));
                if (found != nullptr && (*found)->address == address) return *found;
            }
        }
        return nullptr;
    }

    // The flow that a backend's packet answers.
    Entry* find_answered(const FlowKey& key) {
        const auto* targets = index_.repliers.empty()
                                  ? nullptr
                                  : index_.repliers.find(place_of(key.source(), key.protocol, key.source_port));
        if (targets == nullptr) return nullptr;
        for (const auto& [service, backend] : *targets) {
            FlowKey asked = key.reversed();
            asked.set_destination(service->address);
            asked.destination_port = service->port;
            Entry* entry = flows_.find(asked);
            if (entry != nullptr && entry->value.backend == backend->id) return entry;
        }
        return nullptr;
    }

    static const Backend& choose(Service& service, const FlowKey& key) {
        const std::vector<Point>& points = service.points;
        const auto place = static_cast<uint32_t>(hash_value(key, 0));
        const auto before = [&](const Point& point) { return point.place < place; };
        const size_t index = service.round_robin
                                 ? service.turn++
                                 : std::partition_point(points.begin(), points.end(), before) - points.begin();
        return service.backends[points[index % points.size()].backend];
    }

    // A flow moves only if its backend has left the rules. With no backend in the BackendChoice, the packet is no
    // service's.
    Reason find_way(const Datagram& datagram, size_t home, BackendChoice& choice) {
        Entry* entry = flows_.find(datagram.key, home);
        if (entry == nullptr || index_.backends.find(entry->value.backend) == nullptr ||
            (entry->value.progress.over() && datagram.opens())) {
            entry = find_answered(datagram.key);
            choice.reply = entry != nullptr;
        }
        if (entry == nullptr) {
            Service* service = find_service(datagram.key);
            if (service == nullptr) return Reason::ok;
            if (service->points.empty()) return Reason::no_route;
            entry = &flows_.put(datagram.key, context_.now + 1, home);
            entry->value.backend = choose(*service, datagram.key).id;
        }
        choice.backend = entry->value.backend;

        // Where replies do not pass here, the client's own packets must show that the flow is alive.
        FlowProgress& progress = entry->value.progress;
        if (index_.backends.find(choice.backend)->backend->address.version == 0)
            progress.answered = true, progress.finished |= 2;
        entry->expires = context_.now + progress.note(datagram, choice.reply);
        return Reason::ok;
    }

    Reason balance(Packet& packet, const Datagram& datagram, size_t home) {
        BackendChoice choice;
        std::optional<Datagram> cause;
        if (unlikely(datagram.ip.later_fragment)) {
            const auto* first = fragmented_.find(datagram.fragment().datagram);
            if (first == nullptr) return Reason::invalid;
            choice = first->value;
        } else if (unlikely(datagram.is_error())) {  // it goes the way that an answer to its cause would
            cause = datagram.quoted();
            const Entry* asked = cause ? flows_.find(cause->key.reversed()) : nullptr;
            const Entry* answered = cause && asked == nullptr ? find_answered(cause->key.reversed()) : nullptr;
            if (asked != nullptr || answered != nullptr)
                choice = {(asked != nullptr ? asked : answered)->value.backend, asked == nullptr};
        } else if (const Reason reason = find_way(datagram, home, choice); reason != Reason::ok) {
            return reason;
        }
        if (unlikely(datagram.ip.fragment && !datagram.ip.later_fragment))
            fragmented_.put(datagram.fragment().datagram, context_.now + limits::unanswered_time).value = choice;

        const Target* target = index_.backends.find(choice.backend);
        if (target == nullptr) {
            packet.verdict.output = rules_.others.value_or(0);
            return rules_.others ? Reason::ok : Reason::no_route;
        }
        const auto [service, backend] = *target;
        packet.verdict.output = choice.reply ? service->reply_output : backend->output;
        if (backend->address.version == 0) return Reason::ok;
        const Address& address = choice.reply ? service->address : backend->address;
        const uint16_t port = choice.reply ? service->port : port_of(*service, *backend);
        translate(datagram, choice.reply, address, port);
        packet.changed = datagram.ip.payload_offset + datagram.header.size();
        if (cause) {
            const Bytes quote = datagram.payload.first((cause->ip.payload_offset + cause->header.size()));
            Checksum sum = Checksum::resume(datagram.header.u16(2)).remove(quote);
            translate(*cause, !choice.reply, address, port);
            datagram.header.set_u16(2, sum.add(quote).field());
            packet.changed += quote.size();
        }
        return Reason::ok;
    }

    BalancerRules rules_;
    Index index_;
    Table<FlowKey, Flow> flows_{context_};
    Table<FlowKey, BackendChoice> fragmented_{context_, limits::datagrams};
};

}  // namespace

extern const Kind load_balancer_kind{"balancer", make<LoadBalancer>, limits::header_copy_size, true, true};

}  // namespace egw::function
