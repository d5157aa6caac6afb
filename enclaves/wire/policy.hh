// What the tenant gives EnclaveIKE, in the encoding of wire/record.hh. The manifest's format number covers it.
#pragma once

#include "wire/channel.hh"
#include "wire/ike/proposal.hh"
#include "wire/sa.hh"

namespace egw::ike {

// As in an ID payload (RFC 7296 3.5).
struct Identity {
    uint8_t type = 0;
    Buffer data;

    auto fields() { return std::tie(type, data); }
};

// No two have the same name, or the same pair of identities, and a tunnel's own two differ. A tunnel with the
// selectors and the next hops of an earlier one is its backup.
struct TunnelRules {
    std::string name;
    Address peer;  // all zeros for any
    Identity local_id;
    Identity remote_id;
    uint32_t ike = 0;  // both are indexes in TunnelSection::proposals
    uint32_t esp = 0;
    Selectors local;
    Selectors remote;
    uint32_t credential = 0;  // index in Provisions::credentials
    std::optional<uint32_t>
        authorities;           // index in TunnelSection::authorities; none if the peer uses the pre-shared key
    uint64_t rekey_bytes = 0;  // under one SA, as are these two; all ones for no limit
    uint64_t rekey_packets = 0;
    uint64_t byte_limit = 0;

    auto fields() {
        return std::tie(name, peer, local_id, remote_id, ike, esp, local, remote, credential, authorities,
                        rekey_bytes, rekey_packets, byte_limit);
    }
};

// A proposal has a cipher, and integrity unless its ciphers are combined modes. One for IKE has a PRF and a
// group. One for ESP has ESN transforms, and groups only if it wants PFS.
struct TunnelSection {
    std::vector<Proposals> proposals;
    std::vector<std::vector<Buffer>> authorities;  // sets of DER certificates: of CAs, or of peers themselves
    std::vector<TunnelRules> tunnels;

    auto fields() { return std::tie(proposals, authorities, tunnels); }
};

// A tunnel that carries what the host routes into one interface. Only a backup has another's interface ID.
struct RouteBasedRules {
    uint32_t tunnel = 0;        // index in TunnelSection::tunnels
    uint32_t interface_id = 0;  // never 0

    auto fields() { return std::tie(tunnel, interface_id); }
};

// For a tunnel that has either of these.
struct AuthenticationRules {
    uint32_t tunnel = 0;           // index in TunnelSection::tunnels
    bool sha1_signatures = false;  // RSA may sign by RFC 7296 3.8's method 1
    std::optional<uint32_t> ppk;   // index in Provisions::credentials, of one with only a shared key (RFC 8784)
    Buffer ppk_id;

    auto fields() { return std::tie(tunnel, sha1_signatures, ppk, ppk_id); }
};

// We sign if there is a private key, and otherwise use the pre-shared key.
struct CredentialBytes {
    Bytes shared_key;
    Bytes private_key;                 // PKCS #8 DER, not encrypted
    std::vector<Buffer> certificates;  // DER certificates, our own first

    auto fields() { return std::tie(shared_key, private_key, certificates); }
};

struct Provisions {
    // An encoded TunnelSection. From format 5 on, the DER CRLs for each of its sets of authorities follow, a list
    // of RouteBasedRules and one of AuthenticationRules. Then comes the section of each feature in
    // enclaves/images/ike.cc.
    Bytes rules;
    std::vector<CredentialBytes> credentials;

    auto fields() { return std::tie(rules, credentials); }
};

}  // namespace egw::ike
