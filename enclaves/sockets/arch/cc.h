/* What lwIP asks of a platform. An enclave has nowhere to print to. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

struct tcp_hdr;
struct tcp_pcb;

#ifdef __cplusplus
extern "C" {
#endif
uint32_t sockets_random(void);
uint16_t sockets_checksum(const void* start, int size);
int sockets_screen(const struct tcp_pcb* pcb, const struct tcp_hdr* header, uint8_t* options, uint32_t size);
#ifdef __cplusplus
}
#endif

#define LWIP_CHKSUM sockets_checksum
#define LWIP_RAND() sockets_random()
#define LWIP_PLATFORM_DIAG(text)
#define LWIP_PLATFORM_ASSERT(text) abort()
#define LWIP_NO_CTYPE_H 1
#define LWIP_NO_UNISTD_H 1
