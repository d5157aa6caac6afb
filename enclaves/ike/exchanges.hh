// The exchanges, one to a file. Each has up to three steps: `build_request` makes our request, `process_request`
// takes the peer's and makes the response, and `process_response` takes the response to ours. A step that fails
// throws Failure.
#pragma once

#include "ike/rejection.hh"
#include "ike/state.hh"
#include "wire/ike/limits.hh"

namespace egw::ike {

// What they share, in exchanges.cc.

constexpr size_t nonce_size = 32;

struct KePayload {
    uint16_t group = 0;  // 0 with no KE payload
    Bytes value;
};

// A new SA with an SPI of its own, not yet in the state.
IkeSa make_sa(State& state, bool initiator);
IkeSa& insert_sa(State& state, IkeSa sa);

// Derives its keys, and returns the rest.
DerivedKeys derive_sa_keys(IkeSa& sa, const IkeSuite& suite, SecretBytes skeyseed, Bytes nonces);

// The same before IKE_AUTH, which keeps the rest in the SA's Handshake.
void derive_handshake_keys(IkeSa& sa, IkeSuite suite, SecretBytes skeyseed);

// Wraps SK_d, and tells the agent.
NewSa& report_new_sa(ExchangeContext& context, IkeSa& sa, SecretBytes sk_d);

Header header_for(const IkeSa& sa, Exchange exchange, uint32_t id, bool response);
void send_request(ExchangeContext& context, Request request, const PayloadWriter& writer);
void send_response(ExchangeContext& context, const Header& request, const PayloadWriter& writer);

// What to offer in CREATE_CHILD_SA. The peer is known to understand additional key exchanges only if its IKE SA had
// one.
Proposals proposals_to_offer(const IkeSa& sa, const Proposals& proposals);

Payloads read_payloads(PayloadType first, Bytes bytes);
Bytes read_nonce(const Payloads& payloads);
KePayload read_ke_payload(const Payloads& payloads);
std::optional<uint32_t> read_auth_lifetime(const Payloads& payloads);

// The group for our KE payload: the one that the peer asked for, if it did, or else `usual`.
uint16_t group_to_try(const ExchangeContext& context, const Proposals& proposals, uint16_t usual);

// A responder's side of the key exchange: the body of its KE payload, and the shared secret. It fails with
// INVALID_KE_PAYLOAD if the peer's value is in another group than the chosen one.
crypto::KeyExchange::Response respond_to(const KePayload& peer, const Proposal& chosen);

// The same for the next of `groups`, which it removes.
crypto::KeyExchange::Response respond_to_next(const Payloads& payloads, std::vector<uint16_t>& groups);

// An initiator's: the body of its KE payload, and then the shared secret.
Buffer initiate(OwnKeyExchange& own);
SecretBytes complete(OwnKeyExchange& own, const KePayload& peer);

namespace sa_init {
void build_request(ExchangeContext& context);  // for the first time or again
void process_request(State& state, const Call& call, const Header& header, Reply& reply);
void process_response(ExchangeContext& context, const Header& header);
}  // namespace sa_init

namespace intermediate {
void build_next_request(ExchangeContext& context);  // which is IKE_AUTH's once no key exchange is left
void process_request(ExchangeContext& context, const Header& header, const DecryptedMessage& plain);  // it responds
void process_response(ExchangeContext& context, Request& request, const Header& header,
                      const DecryptedMessage& plain);
Buffer int_auth(const IkeSa& sa);  // for the end of the signed octets
}  // namespace intermediate

namespace auth {
void build_request(ExchangeContext& context);
PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads);
void process_response(ExchangeContext& context, Request& request, const Payloads& payloads);
}  // namespace auth

// The Child SA's part of IKE_AUTH and of CREATE_CHILD_SA.
namespace child {
std::string name_of(const Proposal& suite);  // as in `suites`
Request add_request_payloads(const ExchangeContext& context, const Tunnel& tunnel, Exchange exchange,
                             PayloadWriter& writer);
void build_request(ExchangeContext& context);
void process_request(ExchangeContext& context, const Payloads& payloads, PayloadWriter& writer);
void process_response(ExchangeContext& context, Request& request, const Payloads& payloads);
void deliver(ExchangeContext& context, bool we_asked, NegotiatedSa made);
}  // namespace child

namespace rekey {
void build_request(ExchangeContext& context);
PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads);
void process_response(ExchangeContext& context, Request& request, const Payloads& payloads);
void replace_sa(ExchangeContext& context, bool we_asked, NegotiatedSa made);
}  // namespace rekey

// The rest of both kinds of CREATE_CHILD_SA. Each of these makes the SA, or else goes on to its next key exchange.
namespace followup {
NegotiatedSa negotiate(const Proposal& suite, SecretBytes secret, Bytes initiator_nonce, Bytes responder_nonce);
void continue_as_responder(ExchangeContext& context, NegotiatedSa made, PayloadWriter& writer);
void continue_as_initiator(ExchangeContext& context, Request& request, NegotiatedSa made, const Payloads& payloads);
PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads);
void process_response(ExchangeContext& context, Request& request, const Payloads& payloads);
}  // namespace followup

namespace informational {
void build_request(ExchangeContext& context);
PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads);
void process_response(ExchangeContext& context, const Request& request, const Payloads& payloads);
PayloadWriter& add_ike_deletion(PayloadWriter& writer);
}  // namespace informational

}  // namespace egw::ike
