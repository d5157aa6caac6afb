#include "machine/children.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "machine/explain.hh"
#include "wire/ike/selectors.hh"

namespace egw::agent {

using Sending = Child::Sending;

Child* Children::find(uint32_t spi) {
    const auto found =
        std::find_if(children_.begin(), children_.end(), [&](const Child& one) { return one.spi == spi; });
    return found != children_.end() ? &*found : nullptr;
}

// RFC 7296 2.8.1: whoever made the surviving Child SA deletes the old one, and whoever made the redundant one
// deletes that.
void Children::add(const ike::NewChild& made, const ike::Reply& reply) {
    const bool asked = reply.receive_result == ike::ReceiveResult::response;
    Context& context = shared_.context;
    shared_.expiring_sas.remove_conflicting(made.child);
    context.expire(made.child, shared_.expiry_time(shared_.settings.esp_lifetime) + timing::old_child_receives);
    context.actions.emplace_back(Install{made.delivery, made.child, shared_.settings.name});
    context.tunnel_of_child[made.child] = shared_.tunnel;
    if (!made.forwarded_sas.empty()) context.protected_children.insert(made.child);

    Child child{made.child, made.replaces, made.suite, made.local, made.remote};
    child.rekey_at = shared_.rekey_time(shared_.settings.esp_lifetime);
    child.expire_at = shared_.expiry_time(shared_.settings.esp_lifetime);
    child.first = reply.new_sa.has_value();
    child.peer_has_it = asked;
    const auto retire = [&](Child& old, Time when) {
        old.replaced = true;
        old.delete_at = std::min(old.delete_at, when);
    };
    if (reply.redundant) {
        retire(child, context.now);
    } else if (made.replaces != 0) {
        for (Child& other : children_) {
            if (other.spi == made.replaces) retire(other, asked ? context.now : shared_.peer_delete_deadline());
            if (other.predecessor == made.replaces && asked) retire(other, shared_.peer_delete_deadline());
        }
        ++shared_.event_log.child_rekeys;
        shared_.event_log.info("rekeyed a Child SA: " + to_text(made.suite));
    } else {
        shared_.event_log.info("carries " + host::to_text(made.local) + " to " + host::to_text(made.remote) + ": " +
                               to_text(made.suite));
    }
    children_.push_back(std::move(child));
}

// If the peer takes back a successor, the old one is in service again.
void Children::deleted(uint32_t spi) {
    Child* child = find(spi);
    if (child == nullptr) return;
    child->gone = true;
    if (!child->replaced && child->delete_at == never) shared_.event_log.info("the peer deleted a Child SA");
    Child* old = find(child->predecessor);
    const auto succeeds = [&](const Child& one) { return one.predecessor == child->predecessor && !leaving(one); };
    if (old != nullptr && !leaving(*old) && !child->replaced && std::ranges::none_of(children_, succeeds)) {
        old->replaced = false;
        old->delete_at = never;
    }
}

void Children::give_up() {
    for (Child& child : children_) child.gone = true;
}

void Children::replace() {
    for (Child& child : children_) child.replaced = true;
}

void Children::expire(uint32_t spi) {
    if (Child* child = find(spi)) child->expire_at = shared_.context.now;
}

bool Children::in_service(uint32_t spi) {
    const Child* child = find(spi);
    return child != nullptr && !child->replaced && !leaving(*child);
}

void Children::rekey_soon(uint32_t spi) {
    if (Child* child = find(spi))
        child->rekey_at = std::min(child->rekey_at, std::max(shared_.context.now, child->not_before));
}

// RFC 7296 2.25.
void Children::rekey_failed(uint32_t spi, const ike::Failure& failure) {
    Child* child = find(spi);
    if (child == nullptr) return;
    child->rekey_at = child->not_before = shared_.retry_time(failure);
    if (failure.notify == ike::NotifyType::child_sa_not_found && failure.fault == ike::Fault::refused_by_peer)
        child->delete_at = shared_.context.now;
}

void Children::heard(ike::ReceiveResult receive_result) {
    for (Child& child : children_) {
        if (child.first || (receive_result == ike::ReceiveResult::request && child.predecessor == 0))
            child.peer_has_it = true;
    }
}

void Children::move_to(const Path& path) {
    for (const Child& child : children_) {
        if (!leaving(child))
            shared_.context.actions.emplace_back(
                SaCommand{child.spi, SaCommandType::move, path.remote_port, path.remote});
    }
}

bool Children::reconcile(const std::function<bool(uint32_t)>& installed, bool commands_lost) {
    bool lost = false;
    for (Child& child : children_) {
        if (!installed(child.spi)) {
            child.delete_at = shared_.context.now;
            lost = true;
        } else if (commands_lost && child.sending != Sending::not_yet) {
            shared_.context.control_sa(
                child.spi, child.sending == Sending::yes ? shared_.sending : SaCommandType::stop_sending);
        }
    }
    return lost;
}

void Children::update_senders() const {
    for (const Child& child : children_) {
        if (child.sending == Sending::yes && !leaving(child))
            shared_.context.control_sa(child.spi, shared_.sending);
    }
}

void Children::start_senders(const std::function<bool(const Child&)>& carried) {
    for (Child& child : children_) {
        if (child.expire_at <= shared_.context.now && !leaving(child)) {
            if (!child.replaced) shared_.event_log.info("a Child SA has expired");
            child.delete_at = shared_.context.now;
        }
    }
    for (const bool peer_has_it : {true, false}) {
        for (Child& child : children_) {
            if (child.sending != Sending::not_yet || leaving(child) || child.peer_has_it != peer_has_it) continue;
            const Child* old = find(child.predecessor);
            const bool covered = child.predecessor != 0 ? carries(child) : carried(child);
            if (!peer_has_it && ((old != nullptr && !leaving(*old)) || covered)) continue;
            child.sending = Sending::yes;
            shared_.context.control_sa(child.spi, shared_.sending);
        }
    }
}

void Children::stop_senders() {
    Context& context = shared_.context;
    for (Child& child : children_) {
        if (!leaving(child)) continue;
        if (child.gone && !child.replaced) {
            context.control_sa(child.spi, SaCommandType::remove);
        } else if (std::exchange(child.sending, Sending::no_more) != Sending::no_more) {
            context.control_sa(child.spi, SaCommandType::stop_sending);
        }
        if (child.gone && child.replaced) shared_.expiring_sas.keep_child(child.spi);
        if (child.gone) context.tunnel_of_child.erase(child.spi);
    }
    std::erase_if(children_, [](const Child& child) { return child.gone; });
}

bool Children::carries(const Child& other) const {
    return std::ranges::any_of(children_, [&](const Child& child) {
        return child.sending == Sending::yes && !leaving(child) && ike::all_within(other.local, child.local) &&
               ike::all_within(other.remote, child.remote);
    });
}

bool Children::carries_all(const Children& others) const {
    return std::ranges::all_of(others.children_, [&](const Child& other) { return carries(other); });
}

bool Children::overlaps(const Selectors& local, const Selectors& remote) const {
    return std::ranges::any_of(children_, [&](const Child& child) {
        return !leaving(child) && ike::overlap(child.local, local) && ike::overlap(child.remote, remote);
    });
}

bool Children::any_stays() const {
    return std::ranges::any_of(children_, [&](const Child& child) { return !leaving(child); });
}

const Child* Children::to_delete() const {
    const auto found = std::find_if(children_.begin(), children_.end(),
                                    [&](const Child& child) { return !child.gone && leaving(child); });
    return found != children_.end() ? &*found : nullptr;
}

const Child* Children::to_rekey() const {
    const Child* due = nullptr;
    for (const Child& child : children_) {
        if (child.replaced || leaving(child) || child.rekey_at > shared_.context.now) continue;
        if (due == nullptr || child.rekey_at < due->rekey_at) due = &child;
    }
    return due;
}

Time Children::deadline(bool may_send_request) const {
    Time next = never;
    for (const Child& child : children_) {
        if (!leaving(child)) next = std::min({next, child.expire_at, child.delete_at});
        if (may_send_request) next = std::min({next, child.delete_at, child.replaced ? never : child.rekey_at});
    }
    return next;
}

}  // namespace egw::agent
