// An enclave's Status, as an exception with a message for people.
#pragma once

#include <stdexcept>

#include "wire/status.hh"

namespace egw::host {

// Where an added SA is the cause, `culprit` is its index.
struct Refusal : std::runtime_error {
    static constexpr size_t nobody = ~uint32_t{0};
    explicit Refusal(Status status, size_t culprit = nobody);

    Status status;
    size_t culprit;
};

// An enclave that was lost is being loaded again.
struct NotReady : std::runtime_error {
    NotReady() : std::runtime_error("the enclave was lost, and is being rebuilt") {}
};

// For the errors that a program acts on, a word that stays the same whatever the message. Otherwise null.
const char* code_of(const std::exception& error);

inline void require_ok(Status status, size_t culprit = Refusal::nobody) {
    if (status != Status::ok) throw Refusal(status, culprit);
}

}  // namespace egw::host
