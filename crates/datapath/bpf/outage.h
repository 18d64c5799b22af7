/* What becomes of a frame that no connection takes while no daemon runs. */
#pragma once

#include <linux/pkt_cls.h>

#include "frame.h"

#define NEIGHBOUR_SOLICITATION 135
#define NEIGHBOUR_ADVERTISEMENT 136
#define PRIORITY_BITS 0xf000

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct config));
} weir_config SEC(".maps");

/* The stations that have connections in the table. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(key_size, sizeof(struct pair));
	__uint(value_size, sizeof(struct exits));
} weir_peers SEC(".maps");

struct station {
	u32 vlan;
	u8 mac[8];
};

/* The interface of each station, learned only while failing open. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__uint(key_size, sizeof(struct station));
	__uint(value_size, sizeof(u32));
} weir_stations SEC(".maps");

static __always_inline bool set_tag(struct __sk_buff *skb, u32 old, u32 new)
{
	if (old == new)
		return true;
	if (old && bpf_skb_vlan_pop(skb))
		return false;
	return !new || !bpf_skb_vlan_push(skb, bpf_htons(new >> 16), new & 0xffff);
}

static __always_inline bool is_discovery(const struct frame *frame)
{
	u8 type = frame->transport.bytes[0];

	if (frame->type == ETH_P_ARP)
		return true;
	return frame->key.v6 && is_icmp(&frame->key) && frame->is_plain && frame->ttl == 255 &&
	       (type == NEIGHBOUR_SOLICITATION || type == NEIGHBOUR_ADVERTISEMENT);
}

/* Lets stations that have a connection between them keep each other's addresses. */
static __always_inline int pass_discovery(struct __sk_buff *skb, struct frame *frame)
{
	struct pair pair = { .ifindex = frame->key.ifindex, .vlan = frame->key.tag & ~PRIORITY_BITS };
	u32 tag = frame->key.tag;

	__builtin_memcpy(pair.macs, macs_of(frame), sizeof(pair.macs));
	if (pair.macs[0] & 1)
		__builtin_memset(pair.macs, 0xff, ETH_ALEN);
	struct exits *exits = bpf_map_lookup_elem(&weir_peers, &pair);
	if (!exits)
		return TC_ACT_SHOT;
	skb->mark = MARK;
	for (u32 at = 0; at < MAX_EXITS && at < exits->count; at++) {
		if (!set_tag(skb, tag, exits->all[at].vlan))
			break;
		tag = exits->all[at].vlan;
		bpf_clone_redirect(skb, exits->all[at].ifindex, 0);
	}
	return TC_ACT_SHOT;
}

/* A learning switch. */
static __always_inline int pass_everything(struct __sk_buff *skb, struct frame *frame, const struct config *config)
{
	struct station station = { .vlan = frame->key.tag & ~PRIORITY_BITS };
	u32 own = frame->key.ifindex;

	__builtin_memcpy(station.mac, macs_of(frame) + ETH_ALEN, ETH_ALEN);
	u32 *known = bpf_map_lookup_elem(&weir_stations, &station);
	if (!(station.mac[0] & 1) && (!known || *known != own))
		bpf_map_update_elem(&weir_stations, &station, &own, BPF_ANY);

	skb->mark = MARK;
	__builtin_memcpy(station.mac, macs_of(frame), ETH_ALEN);
	known = bpf_map_lookup_elem(&weir_stations, &station);
	if (known)
		return *known == own ? TC_ACT_SHOT : bpf_redirect(*known, 0);
	for (u32 at = 0; at < MAX_PORTS && at < config->port_count; at++)
		if (config->ports[at] != own)
			bpf_clone_redirect(skb, config->ports[at], 0);
	return TC_ACT_SHOT;
}

static __always_inline int without_daemon(struct __sk_buff *skb, struct frame *frame)
{
	u32 first = 0;
	const struct config *config = bpf_map_lookup_elem(&weir_config, &first);

	if (!config || !frame->network_at)
		return TC_ACT_SHOT;
	if (config->fails_open)
		return pass_everything(skb, frame, config);
	return is_discovery(frame) ? pass_discovery(skb, frame) : TC_ACT_SHOT;
}
