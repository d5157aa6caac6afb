#include "function/migration.hh"

namespace egw::function {
namespace {

// The state is in pieces: its format and this, and then entries, each after the number of its table.
struct MigrationHeader {
    uint32_t capacity = 0;
    Time now = 0;
    Time floor = 0;
    Time offset = 0;
    uint64_t first_alert = 0;
    std::vector<std::string> alerts;

    auto fields() { return std::tie(capacity, now, floor, offset, first_alert, alerts); }
};

}  // namespace

Buffer MigrationSource::take(Instance& instance, Bytes message) {
    if (message.empty()) {
        *this = MigrationSource();
        changes_ = instance.changes;
        return channel_.hello(instance.manifest());
    }
    require(changes_ == instance.changes, Status::move_overtaken);
    if (message_type(message) == MessageType::answer) {
        Buffer proof = channel_.prove(instance.manifest(), message);
        const FunctionContext& context = instance.context;
        const auto& lines = context.alerts.lines();
        const MigrationHeader header{context.setup.capacity,
                                     context.now,
                                     context.clock.floor,
                                     context.clock.offset,
                                     context.alerts.total() - lines.size(),
                                     {lines.begin(), lines.end()}};
        unsent_ = encode<SecretBytes>(instance.kind.state_format, header, instance.state);
        return proof;
    }
    require(decode<uint64_t>(channel_.decrypt(message)) == replies_, Status::bad_record);
    try {
        Buffer record = next_record(instance);
        ++replies_;
        return record;
    } catch (...) {
        channel_.abandon();
        throw;
    }
}

void MigrationSource::save_more(Instance& instance) {
    State state;
    const std::vector<Migratable*>& tables = instance.context.tables;
    for (size_t size = 0; table_ < tables.size() && size < limits::migration_record;) {
        State entry;
        if (tables[table_]->save(place_, entry)) {
            const SecretBytes bytes = entry.finish();
            state.put(static_cast<uint8_t>(table_)).raw(bytes);
            size += bytes.size();
        } else {
            ++table_;
            place_ = 0;
        }
    }
    unsent_ = state.finish();
    sent_ = 0;
}

Buffer MigrationSource::next_record(Instance& instance) {
    if (sent_ == unsent_.size()) save_more(instance);
    if (unsent_.empty()) {
        Buffer record = channel_.encrypt(encode(complete_ ? MigrationStep::go : MigrationStep::complete));
        retired_ = std::exchange(complete_, true);
        return record;
    }
    const Bytes part = Bytes(unsent_).slice(sent_, std::min(limits::migration_record, unsent_.size() - sent_));
    sent_ += part.size();
    const MigrationStep step = sent_ == unsent_.size() ? MigrationStep::last_part : MigrationStep::part;
    return channel_.encrypt(join<SecretBytes>(encode(step), part));
}

Buffer MigrationTarget::take(Instance& instance, Bytes message) {
    if (message_type(message) != MessageType::record) {
        require(instance.changes == 0 && !channel_.has_tenant(), Status::has_policy);
        if (message_type(message) == MessageType::hello) return channel_.answer(message);
        channel_.check_proof(message);
        return channel_.records().encrypt(MessageType::reply, encode(channel_.last_received()));
    }
    const uint64_t next = channel_.last_received() + 1;
    try {
        const std::optional<SecretBytes> content = channel_.decrypt(message);
        if (!content || channel_.last_received() != next) throw Refused{Status::bad_record};
        Reader reader(*content);
        const auto step = reader.get<MigrationStep>();
        if (step == MigrationStep::go) {
            arrived_ = true;
            channel_.records() = {};
            return {};
        }
        if (step == MigrationStep::complete) {
            instance.resume();
        } else {
            const Bytes part = reader.rest();
            received_.insert(received_.end(), part.begin(), part.end());
            if (step == MigrationStep::last_part) restore(instance, Reader(std::exchange(received_, {})));
        }
    } catch (...) {  // no later record may pass one that failed
        channel_.records() = {};
        throw;
    }
    return channel_.records().encrypt(MessageType::reply, encode(next));
}

void MigrationTarget::restore(Instance& instance, Reader reader) {
    FunctionContext& context = instance.context;
    if (!std::exchange(has_state_, true)) {
        require(reader.get<uint16_t>() == instance.kind.state_format, Status::bad_version);
        auto header = reader.get<MigrationHeader>();
        require(header.capacity == context.setup.capacity, Status::wrong_capacity);
        const channel::VerifiedManifest& manifest = channel_.manifest();
        auto state = reader.get<InstanceState>();

        // Anyone can sign a manifest that names their own enclave. What that hands over must then be theirs too.
        require(state.tenant == manifest.tenant, Status::wrong_tenant);
        require(state.title == manifest.gateway, Status::wrong_title);
        require(state.version == manifest.serial && crypto::sha256(state.body) == manifest.rules,
                Status::bad_rules);
        instance.check_owner(manifest.tenant, state.title);
        instance.state = std::move(state);
        context.now = header.now;
        context.clock = {header.floor, header.offset};
        context.alerts.start_at(header.first_alert);
        for (std::string& line : header.alerts) context.alerts.add(std::move(line));
    }
    while (!reader.done()) {
        const auto table = reader.get<uint8_t>();
        expect(table < context.tables.size());
        context.tables[table]->restore(reader);
    }
}

}  // namespace egw::function
