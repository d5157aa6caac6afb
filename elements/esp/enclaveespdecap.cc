#include "esp/enclaveespdecap.hh"

namespace egw {

int EnclaveESPDecap::configure(Vector<String>& conf, ErrorHandler* errh) {
    const auto outputs = text_arg([](std::string_view text) {
        std::map<uint32_t, int> found;
        for (const std::string_view word : host::split(text, " \t\r\n")) {
            if (!found.emplace(host::parse_number(word, 1, UINT32_MAX), first_interface_output + found.size())
                     .second)
                throw std::invalid_argument("expected each interface ID once");
        }
        return found;
    });
    if (Args(conf, this, errh)
            .read_mp("ENCLAVE", ElementCastArg("EnclaveESP"), esp_)
            .read("INTERFACE_IDS", outputs, interface_outputs_)
            .complete() < 0)
        return -1;
    const int most = first_interface_output + static_cast<int>(interface_outputs_.size());
    if (interface_outputs_.empty() ? noutputs() > most : noutputs() != most)
        return errh->error("expected outputs 0 to 2, and one more for each of INTERFACE_IDS");
    return 0;
}

bool EnclaveESPDecap::handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& /*errors*/) {
    if (outcome.verdict != Verdict::not_esp || esp_->pmtu_age().count() == 0) return false;
    const std::optional<host::PathMtuNotice> notice = host::read_too_big(bytes_of(packet));
    return notice && esp_->live().path_mtus.lower(notice->sa, notice->mtu, esp_->pmtu_age());
}

}  // namespace egw
