/* Finds a frame's connection, judges the frame by it, and counts it.
 *
 * The TCP checks are the engine's own, for an acknowledgement on a connection that both ends have confirmed. There are no
 * locks: each word of a window only ever moves forward, and whoever reads an old one sends the frame to the engine. */
#pragma once

#include "frame.h"

#define MIN_HISTORY 66000
/* Two processors seldom have packets of one direction at once. */
#define TRIES 3

struct match {
	struct slot *slot;
	struct side *own, *peer;
	u32 place;
};

static __always_inline bool find(const struct frame *frame, struct match *match)
{
	u32 *found = bpf_map_lookup_elem(&weir_index, &frame->key);
	if (!found)
		return false;
	u32 number = *found, place = number / 2;
	struct slot *slot = bpf_map_lookup_elem(&weir_slots, &place);
	if (!slot)
		return false;
	*match = (struct match){ slot, &slot->sides[number & 1], &slot->sides[~number & 1], place };
	return true;
}

static __always_inline bool after(u32 one, u32 other)
{
	return (int)(one - other) > 0;
}

static __always_inline u32 segment_end(const struct frame *frame)
{
	return bpf_ntohl(frame->transport.words[1]) + frame->end - frame->data_at;
}

/* The oldest number of a sender's that may still come, or be acknowledged. */
static __always_inline u32 oldest(struct side *sender, struct side *receiver)
{
	u32 end = READ(sender->end), limit = READ(sender->limit), offer = READ(receiver->largest_offer);
	return (after(end, limit) ? limit : end) - (offer > MIN_HISTORY ? offer : MIN_HISTORY);
}

static __always_inline bool fits_window(const struct frame *frame, const struct match *match)
{
	u32 seq = bpf_ntohl(frame->transport.words[1]), ack = bpf_ntohl(frame->transport.words[2]);

	if ((frame->flags & (match->own->route.flags_matched | FIN | SYN | RST | ACK | URG)) != ACK)
		return false;
	if (after(seq, READ(match->own->limit)) || after(oldest(match->own, match->peer), segment_end(frame)))
		return false;
	return !match->slot->checks_acknowledgements ||
	       (!after(ack, READ(match->peer->end)) && !after(oldest(match->peer, match->own), ack));
}

static __always_inline bool has_macs(struct frame *frame, const struct route *route)
{
	const u32 *wanted = (const u32 *)route->macs, *words = frame->link.words;
	return !((words[0] ^ wanted[0]) | (words[1] ^ wanted[1]) | (words[2] ^ wanted[2]));
}

/* Whether the engine would do to this frame just what the route says. */
static __always_inline bool fits(struct frame *frame, const struct match *match)
{
	const struct route *route = &match->own->route;
	u32 longest = frame->length, segment = frame->data_at + frame->segment_size;

	if (frame->segment_size && segment < longest)
		longest = segment;
	if (!frame->is_plain || !has_macs(frame, route))
		return false;
	if ((frame->class ^ route->class) & route->class_matched || (frame->ttl ^ route->ttl) & route->ttl_matched)
		return false;
	if ((route->hops && frame->ttl <= route->hops) || longest > frame->network_at + route->mtu)
		return false;
	if ((long long)(bpf_ktime_get_coarse_ns() - READ(match->slot->last_seen)) >= (long long)match->slot->timeout)
		return false;
	return frame->key.protocol != IPPROTO_TCP || fits_window(frame, match);
}

static __always_inline void advance(u32 *word, u32 to)
{
	for (int try = 0; try < TRIES; try++) {
		u32 old = READ(*word);
		if (!after(to, old) || __sync_val_compare_and_swap(word, old, to) == old)
			return;
	}
}

static __always_inline u32 packets_in(const struct frame *frame)
{
	u32 data = frame->length - frame->data_at;
	return frame->segment_size && data ? (data + frame->segment_size - 1) / frame->segment_size : 1;
}

static __always_inline void mark_used(u32 place)
{
	u32 word = place / 8;
	u8 *used = bpf_map_lookup_elem(&weir_used, &word);
	if (used && !READ(used[place % 8]))
		READ(used[place % 8]) = 1;
}

/* For a frame that is about to leave. `tag` is the length of a tag that does not lie in its buffer. */
static __always_inline void count(const struct frame *frame, const struct match *match, u32 tag)
{
	u64 packets = packets_in(frame), now = bpf_ktime_get_coarse_ns();

	if (frame->key.protocol == IPPROTO_TCP) {
		u32 offer = (u32)bpf_ntohs(frame->transport.halves[7]) << (match->own->route.scale & 15);
		advance(&match->own->end, segment_end(frame));
		advance(&match->own->largest_offer, offer);
		advance(&match->peer->limit, bpf_ntohl(frame->transport.words[2]) + (offer ? offer : 1));
	}
	if (now > READ(match->slot->last_seen))
		READ(match->slot->last_seen) = now;
	__sync_fetch_and_add(&match->own->bytes, frame->length + tag + (packets - 1) * (frame->data_at + tag));
	__sync_fetch_and_add(&match->own->packets, packets);
	mark_used(match->place);
}

enum verdict {
	UNATTENDED, /* No daemon has looked. */
	FOR_ENGINE,
	FOR_KERNEL,
	FOR_NOBODY,
};

/* Who gets a frame of a known connection while the daemon runs. */
static __always_inline enum verdict judge(struct frame *frame, const struct match *match)
{
	u32 gate = READ(match->own->gate);

	if ((gate != OPEN && gate != SHEDDING) || READ(match->slot->state) != ACTIVE || !fits(frame, match))
		return FOR_ENGINE;
	if (gate == OPEN)
		return FOR_KERNEL;
	__sync_fetch_and_add(&match->own->shed, packets_in(frame));
	mark_used(match->place);
	return FOR_NOBODY;
}

/* A frame has gone to the engine, so those behind it must follow. */
static __always_inline void close_gate(const struct match *match)
{
	__sync_lock_test_and_set(&match->own->gate, CLOSED);
}

/* Changes the copy of the IP header. */
static __always_inline void edit_ip(struct frame *frame, const struct route *route)
{
	u32 class = (frame->class & ~route->class_written) | (route->new_class & route->class_written);
	u8 ttl = ((frame->ttl & ~route->ttl_written) | (route->new_ttl & route->ttl_written)) - route->hops;

	if (frame->key.v6) {
		frame->ip.words[0] = bpf_htonl(6 << 28 | class);
		frame->ip.bytes[7] = ttl;
		__builtin_memcpy(&frame->ip.words[2], &route->new_ends, 32);
	} else {
		frame->ip.bytes[1] = class >> 20;
		frame->ip.bytes[8] = ttl;
		frame->ip.words[3] = route->new_ends.src[0];
		frame->ip.words[4] = route->new_ends.dst[0];
		frame->ip.halves[5] = 0;
		frame->ip.halves[5] = ~ipv4_sum(frame);
	}
}

static __always_inline u32 checksum_offset(const struct key *key)
{
	return key->protocol == IPPROTO_TCP ? 16 : key->protocol == IPPROTO_UDP ? 6 : 2;
}
