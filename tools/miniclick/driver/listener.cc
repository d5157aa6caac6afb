#include "driver/listener.hh"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace miniclick {
namespace {

Descriptor open_socket(int family) {
    return {socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
}

template <typename Address>
bool listen_on(const Descriptor& socket, const Address& address) {
    return bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
           listen(socket.get(), SOMAXCONN) == 0;
}

void remove_if_abandoned(const std::string& path, const sockaddr_un& address) {
    struct stat file = {};
    if (lstat(path.c_str(), &file) != 0) return;
    if (!S_ISSOCK(file.st_mode)) throw std::runtime_error(path + ": exists, and is not a socket");
    const Descriptor probe = open_socket(AF_UNIX);
    if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
        errno == ECONNREFUSED) {
        unlink(path.c_str());
    }
}

}  // namespace

Listener::Listener(uint16_t port) : socket_(open_socket(AF_INET)) {
    const int yes = 1;
    setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    if (!listen_on(socket_, address)) throw_errno("port " + std::to_string(port));
}

Listener::Listener(const std::string& path) : socket_(open_socket(AF_UNIX)), path_(path) {
    sockaddr_un address{AF_UNIX, {}};
    // An empty path would be an abstract address, which has no permissions.
    if (path.empty() || path.size() >= sizeof address.sun_path) {
        throw std::runtime_error("expected a socket path of 1 to " + std::to_string(sizeof address.sun_path - 1) +
                                 " bytes");
    }
    path.copy(address.sun_path, path.size());
    remove_if_abandoned(path, address);
    // Linux creates the file with the mode of the socket, so there is no moment when it is open to others.
    if (fchmod(socket_.get(), S_IRUSR | S_IWUSR) != 0 || !listen_on(socket_, address)) throw_errno(path);
    lstat(path.c_str(), &file_);
}

// The path may have been given to another process since.
Listener::~Listener() {
    struct stat now = {};
    if (lstat(path_.c_str(), &now) == 0 && now.st_dev == file_.st_dev && now.st_ino == file_.st_ino) {
        unlink(path_.c_str());
    }
}

}  // namespace miniclick
