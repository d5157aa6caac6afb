// An Inspector that also reads inside TLS, with the secrets that the client's programs log.
//
// No byte of an encrypted record passes until its secret has come or limits::key_wait is over. A client has the
// secret only once it has had what comes before the record. So that part of the segment passes alone, and the host
// keeps the whole to offer it again.
#pragma once

#include "function/inspection/ids_rules.hh"
#include "function/inspection/inspector.hh"
#include "function/inspection/tls.hh"

namespace egw::function {

struct TlsFlow {
    struct Piece {
        bool from_server = false;
        Buffer data;

        auto fields() { return std::tie(from_server, data); }
    };

    tls::Connection connection;
    std::array<Window, 2> plaintext;
    bool server_spoke_last = false;
    bool decrypted = false;  // any of it
    std::array<Time, 2> waiting_since{};
    std::vector<Piece> backlog;  // what has passed unread, in case its secrets come after all
    uint64_t backlog_size = 0;
    bool backlog_full = false;  // so nothing after it can be read

    auto fields() {
        return std::tie(connection, plaintext, server_spoke_last, decrypted, waiting_since, backlog, backlog_size,
                        backlog_full);
    }

    bool awaits_keys() const { return !backlog.empty() || waiting_since != std::array<Time, 2>{}; }

    size_t memory() const {
        return connection.memory() + plaintext[0].bytes.capacity() + plaintext[1].bytes.capacity() + backlog_size +
               backlog.capacity() * sizeof(Piece);
    }
};

// `FlowData` has `tls`, an optional Boxed<TlsFlow>, and the bools `unreadable` and `passed`.
template <typename FlowData>
class TlsInspector : public Inspector<FlowData>, private tls::Connection::Listener {
    using Base = Inspector<FlowData>;
    using State = tls::Connection::State;

public:
    using Base::Base;

    void add_keys(Bytes key_log) final {
        std::vector<tls::LoggedSecret> given;
        for (Text rest = as_text(key_log); !rest.empty();) {
            if (auto one = tls::read_key_log_line(take_until(rest, '\n'))) given.push_back(std::move(*one));
        }
        for (tls::LoggedSecret& one : given) {
            if (undated_.size() == limits::logged_connections) start_expiry();
            undated_.push_back(one.client_random);
            auto& entry = logged_.find_or_put(one.client_random, latest_time);
            entry.expires = latest_time;
            Logged& logged = entry.value;
            logged.secrets[static_cast<size_t>(one.label)] = std::move(one.secret);
            if (const std::optional<FlowKey> key = logged.flow) Base::revisit(*key, [&] { catch_up(); });
        }
    }

protected:
    using Base::context_;
    using Base::current_;
    using Base::flow_;

    void on_server_name(Text name) override = 0;

    // If the policy is to block it, it is dropped without the subclass's help.
    virtual void on_unreadable(const char* why) = 0;

    void report_unreadable(const char* why) {
        if (policy() == UnreadableTls::not_decrypted) return;
        unreadable_ += !std::exchange(flow_->data.unreadable, true);
        current_.drop |= policy() == UnreadableTls::block;
        on_unreadable(why);
    }

    void describe_tls(Json& counters) const {
        counters.object("tls", Json().number("decrypted", decrypted_).number("unreadable", unreadable_));
    }

    UnreadableTls policy() const { return flow_->data.passed ? UnreadableTls::not_decrypted : policy_; }

    UnreadableTls policy_ = UnreadableTls::not_decrypted;

private:
    static constexpr uint16_t https_port = 443;
    static constexpr const char* no_keys = "TLS whose secrets are not in the key log";

    struct Logged {
        tls::Secrets secrets;
        std::optional<FlowKey> flow;  // that awaits them, as its client sends

        auto fields() { return std::tie(secrets, flow); }
    };

    // The time comes with packets, so it may be far behind when secrets come.
    void start_expiry() {
        for (const tls::Random& client_random : std::exchange(undated_, {})) {
            if (auto* entry = logged_.find(client_random)) entry->expires = context_.now + limits::logged_time;
        }
    }

    const tls::Secrets* secrets_of(const tls::Random& client_random) override {
        const auto* entry = policy() != UnreadableTls::not_decrypted ? logged_.find(client_random) : nullptr;
        return entry != nullptr ? &entry->value.secrets : nullptr;
    }

    TlsFlow* tls() const { return flow_->data.tls ? flow_->data.tls->get() : nullptr; }

    // TLS may start whenever the client begins to speak, as after STARTTLS or CONNECT.
    void look_for_tls(Bytes piece) {
        if (flow_->encrypted) return report_unreadable("TLS that is no longer followed");
        if (flow_->http.seen() && !flow_->http.is_tunnel()) return;
        if (!Base::begins_turn() && !flow_->midstream) return;
        const bool record = piece.size() >= 3 && piece[0] >= tls::change_cipher_spec &&
                            piece[0] <= tls::application_data && piece.u16(1) == 0x0303;
        if (piece[0] == tls::handshake && !current_.from_server && Base::begins_turn()) {
            flow_->data.tls.emplace().reset(new TlsFlow);
        } else if (record || (flow_->midstream && Base::clients_key().destination_port == https_port)) {
            report_unreadable("TLS whose handshake was not seen");
        }
    }

    size_t before_stream(Bytes piece, bool may_withhold) final {
        if (!undated_.empty()) start_expiry();
        if (logged_.used() != 0 && context_.now - swept_at_ > second) swept_at_ = context_.now, logged_.sweep();
        if (tls() == nullptr) look_for_tls(piece);
        if (tls() != nullptr && !tls()->backlog.empty()) catch_up();
        TlsFlow* const flow = tls();
        if (flow == nullptr) return piece.size();
        const size_t read = flow->backlog.empty() ? feed(piece) : 0;
        if (read != 0) flow->waiting_since[current_.from_server] = 0;
        if (read == piece.size()) return settle(), read;

        if (policy() == UnreadableTls::not_decrypted) return forget_connection(), piece.size();
        await_keys();
        if (may_withhold && flow->backlog.empty() && withholds()) {
            if (!current_.waits)
                unreadable_ += !std::exchange(flow_->data.unreadable, true), on_unreadable(no_keys);
            return read;
        }
        report_unreadable(no_keys);
        flow->backlog_full |= flow->backlog_size >= limits::tls_backlog;
        if (!flow->backlog_full) {
            flow->backlog.push_back({current_.from_server, copy_of(piece.from(read))});
            flow->backlog_size += piece.size() - read;
        }
        return piece.size();
    }

    // Its receiver could use it as soon as the gap before it is filled.
    bool withholds_early_data() final {
        TlsFlow* const flow = tls();
        return flow != nullptr && policy() != UnreadableTls::not_decrypted && flow->backlog.empty() &&
               flow->connection.lacks_keys(current_.from_server, *this) && withholds();
    }

    // When the wait is over, blocking drops each copy that the sender repeats, until the secret comes.
    bool withholds() {
        Time& since = tls()->waiting_since[current_.from_server];
        if (since == 0) since = context_.now;
        current_.waits = current_.may_wait && context_.now - since < limits::key_wait;
        return current_.waits || policy() == UnreadableTls::block;
    }

    void on_gap() final {
        if (tls() == nullptr) return;
        tls()->connection.lose_place();
        settle();
    }

    // The first datagram of a QUIC connection (RFC 9000 17.2.2 and RFC 9369 3.1), or a later one for HTTPS (RFC
    // 9000 17.3.1). Browsers then fall back to TCP.
    void before_datagram(Bytes payload) final {
        constexpr size_t least_initial = 1200, least_short = 21;
        const FlowKey& key = current_.datagram->key;
        const bool initial = payload.size() >= least_initial && payload[0] >= 0x80 &&
                             (payload.u32(1) == 1 || payload.u32(1) == 0x6b3343cf);
        const bool later = payload.size() >= least_short && payload[0] >> 6 == 1 &&
                           (key.destination_port == https_port || key.source_port == https_port);
        if (initial || later) report_unreadable("QUIC, which is not decoded");
    }

    size_t feed(Bytes piece) {
        tls::Connection& connection = tls()->connection;
        const size_t read = connection.feed(current_.from_server, piece, *this);
        if (connection.state() > State::not_tls && !std::exchange(flow_->encrypted, true)) {
            flow_->applications |= application::tls;
            flow_->http = {};
        }
        return read;
    }

    void await_keys() {
        const Time expires = context_.now + limits::logged_time;
        logged_.find_or_put(tls()->connection.client_random(), expires).value.flow = Base::clients_key();
    }

    void forget_secrets() {
        if (const auto* entry = logged_.find(tls()->connection.client_random())) logged_.erase(*entry);
    }

    void forget_connection() {
        forget_secrets();
        flow_->data.tls.reset();
    }

    // Takes the keys that are there, and forgets a connection that can be read no further.
    void settle() {
        tls::Connection& connection = tls()->connection;
        const State state = connection.state();
        if (state == State::reading && policy() != UnreadableTls::not_decrypted) {
            const bool client_lacks = connection.lacks_keys(false, *this);
            if (connection.lacks_keys(true, *this) || client_lacks) return await_keys();
            forget_secrets();
        }
        if (state == State::reading || state == State::undecided) return;
        forget_connection();
        if (state != State::not_tls)
            report_unreadable(state == State::unsupported
                                  ? "TLS with a version, a suite or a renegotiation that is not supported"
                              : state == State::undecryptable ? "TLS that its logged secrets do not decrypt"
                                                              : "TLS that is malformed, or has a gap");
    }

    void catch_up() {
        if (tls() == nullptr) return;
        TlsFlow& flow = *tls();
        auto piece = flow.backlog.begin();
        for (; piece != flow.backlog.end(); ++piece) {
            size_t read = 0;
            Base::in_direction(piece->from_server, [&] { read = feed(piece->data); });
            flow.backlog_size -= read;
            piece->data.erase(piece->data.begin(), piece->data.begin() + read);
            if (!piece->data.empty()) break;
        }
        flow.backlog.erase(flow.backlog.begin(), piece);
        if (flow.backlog.empty()) flow.backlog_full ? forget_connection() : settle();
    }

    void on_plaintext(Bytes data) final {
        TlsFlow& flow = *tls();
        decrypted_ += !std::exchange(flow.decrypted, true);
        Window& window = flow.plaintext[current_.from_server];
        if (std::exchange(flow.server_spoke_last, current_.from_server) != current_.from_server) window.restart();
        if (!flow_->encrypted) flow_->http = {}, flow_->encrypted = true, flow_->applications |= application::tls;
        Base::deliver_plaintext(window, data);
        if (window.forgotten == 0 && begins_like(as_text(window.bytes), "pri * http/2"))  // RFC 9113 3.4
            report_unreadable("HTTP/2, which is not decoded");
    }

    Table<tls::Random, Logged> logged_{context_, limits::logged_connections};
    std::vector<tls::Random> undated_;
    Time swept_at_ = 0;
    uint64_t decrypted_ = 0;
    uint64_t unreadable_ = 0;
};

}  // namespace egw::function
