/* The kernel path of a port: a gatekeeper on its packet sockets, and a forwarder at tc ingress.
 *
 * A packet socket sees a frame before tc does, and the frame must take exactly one path. So the socket's filter decides,
 * and leaves its verdict for the forwarder, which runs next on the same processor. If the forwarder finds no verdict,
 * there is no daemon, or XDP has passed the frame on. It then decides by itself.
 *
 * The forwarder lets nothing through to the host's own stack. */

#include <linux/if_packet.h>

#include "connection.h"
#include "outage.h"

/* In nanoseconds, the longest that a frame may take from XDP to here. */
#define XDP_TO_TC 5000000

struct note {
	u32 verdict;
	/* Another tc program may have taken the frame that the verdict was for. */
	u32 ifindex, length;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct note));
} weir_verdict SEC(".maps");

SEC("socket")
int weir_gatekeeper(struct __sk_buff *skb)
{
	struct frame frame = {};
	struct match match;
	u32 first = 0;
	struct note *note = bpf_map_lookup_elem(&weir_verdict, &first);

	if (!note || skb->pkt_type == PACKET_OUTGOING)
		return 0;
	enum verdict verdict = read_skb(skb, &frame) && find(&frame, &match) ? judge(&frame, &match) : FOR_ENGINE;
	*note = (struct note){ verdict, skb->ifindex, skb->len };
	return verdict == FOR_ENGINE ? -1 : 0;
}

static __always_inline enum verdict take_verdict(struct __sk_buff *skb)
{
	u32 first = 0;
	struct note *note = bpf_map_lookup_elem(&weir_verdict, &first);

	if (!note || note->verdict == UNATTENDED)
		return UNATTENDED;
	enum verdict verdict = note->verdict;
	note->verdict = UNATTENDED;
	return note->ifindex == skb->ifindex && note->length == skb->len ? verdict : UNATTENDED;
}

/* XDP has no way to leave a verdict. What it let pass just before a recall must still go on. */
static __always_inline bool is_in_force(const struct match *match)
{
	u32 state = READ(match->slot->state);

	return state == ACTIVE || (state == RECALLED && match->own->route.is_from_xdp &&
				   bpf_ktime_get_ns() - READ(match->slot->recalled_at) < XDP_TO_TC);
}

/* The helpers know whether the checksum is finished yet, and keep a receiving NIC's sum of the frame right. */
static __always_inline bool translate(struct __sk_buff *skb, struct frame *frame, const struct route *route)
{
	u32 checksum = frame->transport_at + checksum_offset(&frame->key);
	u64 flags = frame->key.protocol == IPPROTO_UDP ? BPF_F_MARK_MANGLED_0 : 0;

	if (route->edits & EDIT_ADDRESSES && frame->key.protocol != IPPROTO_ICMP &&
	    bpf_l4_csum_replace(skb, checksum, 0, route->address_change, flags | BPF_F_PSEUDO_HDR))
		return false;
	if (!(route->edits & EDIT_PORTS))
		return true;
	if (bpf_l4_csum_replace(skb, checksum, 0, route->port_change, flags))
		return false;
	if (is_icmp(&frame->key))
		return !bpf_skb_store_bytes(skb, frame->transport_at + 4, route->new_ends.ports, 2, 0);
	return !bpf_skb_store_bytes(skb, frame->transport_at, route->new_ends.ports, 4, 0);
}

static __always_inline bool edit(struct __sk_buff *skb, struct frame *frame, const struct route *route)
{
	if (route->edits & EDIT_MACS && bpf_skb_store_bytes(skb, 0, route->new_macs, sizeof(route->new_macs), 0))
		return false;
	if (route->edits & (EDIT_ADDRESSES | EDIT_CLASS_OR_TTL)) {
		edit_ip(frame, route);
		if (frame->key.v6 ? bpf_skb_store_bytes(skb, ETH_HLEN, frame->ip.bytes, IPV6_LENGTH, BPF_F_RECOMPUTE_CSUM) :
				    bpf_skb_store_bytes(skb, ETH_HLEN, frame->ip.bytes, IPV4_LENGTH, 0))
			return false;
	}
	return translate(skb, frame, route) && set_tag(skb, frame->key.tag, route->new_tag);
}

static __always_inline int forward(struct __sk_buff *skb)
{
	struct frame frame = {};
	struct match match;
	enum verdict verdict = take_verdict(skb);

	if (verdict == FOR_NOBODY)
		return TC_ACT_SHOT;
	if (!read_skb(skb, &frame) || !find(&frame, &match))
		return verdict == UNATTENDED ? without_daemon(skb, &frame) : TC_ACT_SHOT;
	/* Not before now is the frame in the engine's ring. */
	if (verdict == FOR_ENGINE) {
		close_gate(&match);
		return TC_ACT_SHOT;
	}
	if (verdict == UNATTENDED && !(is_in_force(&match) && fits(&frame, &match)))
		return without_daemon(skb, &frame);

	const struct route *route = &match.own->route;
	count(&frame, &match, frame.key.tag ? TAG_LENGTH : 0);
	if (!edit(skb, &frame, route))
		return TC_ACT_SHOT;
	if (route->way == BY_PEER) {
		bpf_skb_change_type(skb, PACKET_HOST);
		return bpf_redirect_peer(route->exit, 0);
	}
	skb->mark = MARK;
	return bpf_redirect(route->exit, 0);
}

SEC("tc")
int weir_forwarder(struct __sk_buff *skb)
{
	return forward(skb);
}

/* For tests, and never attached. A real frame has its outer tag beside it, where BPF_PROG_TEST_RUN can neither put nor
 * show one. Pushing a tag moves the one that was beside the frame into it. */
SEC("tc")
int weir_rehearsal(struct __sk_buff *skb)
{
	u32 tag;

	if (bpf_skb_load_bytes(skb, 2 * ETH_ALEN, &tag, sizeof(tag)))
		return TC_ACT_SHOT;
	tag = bpf_ntohl(tag);
	if ((tag >> 16 == ETH_P_8021Q || tag >> 16 == ETH_P_8021AD) && !skb->vlan_present) {
		bpf_skb_vlan_pop(skb);
		if (skb->vlan_present)
			return TC_ACT_SHOT;
		bpf_skb_vlan_push(skb, bpf_htons(tag >> 16), tag & 0xffff);
	}
	int action = forward(skb);
	if (skb->vlan_present)
		bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), 0);
	return action;
}

char LICENSE[] SEC("license") = "Apache-2.0";
