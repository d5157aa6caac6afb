// An upgrade: a function's state moves to a fresh enclave on the same machine, over the attested channel, if the
// manifest of its rules names both measurements.
//
//   old  hello        new  answer
//   old  proof        new  reply
//   old  record       new  reply     as often as it takes: the state, a part at a time
//   old  record       new  reply     `complete`; the new one replies only if it can run with all of it
//   old  record                      `go`, made as the old one retires for good
//
// The new one takes no packet before `go`, and the old one makes none if it has taken any since the hello. So there
// are never two that go on from the same state, and until that last step a failure leaves the old one running.
#pragma once

#include "function/instance.hh"

namespace egw::function {

enum class MigrationStep : uint8_t { part, last_part, complete, go };

class MigrationSource {
public:
    // True in `retired` once the state is the other's.
    Buffer take(Instance& instance, Bytes message);
    bool retired() const { return retired_; }

private:
    Buffer next_record(Instance& instance);
    void save_more(Instance& instance);

    channel::Initiator channel_{Role::function, Role::function};
    uint64_t changes_ = 0;
    uint64_t replies_ = 0;
    SecretBytes unsent_;
    size_t sent_ = 0;
    size_t table_ = 0;  // these two say where the next entry is
    size_t place_ = 0;
    bool complete_ = false;
    bool retired_ = false;
};

class MigrationTarget {
public:
    Buffer take(Instance& instance, Bytes message);

    // From the proof until `go`, and for good if that does not come.
    bool under_way() const { return channel_.has_tenant() && !arrived_; }

private:
    void restore(Instance& instance, Reader reader);

    channel::Responder channel_{Role::function, Role::function};
    SecretBytes received_;
    bool has_state_ = false;
    bool arrived_ = false;
};

}  // namespace egw::function
