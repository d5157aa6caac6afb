// An enclave's Status, as an exception with a message for people.
#pragma once

#include <stdexcept>

#include "wire/status.hh"

namespace egw::host {

// Where an added SA is the cause, `failed_index` is its index.
struct Refusal : std::runtime_error {
    static constexpr size_t no_index = ~uint32_t{0};
    explicit Refusal(Status status, size_t failed_index = no_index);

    Status status;
    size_t failed_index;
};

// There is no enclave yet to take the call.
struct NotReady : std::runtime_error {
    explicit NotReady(const char* why = "the enclave was lost, and is being rebuilt") : std::runtime_error(why) {}
};

// For the errors that a program acts on, a word that stays the same whatever the message. Otherwise null.
const char* code_of(const std::exception& error);

inline void require_ok(Status status, size_t failed_index = Refusal::no_index) {
    if (status != Status::ok) throw Refusal(status, failed_index);
}

}  // namespace egw::host
