// The common case, in few instructions: IPv4 with no options inside and outside, AES-GCM, and an SA that terminates
// and is far from its limits. It rejects nothing. A step stops at the first packet that is not the common case, and
// leaves that one and the rest to inbound.cc and outbound.cc. fast_path_test.cc holds the two ways equal.
#pragma once

#include "esp/packet_copy.hh"
#include "esp/sa_database.hh"

namespace egw::esp::fast_path {

struct Packet {
    PacketCopy copy;
    Sa* sa;               // until a step has found it, null or a candidate
    MutableBytes text;    // what the cipher works on. The ICV follows it.
    MutableBytes result;  // for the host
    uint64_t sequence;    // of one that arrives
    uint16_t mtu;         // of one that leaves
    AeadInput aead;
    alignas(16) uint8_t computed_icv[gcm_icv_size];
};

// The steps that can stop return the number of packets that they have served.

// Checks each packet, finds its SA, gives it a sequence number, and puts headers and trailer around it.
size_t encapsulate(Packet* packets, const Input* inputs, size_t count, const SaDatabase& database,
                   uint32_t interface_id);

// Checks each packet's outer headers, finds its SA, and turns away a plain replay.
size_t prepare_decryption(Packet* packets, size_t count, const SaDatabase& database);

// Checks each decrypted packet's ICV, trailer, header and selectors, and then takes its sequence number.
size_t decapsulate(Packet* packets, size_t count, const SaDatabase& database);

// Of many SAs, few are in cache. These two give each packet a candidate, and wait for all of those at once.
void prefetch_outbound_sas(Packet* packets, size_t count, const SaDatabase& database);
void prefetch_inbound_sas(Packet* packets, size_t count, const SaDatabase& database);

}  // namespace egw::esp::fast_path
