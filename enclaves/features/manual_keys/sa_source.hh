// Takes SAs whose keys the host knows. An enclave that has taken one takes no tenant, and the reverse.
#pragma once

#include "esp/state.hh"
#include "features/manual_keys/key_usage_table.hh"
#include "features/manual_keys/messages.hh"

namespace egw::esp::manual_keys {

class ManualKeySource final : public SaSource {
public:
    explicit ManualKeySource(State& state) : state_(state) { state.database.track_keys(key_usage_); }

    bool in_use() const override { return took_key_; }
    Buffer process_channel_message(Bytes /*message*/) override { throw Refused{Status::has_manual_keys}; }

    // `host_change` is a SaChange in host memory.
    Status change_sas(const void* host_change, uint32_t& failed_index);

private:
    Status read_sa(const ManualSaRequest* host, SaDatabase::Owner& sa) const;

    State& state_;
    KeyUsageTable key_usage_;
    bool took_key_ = false;
};

}  // namespace egw::esp::manual_keys
