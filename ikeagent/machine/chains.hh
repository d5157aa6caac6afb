// A tenant's chains: a channel from EnclaveIKE to each stage, and a set of SAs for each chained tunnel.
//
// The stages are in the router, so the work is a series of requests to it. Whoever does the I/O takes one from
// `next`, and answers it with `on_reply` or `on_refusal`. A round of them runs every second:
//
//   list the stages
//   for each chain     hello and proof, for each stage whose enclave is new
//                      if a stage is new or the SAs are due: a record for each stage, install, send
//   remove the SAs that have been replaced
//
// A new set receives everywhere before it sends anywhere, and the old one receives for a while longer.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "machine/context.hh"

namespace egw::agent {

struct ListStages {};

struct StageMessage {
    std::string element;
    Buffer message;
};

using SaActions = std::vector<std::variant<Install, Expire, SaCommand>>;
using RouterRequest = std::variant<ListStages, StageMessage, SaActions>;

struct RouterReply {
    std::map<std::string, uint64_t> stages{};  // a number for each stage's enclave, by element; 0 if it is lost
    Buffer message{};                          // from a stage
};

class Chains {
public:
    struct Chain {
        std::vector<std::string> functions;
        Duration lifetime{};
        std::vector<uint32_t> spis{};
        std::vector<uint64_t> enclaves{};  // that its SAs run through
        Time renew_at{};
        std::string error{};

        bool up() const { return error.empty() && !enclaves.empty(); }
    };

    // After each pairing. It takes the SAs that lead to stages out of `installed`.
    void attach(host::IkeEnclave& enclave, const TenantSettings& settings, std::vector<InstalledChild>& installed);

    // Null if nothing is to be done before the deadline.
    const RouterRequest* next(Time now);
    void on_reply(RouterReply reply);
    bool on_refusal(const std::string& error);  // false if no one chain is at fault; the round is then over
    std::vector<LogMessage> take_messages() { return std::exchange(messages_, {}); }

    void check_soon() { due_ = std::min(due_, round_began_ + timing::between_stage_repairs); }
    Time deadline() const { return chains_.empty() && replaced_.empty() ? never : due_; }

    const std::map<std::string, Chain>& all() const { return chains_; }  // by tunnel

private:
    struct Stage {
        std::string element;
        std::string function;
        uint32_t instance = 0;
        uint64_t connected_to = 0;  // the router's number for the enclave at the other end of its channel
    };

    struct Step {
        enum class Kind { list, hello, proof, record, install, send, remove };

        Kind kind;
        RouterRequest request;
        Stage* stage = nullptr;
    };

    struct Round {
        std::map<std::string, Chain>::iterator chain;  // the one in hand
        std::deque<Step> steps{};
        std::map<std::string, uint64_t> running{};
        std::set<Stage*> connected{};      // in this round
        std::vector<uint32_t> spis{};      // these two are of the set that is being installed
        std::vector<uint64_t> enclaves{};  //
        bool any_failed = false;
        bool removals_planned = false;
    };

    template <typename Work>
    void with_enclave(Work work);
    void plan_chain();
    void plan_new_sas();
    void plan_removals();
    void put_into_use();
    void finish_chain(const std::string& error);

    host::IkeEnclave* enclave_ = nullptr;
    std::map<std::string, std::vector<Stage>> functions_;
    std::map<std::string, Chain> chains_;
    std::map<uint32_t, Time> replaced_;  // SAs, and when to remove them
    std::unique_ptr<Round> round_;
    std::vector<LogMessage> messages_;
    Time due_{};
    Time round_began_{};
};

}  // namespace egw::agent
