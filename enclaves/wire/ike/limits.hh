// Every limit of the control plane that an enclave or the agent enforces. docs/limits.md explains them to users.
#pragma once

#include <cstddef>

namespace egw::limits {

constexpr size_t tunnels = 10000;
constexpr size_t usual_tunnels = 1000;  // what the smaller images hold where a heap cannot grow
constexpr size_t children = 256;        // Child SAs under one IKE SA; twice as many while they are being rekeyed
constexpr long generations = 8;         // IKE SAs of one session, with those that are being replaced
constexpr size_t proposals = 32;
constexpr size_t transforms = 32;  // in one of our proposals

constexpr size_t half_open = 512;   // IKE SAs that a peer has begun and not authenticated
constexpr size_t init_size = 4096;  // of an IKE_SA_INIT message, which is kept until IKE_AUTH
constexpr size_t ike_size = 16384;  // of any other message, also when it comes in fragments
constexpr size_t ike_fragments = 64;
constexpr size_t ike_packet = 1280;  // the largest IP packet that we send a fragment in
constexpr size_t cookie_size = 64;   // RFC 7296 2.6

constexpr size_t identity_size = 512;
constexpr size_t certificates = 8;                // in a certificate chain
constexpr size_t certificate_chain_size = 10240;  // of our own, which must fit in IKE_AUTH
constexpr size_t named_authorities = 32;
constexpr size_t revocation_lists_size = 2 << 20;  // of all the CRLs in a policy
constexpr unsigned auth_lifetime = 10;             // seconds, that we give a peer which is to authenticate again

constexpr size_t provisions_size = 32 << 20;
constexpr size_t pairing_size = provisions_size;  // since that has every tunnel's selectors
constexpr size_t call_size = 1 << 20;             // of any other message to or from an enclave

}  // namespace egw::limits
