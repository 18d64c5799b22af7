/* The program of an AF_XDP port. It is the port's gatekeeper, and forwards from driver to driver where it can.
 *
 * It goes with the daemon. Frames then reach the forwarder at tc, as on any other port. */

#include "connection.h"

/* The engine's sockets, by queue. */
struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} weir_sockets SEC(".maps");

/* The frames that each socket was given. They show in its ring only when the driver has finished a burst. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u64));
} weir_given SEC(".maps");

static __always_inline int give_to_engine(struct xdp_md *xdp)
{
	u32 queue = xdp->rx_queue_index;
	int action = bpf_redirect_map(&weir_sockets, queue, XDP_DROP);
	u64 *given = bpf_map_lookup_elem(&weir_given, &queue);

	if (given && action == XDP_REDIRECT)
		__sync_fetch_and_add(given, 1);
	return action;
}

static __always_inline u16 adjusted(u16 checksum, const struct frame *frame, const struct route *route)
{
	bool is_udp = frame->key.protocol == IPPROTO_UDP;
	u64 change = (u64)route->port_change + (frame->key.protocol == IPPROTO_ICMP ? 0 : route->address_change);
	u16 new = ~fold((u16)~checksum + change);

	return is_udp && !checksum ? 0 : is_udp && !new ? 0xffff : new;
}

static __always_inline bool translate(struct xdp_md *xdp, struct frame *frame, const struct route *route)
{
	u16 *halves = frame->transport.halves;

	if (is_icmp(&frame->key)) {
		halves[1] = adjusted(halves[1], frame, route);
		halves[2] = route->new_ends.ports[0];
		return !bpf_xdp_store_bytes(xdp, frame->transport_at, halves, SHORT_LENGTH);
	}
	halves[0] = route->new_ends.ports[0];
	halves[1] = route->new_ends.ports[1];
	if (frame->key.protocol == IPPROTO_UDP) {
		halves[3] = adjusted(halves[3], frame, route);
		return !bpf_xdp_store_bytes(xdp, frame->transport_at, halves, SHORT_LENGTH);
	}
	halves[8] = adjusted(halves[8], frame, route);
	return !bpf_xdp_store_bytes(xdp, frame->transport_at, halves, TCP_LENGTH);
}

static __always_inline bool edit_link(struct xdp_md *xdp, struct frame *frame, const struct route *route)
{
	int growth = (route->new_tag ? TAG_LENGTH : 0) - (frame->key.tag ? TAG_LENGTH : 0);

	if (growth && bpf_xdp_adjust_head(xdp, -growth))
		return false;
	__builtin_memcpy(macs_of(frame), route->new_macs, sizeof(route->new_macs));
	if (!route->new_tag)
		return !bpf_xdp_store_bytes(xdp, 0, frame->link.bytes, 2 * ETH_ALEN);
	frame->link.words[3] = bpf_htonl(route->new_tag);
	return !bpf_xdp_store_bytes(xdp, 0, frame->link.bytes, 2 * ETH_ALEN + TAG_LENGTH);
}

static __always_inline bool edit(struct xdp_md *xdp, struct frame *frame, const struct route *route)
{
	if (route->edits & (EDIT_ADDRESSES | EDIT_CLASS_OR_TTL)) {
		edit_ip(frame, route);
		if (frame->key.v6 ? bpf_xdp_store_bytes(xdp, frame->network_at, frame->ip.bytes, IPV6_LENGTH) :
				    bpf_xdp_store_bytes(xdp, frame->network_at, frame->ip.bytes, IPV4_LENGTH))
			return false;
	}
	if (route->edits & (EDIT_ADDRESSES | EDIT_PORTS) && !translate(xdp, frame, route))
		return false;
	return (!(route->edits & EDIT_MACS) && route->new_tag == frame->key.tag) || edit_link(xdp, frame, route);
}

SEC("xdp")
int weir_xdp(struct xdp_md *xdp)
{
	struct frame frame = { .key.ifindex = xdp->ingress_ifindex, .length = bpf_xdp_get_buff_len(xdp) };
	struct match match;

	if (!read_frame(xdp, XDP, &frame) || !find(&frame, &match))
		return give_to_engine(xdp);
	enum verdict verdict = judge(&frame, &match);
	if (verdict == FOR_NOBODY)
		return XDP_DROP;
	if (verdict == FOR_ENGINE) {
		int action = give_to_engine(xdp);
		close_gate(&match);
		return action;
	}

	const struct route *route = &match.own->route;
	if (route->way != BY_XDP)
		return XDP_PASS;
	count(&frame, &match, 0);
	return edit(xdp, &frame, route) ? bpf_redirect(route->exit, 0) : XDP_DROP;
}

char LICENSE[] SEC("license") = "Apache-2.0";
