// One client's side of the ControlSocket protocol, version 1.3. Bytes in, bytes out, and no I/O.
#pragma once

#include "driver/driver.hh"

namespace miniclick {

class ControlSession {
public:
    explicit ControlSession(Driver& driver) : driver_(driver) {}

    void receive(std::string_view bytes);
    void receive_end() { input_ended_ = true; }

    // Carries out at most one command. False if it needs more input first.
    bool step();

    std::string_view unsent() const { return std::string_view(output_).substr(sent_); }
    void mark_sent(size_t size);

    // Nothing more will be read or said, beyond what is unsent.
    bool finished() const { return finished_; }

private:
    // A command whose data is still arriving: so many bytes, or the lines before a terminator.
    struct Pending {
        bool write;
        std::string handler;
        std::optional<size_t> size;
        std::string terminator;
        std::string data = {};
    };

    std::string_view unread() const { return std::string_view(input_).substr(read_); }
    std::optional<std::string_view> take_line();
    bool collect(Pending& pending);
    void execute(std::string_view line);
    std::optional<Handler> find_handler(const std::string& name);
    void check(bool write, const std::string& name);
    void call(bool write, const std::string& name, const String& data);
    void reply(int code, const std::string& line, bool last = true);
    void give_up(const std::string& why);

    Driver& driver_;
    std::string input_;
    size_t read_ = 0;
    std::string output_ = "Click::ControlSocket/1.3\r\n";
    size_t sent_ = 0;
    std::optional<Pending> pending_;
    bool after_carriage_return_ = false;  // so a line feed that comes next ends no line of its own
    bool input_ended_ = false;
    bool finished_ = false;
};

}  // namespace miniclick
