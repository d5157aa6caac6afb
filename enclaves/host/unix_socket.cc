#include "host/unix_socket.hh"

#include <sys/stat.h>
#include <sys/un.h>

#include <filesystem>

namespace egw::host {
namespace {

Descriptor new_socket(int type) {
    return {socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
}

int at_path(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& socket, const std::string& path) {
    sockaddr_un address{AF_UNIX, {}};
    if (path.empty() || path.size() >= sizeof address.sun_path) {
        throw std::runtime_error("expected a socket's path of 1 to " + std::to_string(sizeof address.sun_path - 1) +
                                 " bytes");
    }
    path.copy(address.sun_path, path.size());
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

// A live socket objects to the probe's type, and so never sees it.
bool abandoned(const std::string& path) {
    std::error_code ignored;
    return std::filesystem::is_socket(std::filesystem::symlink_status(path, ignored)) &&
           at_path(connect, new_socket(SOCK_DGRAM), path) != 0 && errno == ECONNREFUSED;
}

}  // namespace

Descriptor listen_privately(const std::string& path, int type) {
    if (abandoned(path)) unlink(path.c_str());
    Descriptor listener = new_socket(type);
    if (fchmod(listener.get(), 0600) != 0 || at_path(bind, listener, path) != 0 || listen(listener.get(), 16) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot listen at " + path);
    return listener;
}

Descriptor connect_to(const std::string& path, int type) {
    Descriptor connection = new_socket(type);
    if (at_path(connect, connection, path) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot connect to " + path);
    return connection;
}

}  // namespace egw::host
