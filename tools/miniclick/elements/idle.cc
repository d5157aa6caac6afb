// Idle
//
// Has any number of ports. It drops what it is given and sends nothing.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class Idle final : public StockElement {
public:
    Idle() : StockElement("Idle", "-/-") {}
};

const Exported<Idle> exported_idle;

}  // namespace
}  // namespace miniclick
