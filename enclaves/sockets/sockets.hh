// All that a program in an enclave needs: TCP sockets whose packets go straight into ESP, and its own frame.
// docs/programs.md is the guide.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "wire/address.hh"
#include "wire/channel.hh"

namespace egw::sockets {

class Tcp;
struct Watch;

// No call waits. Destroying a socket closes it: what has been sent is still delivered, unless some of what has
// arrived is unread, which resets the connection.
class Socket {
public:
    Socket();
    explicit Socket(std::unique_ptr<Tcp> tcp);
    Socket(Socket&& other) noexcept;
    Socket& operator=(Socket&& other) noexcept;
    ~Socket();

    // Of a listening socket: a connection, if one is waiting.
    std::optional<Socket> accept();

    // Each returns how many bytes it has moved, which may be none.
    size_t send(Bytes bytes);
    size_t send(std::string_view text) { return send(text_bytes(text)); }
    size_t receive(MutableBytes room);

    void finish_sending();

    bool ended() const;           // the peer has finished, and all has been read
    const char* failure() const;  // null unless it has failed, for good
    Address peer() const;

private:
    friend size_t poll(std::vector<Watch>& watches);

    std::unique_ptr<Tcp> tcp_;
};

// It becomes writable when it is connected. If either fails, the socket says why.
Socket connect(const Address& address, uint16_t port);
Socket listen(uint16_t port);

constexpr unsigned readable = 1;  // `receive` or `accept` has something, or it has ended
constexpr unsigned writable = 2;

struct Watch {
    const Socket* socket = nullptr;
    unsigned wanted = 0;
    unsigned ready = 0;
};

// Sets each `ready`, and returns how many have one; a socket that has failed has all that is wanted. If any has,
// `step` is called again without a wait.
size_t poll(std::vector<Watch>& watches);

class Program {
public:
    virtual ~Program() = default;

    // The body of its event loop. It is called when packets have come, and at least ten times a second.
    // It returns the exit status to end. An exception ends it with 1, and the host is shown its text.
    virtual std::optional<uint8_t> step() = 0;
};

// The program defines this. It is called once the enclave has an address.
std::unique_ptr<Program> start(const std::vector<std::string>& arguments);

// Whether the tenant's policy has fixed those arguments. If not, they are the host's choice.
bool arguments_from_policy();

// These leave the enclave, for the host's standard output and standard error.
void print(std::string_view text);
void complain(std::string_view text);

Address own_address();
PublicKey tenant_key();   // whose network this is. Anyone can be a fresh enclave's tenant.
uint64_t milliseconds();  // the host's, from any start

std::optional<Address> parse_address(std::string_view text);

}  // namespace egw::sockets
