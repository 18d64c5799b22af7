/* What the programs and the daemon share. src/offload/layout.rs has the same structures.
 *
 * These maps outlive the daemon, and the next one adopts them. Any change here needs a new VERSION there.
 * Addresses, ports and checksum changes are in network order, and all else in the host's. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;

#define MAX_PORTS 1024
#define MAX_EXITS 32
#define NOTES 704

/* The mark without which nothing leaves a port. */
#define MARK 0x77000000

/* Some words change under the program's feet, so each must be read once. */
#define READ(word) (*(volatile typeof(word) *)&(word))

struct ends {
	u32 src[4], dst[4]; /* An IPv4 address is in the first word. */
	u16 ports[2];	    /* For ICMP, the identifier and the type. */
};

struct key {
	u32 ifindex;
	u32 tag; /* The VLAN type above its control word, or 0. */
	struct ends ends;
	u8 protocol, v6;
	u16 unused;
};

enum edit {
	EDIT_MACS = 1,
	EDIT_ADDRESSES = 2,
	EDIT_PORTS = 4,
	EDIT_CLASS_OR_TTL = 8,
};

enum way {
	BY_QDISC,
	BY_PEER, /* Straight into the namespace at the far end of a veth. */
	BY_XDP,	 /* From driver to driver, or else by the qdisc. */
};

/* Never changes while a key leads to it. A class is the traffic class above the flow label. */
struct route {
	u8 macs[12], new_macs[12];
	u32 new_tag;
	u32 exit; /* An ifindex. */
	u32 mtu;
	u32 class, class_matched, new_class, class_written;
	u32 address_change, port_change; /* What a checksum that covers them gains. */
	struct ends new_ends;
	u16 flags_matched;
	u8 ttl, ttl_matched, new_ttl, ttl_written, hops;
	u8 edits, way;
	u8 scale; /* Of the TCP windows that this side offers. */
	u8 is_from_xdp, unused;
};

/* Whether frames may pass the engine by. src/offload/gates.rs says how it opens. */
enum gate {
	CLOSED,
	ARMED,
	OPEN,
	SHEDDING,
};

struct side {
	u64 packets, bytes;
	u32 gate;
	u32 shed; /* Packets dropped at the gate. */
	u32 end, limit, largest_offer;
	struct route route;
};

enum state {
	VACANT,
	ACTIVE,
	RECALLED,
};

struct slot {
	u32 state;
	u32 checks_acknowledgements;
	u64 timeout;
	u64 last_seen, recalled_at; /* On the monotonic clock. */
	struct side sides[2];
	u8 notes[NOTES]; /* For the next daemon. */
};

struct config {
	u32 version;
	u32 fails_open;
	u32 port_count;
	u32 ports[MAX_PORTS];
};

/* A station, and whom it sends to. For the exits of all its peers, that is the broadcast address. */
struct pair {
	u32 ifindex;
	u32 vlan; /* A tag without its priority. */
	u8 macs[12];
};

struct exits {
	u32 count;
	struct {
		u32 ifindex, vlan;
	} all[MAX_EXITS];
};

/* A key leads to twice the number of its slot, plus that of its side. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(key_size, sizeof(struct key));
	__uint(value_size, sizeof(u32));
} weir_index SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct slot));
} weir_slots SEC(".maps");

/* A byte for each slot, which is set when it counts a packet, so that the daemon need not read the idle ones. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u64));
} weir_used SEC(".maps");
