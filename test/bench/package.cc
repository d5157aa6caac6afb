// What `require(package "espbenchmark")` runs.
#include "experiment.hh"

// Click's configuration comes first.
#include <click/package.hh>

extern "C" int init_module() {
    click_provide("espbenchmark");
    click_add_element_type("ESPBenchmark", egw::bench::make_esp_benchmark, 0);
    click_add_element_type("PortLoad", egw::bench::make_port_load, 0);
    click_add_element_type("MemifLoad", egw::bench::make_memif_load, 0);
    click_add_element_type("FunctionLoad", egw::bench::make_function_load, 0);
    click_add_element_type("LPMPeer", egw::bench::make_lpm_peer, 0);
    egw::bench::make_ring_ports();
    return 0;
}
