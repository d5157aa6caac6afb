// Tee([N])
//
// Sends each batch to every output, lowest first. N, if given, must be the number of outputs.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class Tee final : public StockElement {
public:
    Tee() : StockElement("Tee", "1/1-") {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        int outputs = noutputs();
        if (Args(conf, this, errh).read_p("N", NumberArg{1, limits::ports}, outputs).complete() < 0) return -1;
        return outputs == noutputs() ? 0 : errh->error("N: expected %d, the number of outputs in use", noutputs());
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        for (int output = 0; output + 1 < noutputs(); ++output) {
            PacketList clones;
            for_each_packet(batch, [&](Packet* packet) { clones.append(packet->clone()); });
            emit(output, clones);
        }
        checked_output_push_batch(noutputs() - 1, batch);
    }
};

const Exported<Tee> exported_tee;

}  // namespace
}  // namespace miniclick
