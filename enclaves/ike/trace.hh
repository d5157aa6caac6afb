// Tells the host what each message holds, if it asks. It gets no key, nonce or proof, and no notify's data.
#pragma once

#include "wire/ike_ecalls.hh"

namespace egw::ike {

void trace(const Call& call, Reply& reply, bool sent, const Header& header, Bytes payloads);

inline void trace_sent(const Call& call, Reply& reply, Header header, const PayloadWriter& writer) {
    header.first = writer.first();
    trace(call, reply, true, header, writer.bytes());
}

// Trust rule 8: a peer's traffic selectors may start with those of the very packet that made it ask.
void hide_traced_selectors(Reply& reply);

}  // namespace egw::ike
