// Tells which application protocols a flow carries, for the rules that name one.
#pragma once

#include "function/inspection/dns.hh"

namespace egw::function {

// Bits, since TLS may follow or carry another. Signed rule sets have these numbers.
namespace application {
constexpr uint8_t http = 1, tls = 2, dns = 4, ssh = 8, ftp = 16, smtp = 32, smb = 64;
}

// By the first bytes that one end has sent since the other spoke. HTTP and TLS are known by their parsers.
inline uint8_t application_of(Text start, bool from_server, uint16_t server_port) {
    const auto among = [&](std::initializer_list<Text> words) {
        return std::any_of(words.begin(), words.end(), [&](Text word) { return begins_like(start, word); });
    };
    if (begins_like(start, "ssh-")) return application::ssh;                                         // RFC 4253 4.2
    if (start.size() >= 8 && start[0] == 0 && start.substr(5, 3) == "SMB") return application::smb;  // MS-SMB2 2.1
    if (from_server) {  // the greetings are alike (RFC 959 5.4, RFC 5321 3.1)
        if (!begins_like(start, "220")) return 0;
        return server_port == 21                         ? application::ftp
               : server_port == 25 || server_port == 587 ? application::smtp
                                                         : 0;
    }
    if (among({"ehlo", "helo"})) return application::smtp;
    constexpr uint16_t pop3_port = 110;
    return among({"user ", "feat\r", "auth tls", "auth ssl", "syst\r"}) && server_port != pop3_port
               ? application::ftp
               : 0;
}

}  // namespace egw::function
