// Name look-up. The C library's resolver would use the kernel's sockets, or ask a daemon of the host's. c-ares
// makes the ordinary socket calls, so its questions go through the tunnel.
#include <ares.h>
#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "preload/libc.hh"

using namespace egw::preload;

namespace {

constexpr int first_timeout = 2000, tries = 3;  // milliseconds, which double

const char* name_servers;  // null for those of /etc/resolv.conf

__attribute__((constructor)) void read_name_servers() {
    if (const char* given = std::getenv("ENCLAVEGW_NAME_SERVERS")) name_servers = strdup(given);
}

struct Host {
    int error = EAI_AGAIN;  // as getaddrinfo's
    std::string name;
    std::vector<in_addr> addresses;
};

void take_answer(void* argument, int status, int /*timeouts*/, hostent* found) {
    Host& host = *static_cast<Host*>(argument);
    const bool absent = status == ARES_ENOTFOUND || status == ARES_ENODATA || status == ARES_EBADNAME;
    host.error = status == ARES_SUCCESS ? 0 : absent ? EAI_NONAME : EAI_AGAIN;
    if (status != ARES_SUCCESS) return;
    host.name = found->h_name;
    for (char** address = found->h_addr_list; *address != nullptr; ++address)
        memcpy(&host.addresses.emplace_back(), *address, sizeof(in_addr));
}

// False once no question is open.
bool await_answers(ares_channel channel) {
    ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
    const int wanted = ares_getsock(channel, sockets, ARES_GETSOCK_MAXNUM);
    std::vector<pollfd> watched;
    for (int i = 0; i < ARES_GETSOCK_MAXNUM; ++i) {
        const auto bits = static_cast<unsigned>(wanted) >> i;
        const int events = ((bits & 1) != 0 ? POLLIN : 0) | ((bits >> ARES_GETSOCK_MAXNUM & 1) != 0 ? POLLOUT : 0);
        if (events != 0) watched.push_back({sockets[i], static_cast<short>(events), 0});
    }
    timeval left{};
    if (ares_timeout(channel, nullptr, &left) == nullptr) return false;
    poll(watched.data(), watched.size(), static_cast<int>(1000 * left.tv_sec + left.tv_usec / 1000 + 1));
    for (const pollfd& one : watched) {
        ares_process_fd(channel, (one.revents & ~POLLOUT) != 0 ? one.fd : ARES_SOCKET_BAD,
                        (one.revents & POLLOUT) != 0 ? one.fd : ARES_SOCKET_BAD);
    }
    ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    return true;
}

template <typename Ask>
Host resolve(Ask ask) {
    Host host;
    ares_options options{};
    options.timeout = first_timeout;
    options.tries = tries;
    ares_channel channel = nullptr;
    if (ares_init_options(&channel, &options, ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES) != ARES_SUCCESS) return host;
    const std::unique_ptr<ares_channeldata, void (*)(ares_channel)> owned(channel, ares_destroy);
    if (name_servers != nullptr && ares_set_servers_csv(channel, name_servers) != ARES_SUCCESS) return host;
    ask(channel, host);
    while (await_answers(channel)) {
    }
    return host;
}

Host by_name(const char* name) {
    return resolve(
        [&](ares_channel channel, Host& host) { ares_gethostbyname(channel, name, AF_INET, take_answer, &host); });
}

Host by_address(const void* address) {
    return resolve([&](ares_channel channel, Host& host) {
        ares_gethostbyaddr(channel, address, sizeof(in_addr), AF_INET, take_answer, &host);
    });
}

// Lays a hostent out in the caller's buffer, as the `_r` calls do.
int give_host(const Host& host, hostent* entry, char* buffer, size_t size, hostent** result, int* error) {
    *result = nullptr;
    *error = host.error == EAI_NONAME ? HOST_NOT_FOUND : host.error != 0 ? TRY_AGAIN : NETDB_INTERNAL;
    if (host.error != 0) return host.error == EAI_NONAME ? 0 : EAGAIN;
    const size_t count = host.addresses.size();
    const size_t needed = (count + 1) * sizeof(char*) + count * sizeof(in_addr) + host.name.size() + 1;
    void* start = buffer;
    if (std::align(alignof(char*), needed, start, size) == nullptr) return errno = ERANGE;
    auto* const list = static_cast<char**>(start);
    auto* const addresses = reinterpret_cast<in_addr*>(list + count + 1);
    auto* const name = reinterpret_cast<char*>(std::copy(host.addresses.begin(), host.addresses.end(), addresses));
    for (size_t i = 0; i <= count; ++i) list[i] = i < count ? reinterpret_cast<char*>(addresses + i) : nullptr;
    memcpy(name, host.name.c_str(), host.name.size() + 1);
    *entry = {name, list + count, AF_INET, sizeof(in_addr), list};
    *result = entry;
    *error = NETDB_SUCCESS;
    return 0;
}

hostent* give_host(const Host& host) {
    static thread_local hostent entry;
    static thread_local char buffer[2048];
    hostent* result = nullptr;
    give_host(host, &entry, buffer, sizeof buffer, &result, &h_errno);
    return result;
}

const Host no_such_host{EAI_NONAME, {}, {}};

}  // namespace

// The C library makes the entries, from each address in numbers, so that its `freeaddrinfo` frees them.
INTERPOSED int getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** result) {
    addrinfo numeric = hints != nullptr ? *hints : addrinfo{};
    const int flags = numeric.ai_flags;
    numeric.ai_flags = (flags | AI_NUMERICHOST) & ~AI_ADDRCONFIG;
    const int error = LIBC(getaddrinfo)(name, service, &numeric, result);
    if (error != EAI_NONAME || name == nullptr || (flags & AI_NUMERICHOST) != 0) return error;
    if (numeric.ai_family == AF_INET6 && (flags & AI_V4MAPPED) == 0) return EAI_NONAME;

    const Host host = by_name(name);
    if (host.error != 0 || host.addresses.empty()) return host.error != 0 ? host.error : EAI_NONAME;
    numeric.ai_flags &= ~AI_CANONNAME;
    std::unique_ptr<addrinfo, void (*)(addrinfo*)> entries(nullptr, freeaddrinfo);
    for (auto address = host.addresses.rbegin(); address != host.addresses.rend(); ++address) {
        char text[INET_ADDRSTRLEN];
        addrinfo* first = nullptr;
        inet_ntop(AF_INET, &*address, text, sizeof text);
        if (const int failure = LIBC(getaddrinfo)(text, service, &numeric, &first)) return failure;
        addrinfo* last = first;
        while (last->ai_next != nullptr) last = last->ai_next;
        last->ai_next = entries.release();
        entries.reset(first);
    }
    if ((flags & AI_CANONNAME) != 0) entries->ai_canonname = strdup(host.name.c_str());
    *result = entries.release();
    return 0;
}

INTERPOSED int getnameinfo(const sockaddr* address, socklen_t size, char* name, socklen_t name_size, char* service,
                           socklen_t service_size, int flags) {
    const int numeric = (flags | NI_NUMERICHOST) & ~NI_NAMEREQD;
    const int error = LIBC(getnameinfo)(address, size, name, name_size, service, service_size, numeric);
    if (error != 0 || name == nullptr || name_size == 0 || (flags & NI_NUMERICHOST) != 0) return error;
    const Host host = address->sa_family == AF_INET
                          ? by_address(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr)
                          : no_such_host;
    if (host.error != 0) return (flags & NI_NAMEREQD) != 0 ? host.error : 0;
    if (host.name.size() >= name_size) return EAI_OVERFLOW;
    memcpy(name, host.name.c_str(), host.name.size() + 1);
    return 0;
}

INTERPOSED int getaddrinfo_a(int /*mode*/, gaicb** /*requests*/, int /*count*/, sigevent* /*event*/) {
    errno = ENOSYS;
    return EAI_SYSTEM;
}

INTERPOSED hostent* gethostbyname(const char* name) {
    return give_host(by_name(name));
}

INTERPOSED hostent* gethostbyname2(const char* name, int family) {
    return give_host(family == AF_INET ? by_name(name) : no_such_host);
}

INTERPOSED hostent* gethostbyaddr(const void* address, socklen_t size, int family) {
    return give_host(family == AF_INET && size == sizeof(in_addr) ? by_address(address) : no_such_host);
}

INTERPOSED int gethostbyname_r(const char* name, hostent* entry, char* buffer, size_t size, hostent** result,
                               int* error) {
    return give_host(by_name(name), entry, buffer, size, result, error);
}

INTERPOSED int gethostbyname2_r(const char* name, int family, hostent* entry, char* buffer, size_t size,
                                hostent** result, int* error) {
    return give_host(family == AF_INET ? by_name(name) : no_such_host, entry, buffer, size, result, error);
}

INTERPOSED int gethostbyaddr_r(const void* address, socklen_t address_size, int family, hostent* entry,
                               char* buffer, size_t size, hostent** result, int* error) {
    const bool served = family == AF_INET && address_size == sizeof(in_addr);
    return give_host(served ? by_address(address) : no_such_host, entry, buffer, size, result, error);
}

// The C library's own resolver, which c-ares does not replace.
INTERPOSED int res_nsend() noexcept {
    h_errno = NO_RECOVERY;
    return to_libc(-ENOSYS);
}

INTERPOSED int res_send() noexcept __attribute__((alias("res_nsend")));
INTERPOSED int res_query() noexcept __attribute__((alias("res_nsend")));
INTERPOSED int res_nquery() noexcept __attribute__((alias("res_nsend")));
INTERPOSED int res_search() noexcept __attribute__((alias("res_nsend")));
INTERPOSED int res_nsearch() noexcept __attribute__((alias("res_nsend")));
INTERPOSED int res_querydomain() noexcept __attribute__((alias("res_nsend")));
INTERPOSED int res_nquerydomain() noexcept __attribute__((alias("res_nsend")));
