#include "dpdk/todpdkport.hh"

#include "dpdk/frame.hh"
#include "dpdk/fromdpdkport.hh"

namespace egw {

int ToDPDKPort::configure(Vector<String>& conf, ErrorHandler* errh) {
    return Args(conf, this, errh).read_mp("PORT", text_arg(dpdk::parse_port), id_).complete();
}

int ToDPDKPort::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] { port_ = FromDPDKPort::open_port(*router(), id_); });
}

void ToDPDKPort::push_batch(int /*port*/, PacketBatch* batch) {
    for (Packet* packet = batch->first(); packet != nullptr;) {
        rte_mbuf* frames[dpdk::max_burst];
        uint16_t count = 0;
        while (packet != nullptr && count < dpdk::max_burst) {
            rte_mbuf* frame = dpdk::take_frame(packet);
            if (frame == nullptr) {
                frame = port_->copy_to_frame(packet->data(), packet->length());
                copies_.fetch_add(1, std::memory_order_relaxed);
            }
            if (frame != nullptr) frames[count++] = frame;
            std::exchange(packet, packet->next())->kill();
        }
        port_->send(ReadTicket::wait_to_send(click_current_cpu_id()), frames, count);
    }
}

bool ToDPDKPort::push_frames(FrameBatch& batch) {
    batch.update_mbufs();
    port_->send(ReadTicket::wait_to_send(click_current_cpu_id()), batch.mbufs, batch.count);
    return true;
}

void ToDPDKPort::add_handlers() {
    add_reader(this, "count", [](ToDPDKPort& self) { return std::to_string(self.port_->sent()); });
    add_reader(this, "drops", [](ToDPDKPort& self) { return total_of(self.port_->send_drops()); });
    add_reader(this, "drop_reasons", [](ToDPDKPort& self) { return json_of(self.port_->send_drops()); });
    add_reader(this, "standby", [](ToDPDKPort&) { return dpdk::standby ? "true" : "false"; });
    add_writer(this, "standby", [](ToDPDKPort&, std::string_view text) {
        dpdk::standby = host::parse_choice(text, std::array{"false", "true"}) == 1;
    });
    add_reader(this, "copies", [](ToDPDKPort& self) { return std::to_string(self.copies_); });
}

}  // namespace egw
