// The ECalls of EnclaveESP's core. images/esp.edl also lists those of its features. Each returns a Status.
// Every pointer is to host memory, and the enclave checks and copies it itself.
#pragma once

#include <cstdint>

extern "C" {

// Once, before any other. `cpu_features` is what the multi-buffer library would learn from CPUID.
uint32_t esp_start(uint64_t cpu_features, uint32_t workers, void* protection_out);

// Serves `count` Slots with one Operation, and fills in as many Outcomes. Plaintext goes to the route-based tunnel
// with that interface ID, or with 0 to the tunnel that its addresses choose. `numbered` is null, or a word that
// rises by one once the packets have their sequence numbers, so that another thread can start on the next batch.
uint32_t esp_process(uint32_t operation, uint32_t worker, void* slots, void* outcomes_out, uint32_t count,
                     uint32_t interface_id, void* numbered);

// Does the same for each call in a Ring, until the ring says to stop or it has looked `max_idle_polls` times in a
// row in vain. Workers on one ring take sequence numbers, and check them, in the order of the calls.
uint32_t esp_serve(uint32_t worker, void* ring, uint64_t max_idle_polls);

// Writes up to `capacity` SaReports in order of SaId, from `first_id` on, and their number as a uint32_t.
uint32_t esp_report_sas(void* first_id, void* reports_out, uint32_t capacity, void* count_out);

// Sets an outbound SA's path MTU, kept between the IP minimum and the SA's own MTU.
uint32_t esp_set_path_mtu(void* id, uint32_t mtu);

// Takes EnclaveIKE's next message on the attested channel; a record holds a SaUpdate. `reply_out` is as in
// wire/ike_ecalls.hh.
uint32_t esp_channel_message(void* message, uint32_t size, void* reply_out);

// Applies a SaCommand to a delivered Child SA.
uint32_t esp_control_sa(void* command);

// Writes one worker's SaEvents, at most limits::events, and their number as a uint32_t.
uint32_t esp_take_events(uint32_t worker, void* events_out, void* count_out);

// Writes the most heap that it has used, as a uint64_t; 0 where that is not known.
uint32_t esp_peak_heap(void* size_out);
}
