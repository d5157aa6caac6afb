#include "esp/manualsa.hh"

#include "esp/enclaveesp.hh"
#include "host/sa_text.hh"
#include "wire/ip.hh"

namespace egw {
namespace {

using Key = std::vector<uint8_t>;

// Hex digits, or Click's own \<hex> string.
struct KeyArg {
    static bool parse(const String& text, Key& key, const ArgContext& args) {
        if (view(text).find("\\<") == std::string_view::npos)
            return text_arg(host::parse_hex).parse(text, key, args);
        const String raw = cp_unquote(text);
        key.assign(raw.begin(), raw.end());
        return true;
    }
};

int copy_key(const char* keyword, const Key& key, size_t size, const Suite& suite, uint8_t* to,
             ErrorHandler* errh) {
    if (key.size() == size) {
        std::copy(key.begin(), key.end(), to);
        return 0;
    }
    if (size == 0) return errh->error("%s: expected none with %s", keyword, suite.name);
    return errh->error("%s: expected %d bytes (%d hex digits%s) for %s, not %d", keyword, static_cast<int>(size),
                       static_cast<int>(2 * size), suite.auth_key_size == 0 ? ", the 4-byte salt last" : "",
                       suite.name, static_cast<int>(key.size()));
}

}  // namespace

void rejoin_selectors(Vector<String>& conf) {
    rejoin_lists(conf, [](std::string_view before, std::string_view argument) {
        return (before.starts_with("LOCAL_TS") || before.starts_with("REMOTE_TS")) &&
               argument.find_first_of(".:") < argument.find_first_of(" \t\r\n");
    });
}

int read_manual_sa(Args& args, host::ManualSa& sa, ErrorHandler* errh) {
    SaParameters& given = sa.parameters;
    Key key;
    Key auth_key;
    if (args.read_m("DIRECTION", text_arg(host::parse_direction), given.direction)
            .read_m("SPI", number_arg(limits::min_spi, UINT32_MAX), given.spi)
            .read_m("SUITE", text_arg(host::parse_suite), given.suite)
            .read("KEY", KeyArg(), key)
            .read("AUTH_KEY", KeyArg(), auth_key)
            .read_m("LOCAL", text_arg(host::parse_address), given.local)
            .read_m("REMOTE", text_arg(host::parse_address), given.remote)
            .read_m("LOCAL_TS", text_arg(host::parse_selectors), sa.local)
            .read_m("REMOTE_TS", text_arg(host::parse_selectors), sa.remote)
            .read("ACTION", text_arg(host::parse_action), given.action)
            .read("NEXT_HOP", text_arg(host::parse_address), given.next_hop)
            .read("ESN", flag_arg(), given.esn)
            .read("SEQ", number_arg(0, UINT64_MAX), given.first_sequence)
            .read("WINDOW", number_arg(limits::min_window, limits::max_window), given.window)
            .read("LIFE_BYTES", number_arg(1, UINT64_MAX), given.byte_limit)
            .read("UDP_PORT", number_arg(1, UINT16_MAX), given.local_udp_port)
            .read("REMOTE_UDP_PORT", number_arg(1, UINT16_MAX), given.remote_udp_port)
            .read("MTU", number_arg(limits::min_ipv4_mtu, limits::packet_size), given.mtu)
            .read("CLAMP_MSS", flag_arg(), given.clamp_mss)
            .read("DF", text_arg(host::parse_dont_fragment), given.dont_fragment)
            .read("DSCP", text_arg(host::parse_dscp), given.dscp)
            .complete() < 0) {
        return -1;
    }
    if (given.remote_udp_port == 0) given.remote_udp_port = given.local_udp_port;
    const Suite& suite = suites[given.suite];
    if (copy_key("KEY", key, suite.key_size, suite, sa.keys.key, errh) < 0 ||
        copy_key("AUTH_KEY", auth_key, suite.auth_key_size, suite, sa.keys.auth_key, errh) < 0) {
        return -1;
    }
    const char* fault = validation_error(given, sa.local, sa.remote);
    return fault == nullptr ? 0 : errh->error("%s", fault);
}

int ManualSA::configure(Vector<String>& conf, ErrorHandler* errh) {
    EnclaveESP* esp = nullptr;
    host::ManualSa sa;
    rejoin_selectors(conf);
    Args args(conf, this, errh);
    if (read_manual_sa(args.read_mp("ENCLAVE", ElementCastArg("EnclaveESP"), esp), sa, errh) < 0) return -1;
    esp->declare(std::move(sa), this);
    return 0;
}

}  // namespace egw
