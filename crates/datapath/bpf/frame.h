/* Reads a frame's headers onto the stack, in the same way for every kind of program.
 *
 * A frame is plain only if the engine would find nothing wrong with it, except that its transport checksum is not read. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>

#include "tables.h"

#define TAG_LENGTH 4
#define IPV4_LENGTH 20
#define IPV6_LENGTH 40
#define TCP_LENGTH 20
#define SHORT_LENGTH 8 /* Of a UDP or an ICMP header, and of a fragment header. */

#define FIN 0x01
#define SYN 0x02
#define RST 0x04
#define ACK 0x10
#define URG 0x20

enum hook { SKB, XDP };

struct frame {
	struct key key;
	union {
		u8 bytes[20];
		u16 halves[10];
		u32 words[5];
	} link;
	union {
		u8 bytes[IPV6_LENGTH];
		u16 halves[IPV6_LENGTH / 2];
		u32 words[IPV6_LENGTH / 4];
	} ip;
	union {
		u8 bytes[TCP_LENGTH];
		u16 halves[TCP_LENGTH / 2];
		u32 words[TCP_LENGTH / 4];
	} transport;
	u32 length;	  /* Of what lies in the buffer. */
	u32 segment_size; /* The data in each packet, if it stands for several. */
	u32 network_at, transport_at, data_at, end;
	u32 class;
	u16 type, flags;
	u8 ttl;
	bool is_plain;
};

static __always_inline u8 *macs_of(struct frame *frame)
{
	return frame->link.bytes;
}

static __always_inline bool load(void *context, enum hook hook, u32 at, void *to, u32 length)
{
	return (hook == XDP ? bpf_xdp_load_bytes(context, at, to, length) : bpf_skb_load_bytes(context, at, to, length)) == 0;
}

static __always_inline u16 fold(u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return (sum & 0xffff) + (sum >> 16);
}

static __always_inline u16 ipv4_sum(const struct frame *frame)
{
	const u32 *words = frame->ip.words;
	return fold((u64)words[0] + words[1] + words[2] + words[3] + words[4]);
}

static __always_inline bool read_link(void *context, enum hook hook, struct frame *frame)
{
	if (!load(context, hook, 0, frame->link.bytes, ETH_HLEN + TAG_LENGTH))
		return false;
	frame->type = bpf_ntohs(frame->link.halves[6]);
	frame->network_at = ETH_HLEN;
	/* Only XDP finds the outer tag still in the frame. */
	if (hook == XDP && (frame->type == ETH_P_8021Q || frame->type == ETH_P_8021AD)) {
		frame->key.tag = bpf_ntohl(frame->link.words[3]);
		frame->type = bpf_ntohs(frame->link.halves[8]);
		frame->network_at += TAG_LENGTH;
	}
	return true;
}

/* These are true if a transport header follows. */
static __always_inline bool read_ipv4(void *context, enum hook hook, struct frame *frame)
{
	if (!load(context, hook, frame->network_at, frame->ip.bytes, IPV4_LENGTH))
		return false;
	u16 fragment = bpf_ntohs(frame->ip.halves[3]);
	frame->key.ends.src[0] = frame->ip.words[3];
	frame->key.ends.dst[0] = frame->ip.words[4];
	frame->key.protocol = frame->ip.bytes[9];
	frame->class = frame->ip.bytes[1] << 20;
	frame->ttl = frame->ip.bytes[8];
	frame->transport_at = frame->network_at + (frame->ip.bytes[0] & 0xf) * 4;
	frame->end = frame->network_at + bpf_ntohs(frame->ip.halves[1]);
	frame->is_plain = frame->ip.bytes[0] == 0x45 && !(fragment & 0x3fff) && ipv4_sum(frame) == 0xffff;
	return !(fragment & 0x1fff);
}

static __always_inline bool read_ipv6(void *context, enum hook hook, struct frame *frame)
{
	if (!load(context, hook, frame->network_at, frame->ip.bytes, IPV6_LENGTH))
		return false;
	__builtin_memcpy(&frame->key.ends, &frame->ip.words[2], 32);
	frame->key.v6 = 1;
	frame->key.protocol = frame->ip.bytes[6];
	frame->class = bpf_ntohl(frame->ip.words[0]) & 0x0fffffff;
	frame->ttl = frame->ip.bytes[7];
	frame->transport_at = frame->network_at + IPV6_LENGTH;
	frame->end = frame->transport_at + bpf_ntohs(frame->ip.halves[2]);
	frame->is_plain = frame->ip.bytes[0] >> 4 == 6;
	if (frame->key.protocol != IPPROTO_FRAGMENT)
		return true;
	if (!load(context, hook, frame->transport_at, frame->transport.bytes, SHORT_LENGTH))
		return false;
	frame->key.protocol = frame->transport.bytes[0];
	frame->transport_at += SHORT_LENGTH;
	frame->is_plain = false;
	return !(bpf_ntohs(frame->transport.halves[1]) & 0xfff8);
}

static __always_inline bool is_icmp(const struct key *key)
{
	return key->protocol == (key->v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP);
}

static __always_inline bool read_transport(void *context, enum hook hook, struct frame *frame)
{
	u32 length = SHORT_LENGTH;
	bool is_sound;

	if (frame->key.protocol == IPPROTO_TCP) {
		if (!load(context, hook, frame->transport_at, frame->transport.bytes, TCP_LENGTH))
			return false;
		length = (frame->transport.bytes[12] >> 4) * 4;
		frame->flags = bpf_ntohs(frame->transport.halves[6]) & 0xfff;
		is_sound = length >= TCP_LENGTH;
	} else if (!load(context, hook, frame->transport_at, frame->transport.bytes, SHORT_LENGTH)) {
		return false;
	} else if (frame->key.protocol == IPPROTO_UDP) {
		is_sound = frame->transport_at + bpf_ntohs(frame->transport.halves[2]) == frame->end &&
			   (frame->transport.halves[3] || !frame->key.v6);
	} else if (is_icmp(&frame->key)) {
		is_sound = frame->transport.bytes[1] == 0;
	} else {
		return false;
	}
	bool has_ports = !is_icmp(&frame->key);
	frame->key.ends.ports[0] = has_ports ? frame->transport.halves[0] : frame->transport.halves[2];
	frame->key.ends.ports[1] = has_ports ? frame->transport.halves[1] : bpf_htons(frame->transport.bytes[0]);
	frame->data_at = frame->transport_at + length;
	frame->is_plain &= is_sound && frame->data_at <= frame->end && frame->end <= frame->length;
	return true;
}

/* True if the frame has a whole key. It must have been zeroed, and given its length and its interface. */
static __always_inline bool read_frame(void *context, enum hook hook, struct frame *frame)
{
	if (!read_link(context, hook, frame))
		return false;
	bool goes_on = frame->type == ETH_P_IP ? read_ipv4(context, hook, frame) :
						 frame->type == ETH_P_IPV6 && read_ipv6(context, hook, frame);
	return goes_on && read_transport(context, hook, frame);
}

static __always_inline bool read_skb(struct __sk_buff *skb, struct frame *frame)
{
	frame->key.ifindex = skb->ifindex;
	frame->key.tag = skb->vlan_present ? bpf_ntohs(skb->vlan_proto) << 16 | skb->vlan_tci : 0;
	frame->length = skb->len;
	frame->segment_size = skb->gso_size;
	return read_frame(skb, SKB, frame);
}
