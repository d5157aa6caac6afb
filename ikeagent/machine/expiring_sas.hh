// SAs that belong to no tunnel any more, and have a little while to live.
#pragma once

#include <map>
#include <set>

#include "machine/context.hh"

namespace egw::agent {

class ExpiringSas {
public:
    explicit ExpiringSas(Context& context) : context_(context) {}

    // A closed IKE SA, to answer its last request if that comes again.
    void keep_sa(uint64_t sa, std::vector<Buffer> last_response);
    bool receive(uint64_t sa, const Datagram& datagram);  // false if it is none of these

    // A Child SA that has been replaced, to take its last packets.
    void keep_child(uint32_t child);

    // A Child SA from before the agent started. It carries traffic until its peer has a new one, or it is old.
    void inherit(uint32_t child, const Address& peer, Duration lifetime);
    void peer_has_new_child(const Address& peer);
    void end_inherited(const Address& peer);  // at once; with no address, those of every peer

    // For a new Child SA, in the rare case that one from before has its SPI.
    void remove_conflicting(uint32_t child);

    void advance();
    Time deadline() const;

private:
    Context& context_;
    std::unordered_map<uint64_t, std::vector<Buffer>> responses_;
    std::multimap<Time, uint64_t> sas_;
    std::multimap<Time, uint32_t> children_;
    std::multimap<Address, uint32_t> inherited_by_peer_;
    std::set<uint32_t> inherited_;
};

}  // namespace egw::agent
