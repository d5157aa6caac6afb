#include "esp/selector_index.hh"

namespace egw::esp {

bool SelectorIndex::Shape::operator<(const Shape& other) const {
    const auto rank = [](const Shape& shape) {
        return std::tie(shape.version, shape.remote_length, shape.local_length, shape.has_protocol,
                        shape.remote_ports, shape.local_ports);
    };
    return rank(*this) > rank(other);
}

// Only spreads entries: each is compared in full, and packets cannot add any.
uint64_t SelectorIndex::Shape::hash(const Flow& flow) const {
    const Address local = flow.source.address.prefix(local_length);
    const Address remote = flow.destination.address.prefix(remote_length);
    const uint64_t upper = (has_protocol ? uint64_t{flow.protocol} << 32 : 0) |
                           (local_ports == Ports::one ? uint64_t{flow.source.port} << 16 : 0) |
                           (remote_ports == Ports::one ? flow.destination.port : 0);
    const auto mix = [](uint64_t word, uint64_t odd) { return (word ^ word >> 32) * odd; };
    const uint64_t sum = mix(local.high, 0x9e3779b97f4a7c15) + mix(local.low, 0xc2b2ae3d27d4eb4f) +
                         mix(remote.high, 0x165667b19e3779f9) + mix(remote.low, 0xd6e8feb86659fd93) +
                         mix(upper, 0xff51afd7ed558ccd);
    return (sum ^ sum >> 32) | 1;
}

template <typename Visit>
void SelectorIndex::for_each_entry(const Sa& sa, Visit visit) {
    const auto ports = [](const Selector& one) {
        return one.any_port() ? Ports::any : one.first_port == one.last_port ? Ports::one : Ports::range;
    };
    for (const Selector& local : sa.local_selectors) {
        for (const Selector& remote : sa.remote_selectors) {
            if (!compatible(local, remote)) continue;
            const auto protocol = static_cast<uint8_t>(std::max(local.protocol, remote.protocol));
            const Shape shape{static_cast<uint8_t>(local.prefix.version),
                              static_cast<uint8_t>(remote.prefix_length),
                              static_cast<uint8_t>(local.prefix_length),
                              protocol != 0,
                              ports(remote),
                              ports(local)};
            const Flow sample{{local.prefix, local.first_port}, {remote.prefix, remote.first_port}, protocol};
            visit(shape, shape.hash(sample), local, remote);
        }
    }
}

void SelectorIndex::Bucket::refresh() {
    likeliest = entries.empty() ? nullptr : entries.back().sa;
    if (likeliest != nullptr && likeliest->local_selectors.size() + likeliest->remote_selectors.size() != 2)
        likeliest = nullptr;
}

void SelectorIndex::insert(Sa& sa) {
    for_each_entry(sa, [&](const Shape& shape, uint64_t hash, const Selector& local, const Selector& remote) {
        Bucket& bucket = shapes_[shape][hash];
        std::vector<Entry>& entries = bucket.entries;
        const auto older = [&](const Entry& entry) { return entry.sa->serial <= sa.serial; };
        entries.insert(std::partition_point(entries.begin(), entries.end(), older), {local, remote, &sa});
        bucket.refresh();
    });
}

void SelectorIndex::erase(const Sa& sa) {
    for_each_entry(sa, [&](const Shape& shape, uint64_t hash, const Selector&, const Selector&) {
        const auto table = shapes_.find(shape);
        if (table == shapes_.end()) return;
        if (Bucket* found = table->second.find(hash)) {
            std::vector<Entry>& entries = found->entries;
            const auto older = [&](const Entry& entry) { return entry.sa->serial < sa.serial; };
            const auto own = std::partition_point(entries.begin(), entries.end(), older);
            if (own != entries.end() && own->sa == &sa) entries.erase(own);
            found->refresh();
            if (entries.empty()) table->second.erase(hash);
        }
        if (table->second.empty()) shapes_.erase(table);
    });
}

void SelectorIndex::prefetch(const Flow& flow) const {
    for (const auto& [shape, table] : shapes_) {
        if (shape.version == flow.source.address.version) table.prefetch(shape.hash(flow));
    }
}

Sa* SelectorIndex::likeliest(const Flow& flow) const {
    for (const auto& [shape, table] : shapes_) {
        if (shape.version != flow.source.address.version) continue;
        if (const Bucket* found = table.find(shape.hash(flow))) return found->likeliest;
    }
    return nullptr;
}

Sa* SelectorIndex::find(const Flow& flow, const Address& peer, uint64_t leg) const {
    for (const auto& [shape, table] : shapes_) {
        if (shape.version != flow.source.address.version) continue;
        const Bucket* found = table.find(shape.hash(flow));
        if (found == nullptr) continue;
        for (auto entry = found->entries.rbegin(); entry != found->entries.rend(); ++entry) {
            if (matches(entry->local, flow, flow.source) && matches(entry->remote, flow, flow.destination) &&
                (peer.version == 0 || peer == entry->sa->parameters.remote) &&
                (leg == 0 || leg == entry->sa->leg)) {
                return entry->sa;
            }
        }
    }
    return nullptr;
}

}  // namespace egw::esp
