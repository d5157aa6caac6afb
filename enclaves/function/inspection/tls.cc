#include "function/inspection/tls.hh"

#include "function/limits.hh"

namespace egw::function::tls {
namespace {

constexpr size_t record_header_size = 5, message_header_size = 4;
constexpr uint16_t version_1_2 = 0x0303, version_1_3 = 0x0304;

namespace message_type {
constexpr uint8_t client_hello = 1, server_hello = 2, end_of_early_data = 5, finished = 20, key_update = 24;
}

namespace extension {
constexpr uint16_t server_name = 0, early_data = 42, supported_versions = 43;
}

// RFC 8446 4.1.3.
constexpr Random retry_request{0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11, 0xbe, 0x1d, 0x8c,
                               0x02, 0x1e, 0x65, 0xb8, 0x91, 0xc2, 0xa2, 0x11, 0x16, 0x7a, 0xbb,
                               0x8c, 0x5e, 0x07, 0x9e, 0x09, 0xe2, 0xc8, 0xa8, 0x33, 0x9c};

template <typename Size>
Bytes vector_of(Reader& reader) {
    return reader.take(reader.get<Size>());
}

template <typename Take>
void for_each_extension(Reader& hello, Take take) {
    for (Reader all(hello.done() ? Bytes() : vector_of<uint16_t>(hello)); !all.done();) {
        const auto type = all.get<uint16_t>();
        take(type, Reader(vector_of<uint16_t>(all)));
    }
}

// Moves bytes from `data` until `buffer` has `size`. False if there are too few.
bool fill(Buffer& buffer, size_t size, Bytes& data) {
    const Bytes part = data.first(std::min(data.size(), size - std::min(size, buffer.size())));
    buffer.insert(buffer.end(), part.begin(), part.end());
    data = data.from(part.size());
    return buffer.size() >= size;
}

}  // namespace

void Connection::fail(State why) {
    if (is_active()) state_ = state_ == State::undecided ? State::not_tls : why;
}

size_t Connection::feed(bool from_server, Bytes data, Listener& listener) {
    Buffer& record = directions_[from_server].record;
    for (Bytes rest = data; !rest.empty() && is_active();) {
        if (record.empty() && rest[0] == application_data && !find_keys(from_server, listener) && is_active())
            return data.size() - rest.size();
        if (!fill(record, record_header_size, rest)) break;
        const size_t size = Bytes(record).u16(3);
        if (record[1] != version_1_2 >> 8 || size > limits::tls_record) fail(State::malformed);
        if (is_active() && fill(record, record_header_size + size, rest))
            read_record(from_server, std::exchange(record, {}), listener);
    }
    if (!is_active()) directions_ = {};
    return data.size();
}

bool Connection::lacks_keys(bool from_server, Listener& listener) {
    return state_ == State::reading &&
           (directions_[from_server].epoch != Epoch::application || !find_keys(from_server, listener));
}

// For the next record of application data. Early data may be followed by the handshake with no sign, if the server
// has declined it (RFC 8446 4.2.10).
bool Connection::find_keys(bool from_server, Listener& listener) {
    Direction& direction = directions_[from_server];
    if (direction.epoch == Epoch::plain) return fail(State::malformed), false;
    if (direction.epoch != Epoch::early && !direction.keys.empty()) return true;
    const Secrets* secrets = listener.secrets_of(client_random());
    if (secrets == nullptr) return false;
    const auto secret = [&](Label label, bool of_server = false) -> Bytes {
        return (*secrets)[static_cast<size_t>(label) + of_server];
    };
    if (direction.epoch == Epoch::early)
        return (!direction.keys.empty() || !secret(Label::early).empty()) &&
               (!is_1_3_ || !secret(Label::client_handshake).empty());
    const Label label = direction.epoch == Epoch::handshake ? Label::client_handshake : Label::client_traffic;
    const Bytes found = is_1_3_ ? secret(label, from_server) : secret(Label::master);
    if (found.empty()) return false;
    direction.keys =
        is_1_3_ ? RecordKeys(suite_, found) : RecordKeys(suite_, found, randoms_[0], randoms_[1], from_server);
    return true;
}

void Connection::enter(bool from_server, Epoch epoch) {
    Direction& direction = directions_[from_server];
    direction.epoch = epoch;
    direction.keys = {};
    direction.sequence = 0;
}

void Connection::read_record(bool from_server, Bytes record, Listener& listener) {
    const uint8_t type = record[0];
    if (state_ == State::undecided && (from_server || type != handshake)) return fail(State::not_tls);
    if (suite_ != 0 && !is_1_3_) return read_record_1_2(from_server, record, listener);
    if (type == handshake) read_handshake(from_server, record.from(record_header_size), listener);
    if (type == application_data) read_record_1_3(from_server, record, listener);
}

// Only application data is decrypted. A client that resumes a session logs its secret only after the server's
// Finished, so that must pass unread.
void Connection::read_record_1_2(bool from_server, Bytes record, Listener& listener) {
    Direction& direction = directions_[from_server];
    if (record[0] == change_cipher_spec)
        return direction.epoch == Epoch::application ? fail(State::unsupported)
                                                     : enter(from_server, Epoch::application);
    const uint64_t sequence = direction.sequence++;
    if (record[0] != application_data) return;
    const std::optional<SecretBytes> plain =
        direction.keys.empty() ? std::nullopt : direction.keys.decrypt(record, sequence);
    plain ? listener.on_plaintext(*plain) : fail(State::undecryptable);
}

std::optional<SecretBytes> Connection::decrypt_early_data(Bytes record, Listener& listener) {
    Direction& direction = directions_[0];
    if (!direction.keys.empty()) return direction.keys.decrypt(record, direction.sequence);
    const Secrets* secrets = listener.secrets_of(client_random());
    const Bytes secret = secrets != nullptr ? Bytes((*secrets)[static_cast<size_t>(Label::early)]) : Bytes();
    for (uint16_t suite = first_suite; suite <= last_suite && !secret.empty(); ++suite) {
        direction.keys = RecordKeys(suite, secret);
        if (std::optional<SecretBytes> plain = direction.keys.decrypt(record, 0)) return plain;
    }
    return std::nullopt;
}

void Connection::read_record_1_3(bool from_server, Bytes record, Listener& listener) {
    Direction& direction = directions_[from_server];
    std::optional<SecretBytes> plain;
    if (direction.epoch == Epoch::early) {
        plain = decrypt_early_data(record, listener);
        if (!plain && is_1_3_) enter(from_server, Epoch::handshake);
    }
    if (direction.epoch != Epoch::early && find_keys(from_server, listener))
        plain = direction.keys.decrypt(record, direction.sequence);
    if (!plain) return fail(State::undecryptable);
    ++direction.sequence;

    // RFC 8446 5.4: the content, its true type, and zeros.
    Bytes content = *plain;
    while (!content.empty() && content.last(1)[0] == 0) content = content.first(content.size() - 1);
    if (content.empty()) return fail(State::malformed);
    const uint8_t type = content.last(1)[0];
    content = content.first(content.size() - 1);
    if (type == handshake) read_handshake(from_server, content, listener);
    if (type == application_data) listener.on_plaintext(content);
}

// A message may lie in several records, and a record may have several.
void Connection::read_handshake(bool from_server, Bytes data, Listener& listener) {
    Direction& direction = directions_[from_server];
    Buffer& message = direction.message;
    while (is_active() && fill(message, message_header_size, data)) {
        const size_t size = Bytes(message).u32(0) & 0xffffff;
        if (state_ == State::undecided && message[0] != message_type::client_hello) return fail(State::not_tls);
        if (message[0] == (from_server ? message_type::server_hello : message_type::client_hello)) {
            if (size > limits::tls_hello) return fail(State::malformed);
            if (!fill(message, message_header_size + size, data)) return;
        } else {
            const size_t part = std::min<size_t>(data.size(), size - direction.skipped);
            data = data.from(part);
            direction.skipped += part;
            if (direction.skipped != size) return;
            direction.skipped = 0;
        }
        end_message(from_server, std::exchange(message, {}), listener);
    }
}

void Connection::end_message(bool from_server, Bytes message, Listener& listener) try {
    Direction& direction = directions_[from_server];
    const uint8_t type = message[0];
    const Reader body(message.from(message_header_size));
    if (type == (from_server ? message_type::server_hello : message_type::client_hello)) {
        if (suite_ != 0) return fail(State::malformed);
        from_server ? read_server_hello(body) : read_client_hello(body, listener);
    } else if (is_1_3_ && type == message_type::end_of_early_data && direction.epoch == Epoch::early) {
        enter(from_server, Epoch::handshake);
    } else if (is_1_3_ && type == message_type::finished && direction.epoch == Epoch::handshake) {
        enter(from_server, Epoch::application);
    } else if (is_1_3_ && type == message_type::key_update && !direction.keys.empty()) {
        direction.keys = direction.keys.updated();
        direction.sequence = 0;
    }
} catch (const Malformed&) {
    fail(State::malformed);
}

// RFC 8446 4.1.2, and RFC 6066 3.
void Connection::read_client_hello(Reader hello, Listener& listener) {
    hello.get<uint16_t>();
    randoms_[0] = hello.get<Random>();
    vector_of<uint8_t>(hello);   // the session
    vector_of<uint16_t>(hello);  // the suites
    vector_of<uint8_t>(hello);   // the kinds of compression
    state_ = State::reading;
    enter(false, Epoch::plain);
    for_each_extension(hello, [&](uint16_t type, Reader content) {
        if (type == extension::early_data) enter(false, Epoch::early);
        if (type != extension::server_name) return;
        for (Reader names(vector_of<uint16_t>(content)); !names.done();) {
            names.get<uint8_t>();
            listener.on_server_name(as_text(vector_of<uint16_t>(names)));
        }
    });
}

// RFC 8446 4.1.3.
void Connection::read_server_hello(Reader hello) {
    auto version = hello.get<uint16_t>();
    randoms_[1] = hello.get<Random>();
    if (randoms_[1] == retry_request) return;
    vector_of<uint8_t>(hello);
    const auto suite = hello.get<uint16_t>();
    const bool compressed = hello.get<uint8_t>() != 0;
    for_each_extension(hello, [&](uint16_t type, Reader content) {
        if (type == extension::supported_versions) version = content.get<uint16_t>();
    });
    if ((version != version_1_2 && version != version_1_3) || !is_supported(suite) || compressed)
        return fail(State::unsupported);
    suite_ = suite;
    is_1_3_ = version == version_1_3;
    if (is_1_3_) enter(true, Epoch::handshake);
    if (!is_1_3_ || directions_[0].epoch == Epoch::plain) enter(false, is_1_3_ ? Epoch::handshake : Epoch::plain);
}

size_t Connection::memory() const {
    size_t size = sizeof *this;
    for (const Direction& one : directions_) size += one.record.capacity() + one.message.capacity();
    return size;
}

}  // namespace egw::function::tls
