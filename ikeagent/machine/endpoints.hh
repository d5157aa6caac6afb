// A tenant's endpoints, and the one way in which they bear on IKE: what would put a forwarded Child SA into use
// waits, briefly, until they have its keys. Meanwhile the old one carries the traffic.
#pragma once

#include <list>

#include "machine/endpoint_link.hh"

namespace egw::agent {

class Endpoints {
public:
    Endpoints(Context& context, ExpiringSas& expiring_sas) : context_(context), expiring_sas_(expiring_sas) {}

    std::set<std::string> configure(const TenantSettings& settings);  // gives the tunnels to rekey
    void attach(const std::vector<InstalledChild>& installed);
    void stop();
    void reset();

    // Returns the link if it has now been made.
    const EndpointLink* receive(const Datagram& datagram);

    // Sends Context::forwarded_sas, and withholds the datagrams among the actions from this index on.
    void send_forwarded_sa(size_t first_action);

    void advance();
    Time deadline() const;

    EndpointLink* find(const Address& address);
    const std::map<std::string, EndpointLink>& links() const { return links_; }

private:
    struct HeldDatagrams {
        Time until;
        std::vector<std::pair<std::string, uint64_t>> records{};  // by endpoint
        std::vector<Datagram> datagrams{};
    };

    void release();

    Context& context_;
    ExpiringSas& expiring_sas_;
    std::map<std::string, EndpointLink> links_;
    std::list<HeldDatagrams> held_datagrams_;  // the oldest first
    bool attached_ = false;
};

}  // namespace egw::agent
