// ARPResponder(PREFIX... ETHER, ...)
//
// Answers ARP requests, which come with their Ethernet header, for any address in a PREFIX with its ETHER.
// The longest prefix wins. Other frames go to output 1, if there is one. Handler: table.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class ARPResponder final : public StockElement {
public:
    ARPResponder() : StockElement("ARPResponder", with_rejects) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        for (size_t i = 0; i < conf.size(); ++i) {
            if (!add_entries(conf[i])) {
                return errh->error(
                    "argument %zu: expected IPv4 addresses or prefixes, each given once, then an Ethernet address",
                    i + 1);
            }
        }
        std::ranges::stable_sort(entries_, std::greater(), [](const Entry& entry) { return entry.prefix.mask; });
        return 0;
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        filter(batch, [&](Packet* frame) { return answer(frame); });
    }

    void add_handlers() override {
        add_reader("table", [this] {
            std::string text;
            for (const Entry& entry : entries_)
                text += text_of(entry.prefix) + ' ' + text_of(entry.ethernet) + '\n';
            return text;
        });
    }

private:
    struct Entry {
        Prefix prefix;
        EthernetAddress ethernet;
    };

    bool add_entries(std::string_view text) {
        std::vector<std::string_view> words = split_words(text);
        if (words.size() < 2) return false;
        const std::optional<EthernetAddress> ethernet = parse_ethernet_address(words.back());
        words.pop_back();
        for (const std::string_view word : words) {
            const std::optional<Prefix> prefix = parse_prefix(word);
            if (!prefix || !ethernet) return false;
            const Entry added{*prefix, *ethernet};
            const auto same = [&](const Entry& entry) { return entry.prefix.same_network(added.prefix); };
            if (std::ranges::any_of(entries_, same)) return false;
            entries_.push_back(added);
        }
        return true;
    }

    Packet* answer(Packet* request) const {
        if (!arp::is_message(request, arp::request)) return nullptr;
        const IpAddress wanted = get_u32(request->data() + arp::target_ip);
        const auto entry =
            std::ranges::find_if(entries_, [&](const Entry& one) { return one.prefix.contains(wanted); });
        if (entry == entries_.end()) return nullptr;
        const arp::Host asker = arp::sender_of(request);
        request->kill();
        return arp::make_message(arp::reply, asker.ethernet, {entry->ethernet, wanted}, asker);
    }

    std::vector<Entry> entries_;
};

const Exported<ARPResponder> exported_arpresponder;

}  // namespace
}  // namespace miniclick
