// StaticIPLookup(PREFIX [GATEWAY] OUTPUT, ...)
//
// Sends each packet to the OUTPUT of the longest PREFIX that holds its next hop, which becomes GATEWAY if
// the route has one. It drops a packet with no route. The search is linear. Handlers: table, lookup ADDRESS.
#include "elements/stock.hh"

namespace miniclick {
namespace {

struct Route {
    Prefix prefix;
    IpAddress gateway;
    uint16_t output;
};

std::optional<Route> parse_route(std::string_view text) {
    const std::vector<std::string_view> words = split_words(text);
    if (words.size() != 2 && words.size() != 3) return std::nullopt;
    const std::optional<Prefix> prefix = parse_prefix(words[0]);
    const std::optional<IpAddress> gateway = words.size() == 2 || words[1] == "-" ? 0 : parse_ip_address(words[1]);
    const std::optional<int64_t> output = parse_integer(words.back());
    if (!prefix || !gateway || !output || *output < 0 || *output >= int64_t{limits::ports}) return std::nullopt;
    return Route{*prefix, *gateway, static_cast<uint16_t>(*output)};
}

// Pads with tabs, and at least one, as FastClick's table is laid out.
void append_column(std::string& table, const std::string& text, size_t width) {
    table += text + std::string(std::max<size_t>(1, (width - std::min(width, text.size()) + 7) / 8), '\t');
}

class StaticIPLookup final : public StockElement {
public:
    StaticIPLookup() : StockElement("StaticIPLookup", "1/-") {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        for (size_t i = 0; i < conf.size(); ++i) {
            const std::optional<Route> route = parse_route(conf[i]);
            if (!route)
                return errh->error("argument %zu: expected an IPv4 PREFIX, perhaps a GATEWAY, and an OUTPUT",
                                   i + 1);
            if (route->output >= noutputs())
                return errh->error("argument %zu: expected an OUTPUT that is in use", i + 1);
            const auto same = [&](const Route& other) { return other.prefix.same_network(route->prefix); };
            if (const auto earlier = std::ranges::find_if(routes_, same); earlier != routes_.end()) {
                errh->warning("argument %zu replaces an earlier route", i + 1);
                *earlier = *route;
            } else {
                routes_.push_back(*route);
            }
        }
        return 0;
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        classify(batch, [&](Packet* packet) {
            const Route* route = look_up(ip::next_hop(packet));
            if (route == nullptr) return no_output;
            if (route->gateway != 0) ip::set_next_hop(packet, route->gateway);
            return route->output;
        });
    }

    void add_handlers() override {
        add_reader("table", [this] { return table(); });
        Handler& lookup = declare_handler("lookup");
        lookup.takes_parameter = true;
        lookup.read = [this](const String& text, ErrorHandler* errh) -> String {
            const std::optional<IpAddress> address = parse_ip_address(trim(text));
            if (!address) errh->error("expected an IPv4 address");
            const Route* route = address ? look_up(*address) : nullptr;
            if (route == nullptr) return "-1";
            return std::to_string(route->output) + (route->gateway != 0 ? ' ' + ip_text(route->gateway) : "");
        };
    }

private:
    const Route* look_up(IpAddress address) const {
        const Route* best = nullptr;
        for (const Route& route : routes_) {
            if (route.prefix.contains(address) && (best == nullptr || route.prefix.mask > best->prefix.mask))
                best = &route;
        }
        return best;
    }

    std::string table() const {
        std::string text;
        for (const Route& route : routes_) {
            append_column(text, text_of(route.prefix), 24);
            append_column(text, route.gateway != 0 ? ip_text(route.gateway) : "-", 16);
            text += std::to_string(route.output) + '\n';
        }
        return text;
    }

    std::vector<Route> routes_;
};

const Exported<StaticIPLookup> exported_staticiplookup;

}  // namespace
}  // namespace miniclick
