#include "host/background_channel.hh"

#include "host/text.hh"
#include "wire/ike/limits.hh"

namespace egw::host {

void BackgroundChannel::write(std::string_view part) {
    std::vector<std::string> parts = std::exchange(parts_, {});
    const size_t digits = std::exchange(digits_, 0) + part.size();
    if (busy_) throw std::runtime_error("the enclave is still at work on the last message");
    if (digits > 2 * limits::pairing_size + parts.size() + 1)
        throw std::invalid_argument("expected a message of at most " + std::to_string(limits::pairing_size >> 20) +
                                    " MB");
    const bool more = part.ends_with('+');
    if (part != "+") parts.emplace_back(part.substr(0, part.size() - (more ? 1 : 0)));
    if (more) {
        parts_ = std::move(parts);
        digits_ = digits;
        return;
    }

    // The flag is cleared when the last copy of this goes, whatever fails.
    busy_ = true;
    std::shared_ptr<void> working(nullptr, [this](void*) { busy_ = false; });
    // NOLINTNEXTLINE(performance-unnecessary-value-param): they must end with the call, and not with the future
    const auto pass_on = [this](std::shared_ptr<void> /*working*/, std::vector<std::string> hex, cpu_set_t cpus) {
        sched_setaffinity(0, sizeof cpus, &cpus);
        Writer<> message;
        for (const std::string& one : hex) message.raw(parse_hex(one));
        return to_hex(enclave_.process_channel_message(message.finish()));
    };
    reply_ = std::async(std::launch::async, pass_on, std::move(working), std::move(parts), cpus_for_new_thread());
}

}  // namespace egw::host
