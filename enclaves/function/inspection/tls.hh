// Reads the two streams of a TLS 1.2 or 1.3 connection: its hellos, and with its secrets, its application data.
#pragma once

#include "function/inspection/tls_keys.hh"

namespace egw::function::tls {

constexpr uint8_t change_cipher_spec = 20, handshake = 22, application_data = 23;  // the types of records

class Connection {
public:
    enum class State : uint8_t {
        undecided,  // it has not had a whole ClientHello
        not_tls,
        reading,
        unsupported,  // its version, its suite, or a renegotiation
        undecryptable,
        malformed,
    };

    class Listener {
    public:
        virtual void on_server_name(Text name) = 0;
        virtual void on_plaintext(Bytes data) = 0;
        virtual const Secrets* secrets_of(const Random& client_random) = 0;

    protected:
        ~Listener() = default;
    };

    // Returns how much it has read. That is all, unless it has come to a record whose secret is not logged. It then
    // has read nothing of that record.
    size_t feed(bool from_server, Bytes data, Listener& listener);

    // Whether this end may yet send such a record.
    bool lacks_keys(bool from_server, Listener& listener);

    void lose_place() { fail(State::malformed); }  // after a gap in a stream

    State state() const { return state_; }
    const Random& client_random() const { return randoms_[0]; }
    size_t memory() const;

    auto fields() { return std::tie(state_, randoms_, suite_, is_1_3_, directions_); }

private:
    enum class Epoch : uint8_t { plain, early, handshake, application };

    struct Direction {
        Epoch epoch = Epoch::plain;
        RecordKeys keys;
        uint64_t sequence = 0;
        Buffer record;         // so far
        Buffer message;        // of the handshake, so far: its header, and all of a hello
        uint32_t skipped = 0;  // of the body of any other

        auto fields() { return std::tie(epoch, keys, sequence, record, message, skipped); }
    };

    bool is_active() const { return state_ == State::undecided || state_ == State::reading; }
    void fail(State why);
    bool find_keys(bool from_server, Listener& listener);
    void read_record(bool from_server, Bytes record, Listener& listener);
    void read_record_1_2(bool from_server, Bytes record, Listener& listener);
    void read_record_1_3(bool from_server, Bytes record, Listener& listener);
    std::optional<SecretBytes> decrypt_early_data(Bytes record, Listener& listener);
    void read_handshake(bool from_server, Bytes data, Listener& listener);
    void end_message(bool from_server, Bytes message, Listener& listener);
    void read_client_hello(Reader hello, Listener& listener);
    void read_server_hello(Reader hello);
    void enter(bool from_server, Epoch epoch);

    State state_ = State::undecided;
    std::array<Random, 2> randoms_{};
    uint16_t suite_ = 0;  // until the ServerHello
    bool is_1_3_ = false;
    std::array<Direction, 2> directions_;
};

}  // namespace egw::function::tls
