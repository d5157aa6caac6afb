// Which of the process's file descriptors are the library's. Each socket has a descriptor of the kernel's that can
// be neither read nor written, so a call that goes around the library fails.
#pragma once

#include <memory>
#include <vector>

#include "preload/libc.hh"

namespace egw::preload {

struct Waiter;

// What a descriptor of the program's stands for: a socket or an epoll instance. All but `kind_of` need the lock.
class File {
public:
    File() = default;
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    virtual ~File() = default;

    // When its last descriptor is closed. A thread that waits for it may keep the object for longer.
    virtual void close() = 0;

    // In the child of a fork.
    virtual void after_fork() = 0;

    // The waiter is woken once, at the next `wake_waiters`.
    void add_waiter(const std::shared_ptr<Waiter>& waiter);
    void wake_waiters();

    unsigned descriptors = 0;

private:
    std::vector<std::shared_ptr<Waiter>> waiters_;
};

enum class Kind : unsigned char { other, socket, epoll, reserved };

// It takes no lock, so a call on another descriptor costs nothing and is safe in a signal handler.
Kind kind_of(int descriptor);

std::shared_ptr<File> file_of(int descriptor);
std::vector<std::shared_ptr<File>> all_files();
std::vector<int> descriptors_between(unsigned first, unsigned last);  // in order, the reserved ones too

// Gives the file a descriptor that the kernel has just returned, or passes on the kernel's error.
CallResult add_descriptor(CallResult descriptor, Kind kind, std::shared_ptr<File> file);
CallResult add_socket_descriptor(std::shared_ptr<File> file, bool close_on_exec);

// Before the kernel closes it. A reserved one stays.
void remove_descriptor(int descriptor);

// A descriptor of the library's own, which the program cannot close.
class Reserved {
public:
    Reserved() = default;
    explicit Reserved(int descriptor);  // takes it, and is empty if that is -1
    Reserved(Reserved&& other) noexcept;
    Reserved& operator=(Reserved&& other) noexcept;
    ~Reserved();

    int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }

private:
    int number_ = -1;
};

}  // namespace egw::preload
