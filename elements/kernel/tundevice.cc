#include "kernel/tundevice.hh"

#include "shared/registry.hh"

namespace egw {
namespace {

Registry<std::string, kernel::Tun> tun_devices;

}  // namespace

int TUNDevice::configure(Vector<String>& conf, ErrorHandler* errh) {
    if (Args(conf, this, errh)
            .read_mp("DEVICE", interface_arg(), device_)
            .read("CARRIER", flag_arg(), carrier_)
            .read("THREADS", ReaderTasks::threads_arg(), tasks_.threads)
            .read("POLL", flag_arg(), poll_)
            .complete() < 0)
        return -1;
    for (int i = 0; i < router()->nelements(); ++i) {
        const auto* other = static_cast<TUNDevice*>(router()->element(i)->cast(class_name()));
        if (other != nullptr && other != this && other->device_ == device_)
            return errh->error("DEVICE: expected one of its own, but %s has it", other->name().c_str());
    }
    return 0;
}

int TUNDevice::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        tun_ = tun_devices.find_or_make(device_, [&] { return std::make_unique<kernel::Tun>(device_, carrier_); });
        watch({{tun_->descriptor(), &tun_->handover()}});
    });
}

void TUNDevice::write(PacketBatch* batch) {
    for (Packet* rest = batch->first(); rest != nullptr;) {
        WritablePacket* packets[limits::batch];
        MutableBytes contents[limits::batch];
        size_t count = 0;
        while (rest != nullptr && count < limits::batch) {
            WritablePacket* packet = std::exchange(rest, rest->next())->uniqueify();
            if (packet == nullptr) continue;
            packets[count] = packet;
            contents[count++] = {packet->data(), packet->length()};
        }
        tun_->write({contents, count});
        for (WritablePacket* packet : std::span(packets, count)) packet->kill();
    }
}

void TUNDevice::add_handlers() {
    add_handover_handlers();
    add_reader(this, "count", [](TUNDevice& self) { return std::to_string(self.tun_->written()); });
    add_reader(this, "by_thread", [](TUNDevice& self) { return self.tasks_.counts(); });
    add_reader(this, "link", [](TUNDevice& self) { return self.tun_->exists() ? "true" : "false"; });
    add_reader(this, "drops", [](TUNDevice& self) { return total_of(self.tun_->drop_counts()); });
    add_reader(this, "drop_reasons", [](TUNDevice& self) { return json_of(self.tun_->drop_counts()); });
}

}  // namespace egw
