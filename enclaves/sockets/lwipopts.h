/* lwIP's options: IPv4, with no threads and no link layer. docs/limits.md has the limits. */
#pragma once

#define NO_SYS 1
#define SYS_LIGHTWEIGHT_PROT 0
#define LWIP_NETCONN 0
#define LWIP_SOCKET 0
#define LWIP_ARP 0
#define LWIP_STATS 0
#define LWIP_SINGLE_NETIF 1

/* The preloaded library has the memory of a whole process, and programs that expect more than TCP. */
#ifdef EGW_PRELOADED
#define LWIP_UDP 1
#define MEMP_NUM_UDP_PCB 1024
#define MEMP_NUM_TCP_PCB_LISTEN 128
#define LWIP_TCP_KEEPALIVE 1
#define TCP_RCV_SCALE 5
#define TCP_WND (1024 * 1024)
#define TCP_SND_BUF (1024 * 1024)
#define TCP_OOSEQ_MAX_PBUFS 1024
#else
#define LWIP_UDP 0
#define MEMP_NUM_TCP_PCB_LISTEN 16
#define TCP_RCV_SCALE 2
#define TCP_WND (128 * 1024)
#define TCP_SND_BUF (128 * 1024)
#define TCP_OOSEQ_MAX_PBUFS 128
#endif

/* Packets are on the enclave's heap. Connections have a pool, so that the oldest in TIME-WAIT makes way. */
#define MEM_LIBC_MALLOC 1
#define MEM_ALIGNMENT 8
#define PBUF_POOL_SIZE 0
#define PBUF_LINK_HLEN 0
#define MEMP_NUM_TCP_PCB 1024
#define MEMP_NUM_TCP_SEG 24576 /* more than all the shares of tcp.cc can come to */
#define MEMP_NUM_REASSDATA 16
#define IP_REASS_MAX_PBUFS 128

#define TCP_MSS 1460
#define LWIP_WND_SCALE 1
#define TCP_SNDLOWAT TCP_MSS
#define TCP_WND_UPDATE_THRESHOLD (TCP_WND / 8)
#define LWIP_TCP_SACK_OUT 1
#define TCP_LISTEN_BACKLOG 1
#define SO_REUSE 1

/* A timeout is two ticks of twice this interval at least, as Linux's is 200 ms. */
#define TCP_TMR_INTERVAL 50
#define LWIP_TCP_RTO_TIME 1000
#define TCP_MSL 15000UL

#define LWIP_HOOK_TCP_ISN(local, local_port, remote, remote_port) LWIP_RAND()
#define LWIP_HOOK_TCP_INPACKET_PCB(pcb, header, options_size, size_in_first, rest, packet) \
    sockets_screen(pcb, header, (size_in_first) != 0 ? (uint8_t*)((header) + 1) : (rest), (packet)->tot_len)
