#include "preload/descriptors.hh"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "preload/waiting.hh"

namespace egw::preload {
namespace {

constexpr int most_descriptors = 1 << 20;  // Linux's default for fs.nr_open
constexpr int first_reserved = 64;         // programs count on getting the lowest numbers

std::atomic<Kind> kinds[most_descriptors];

// It is never destroyed, since the program may close a socket at any point of its exit.
std::map<int, std::shared_ptr<File>>& files() {
    static auto& all = *new std::map<int, std::shared_ptr<File>>;
    return all;
}

// The C library's `close` is a point at which a thread can be cancelled.
void close_at_once(long descriptor) {
    LIBC(syscall)(SYS_close, descriptor);
}

}  // namespace

void File::add_waiter(const std::shared_ptr<Waiter>& waiter) {
    if (std::find(waiters_.begin(), waiters_.end(), waiter) == waiters_.end()) waiters_.push_back(waiter);
}

void File::wake_waiters() {
    for (const std::shared_ptr<Waiter>& waiter : waiters_) waiter->wake();
    waiters_.clear();
}

Kind kind_of(int descriptor) {
    return descriptor >= 0 && descriptor < most_descriptors ? kinds[descriptor].load() : Kind::other;
}

std::shared_ptr<File> file_of(int descriptor) {
    const auto found = files().find(descriptor);
    return found == files().end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<File>> all_files() {
    std::vector<std::shared_ptr<File>> all;
    for (const auto& [descriptor, file] : files()) {
        if (file != nullptr) all.push_back(file);
    }
    return all;
}

std::vector<int> descriptors_between(unsigned first, unsigned last) {
    std::vector<int> found;
    for (const auto& [descriptor, file] : files()) {
        if (static_cast<unsigned>(descriptor) >= first && static_cast<unsigned>(descriptor) <= last)
            found.push_back(descriptor);
    }
    return found;
}

CallResult add_descriptor(CallResult descriptor, Kind kind, std::shared_ptr<File> file) {
    if (descriptor < 0) return descriptor;
    if (descriptor >= most_descriptors) {
        close_at_once(descriptor);
        return -EMFILE;
    }
    if (file != nullptr) ++file->descriptors;
    remove_descriptor(static_cast<int>(descriptor));
    files()[static_cast<int>(descriptor)] = std::move(file);
    kinds[descriptor] = kind;
    return descriptor;
}

CallResult add_socket_descriptor(std::shared_ptr<File> file, bool close_on_exec) {
    static Reserved& unusable = *new Reserved;
    if (!unusable) unusable = Reserved(open("/dev/null", O_PATH | O_CLOEXEC));
    if (!unusable) return -errno;
    const int descriptor = LIBC(fcntl)(unusable.get(), close_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
    return add_descriptor(result_of(descriptor), Kind::socket, std::move(file));
}

void remove_descriptor(int descriptor) {
    const std::shared_ptr<File> file = file_of(descriptor);
    if (file == nullptr) return;
    kinds[descriptor] = Kind::other;
    files().erase(descriptor);
    if (--file->descriptors != 0) return;
    file->close();
    file->wake_waiters();
}

Reserved::Reserved(int descriptor) {
    if (descriptor < 0) return;
    const CallResult moved = result_of(LIBC(fcntl)(descriptor, F_DUPFD_CLOEXEC, first_reserved));
    close_at_once(descriptor);
    number_ = static_cast<int>(to_libc(add_descriptor(moved, Kind::reserved, nullptr)));
}

Reserved::Reserved(Reserved&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

Reserved& Reserved::operator=(Reserved&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
}

Reserved::~Reserved() {
    if (number_ < 0) return;
    kinds[number_] = Kind::other;
    files().erase(number_);
    close_at_once(number_);
}

}  // namespace egw::preload
