// What `require(package "enclavegw")` runs.
#include "shared/support.hh"

// Click's configuration comes first.
#include <click/package.hh>

#include "client/enclaveclient.hh"
#include "dpdk/fromdpdkport.hh"
#include "dpdk/todpdkport.hh"
#include "esp/enclaveespdecap.hh"
#include "esp/enclaveespencap.hh"
#include "esp/manualsa.hh"
#include "fast/fastespinput.hh"
#include "fast/fastipforward.hh"
#include "fast/fastipinput.hh"
#include "fast/fastiplookup.hh"
#include "fast/fastipoutput.hh"
#include "functions/enclaveanalyzer.hh"
#include "functions/enclaveetherswitch.hh"
#include "functions/enclavefirewall.hh"
#include "functions/enclaveids.hh"
#include "functions/enclaveiplookup.hh"
#include "functions/enclaveloadbalancer.hh"
#include "functions/enclavemacsec.hh"
#include "functions/enclaveratelimit.hh"
#include "ike/enclaveendpoint.hh"
#include "ike/enclaveikebridge.hh"
#include "ip/arpresolver.hh"
#include "ip/ipdefragmenter.hh"
#include "kernel/ipsecsockets.hh"
#include "kernel/kerneludp.hh"
#include "kernel/tundevice.hh"

namespace {

template <typename Type>
void export_element() {
    click_add_element_type(
        Type().class_name(), [](uintptr_t) -> Element* { return new Type; }, 0);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int init_module() {
    click_provide("enclavegw");
    export_element<egw::EnclaveClient>();
    export_element<egw::EnclaveEndpoint>();
    export_element<egw::EnclaveESP>();
    export_element<egw::EnclaveESPDecap>();
    export_element<egw::EnclaveESPEncap>();
    export_element<egw::EnclaveIKEBridge>();
    export_element<egw::EnclaveAnalyzer>();
    export_element<egw::EnclaveEtherSwitch>();
    export_element<egw::EnclaveFirewall>();
    export_element<egw::EnclaveIDS>();
    export_element<egw::EnclaveIPLookup>();
    export_element<egw::EnclaveLoadBalancer>();
    export_element<egw::EnclaveMACsec>();
    export_element<egw::EnclaveRateLimit>();
    export_element<egw::ManualSA>();
    export_element<egw::FromDPDKPort>();
    export_element<egw::ToDPDKPort>();
    export_element<egw::FastESPInput>();
    export_element<egw::FastIPForward>();
    export_element<egw::FastIPInput>();
    export_element<egw::FastIPLookup>();
    export_element<egw::FastIPOutput>();
    export_element<egw::ARPResolver>();
    export_element<egw::IPDefragmenter>();
    export_element<egw::IPsecSockets>();
    export_element<egw::KernelUDP>();
    export_element<egw::TUNDevice>();
    return 0;
}
