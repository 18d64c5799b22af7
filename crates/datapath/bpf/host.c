/* Joins the machine's own stack to the switch, and lets management pass it by. src/host/mod.rs gives the design.
 *
 * These programs run ahead of a port's own. Their maps are the daemon's alone: the next one brings its own. */

#include <linux/if_packet.h>
#include <linux/pkt_cls.h>

#include "frame.h"

/* Marks: on the way from the stack to the switch, from the switch to the stack, and from the stack to a bridge's door. */
#define FROM_HOST (MARK + 1)
#define TO_HOST (MARK + 2)
#define BY_DOOR (MARK + 3)
/* The priority of a frame from a door to its bridge. The machine's firewall sees it on the way, and may change marks. */
#define ADMITTED (MARK + 4)

#define UDP_LIFE (180 * 1000000000ULL)

#define ECHO_REPLY 0
#define UNREACHABLE 3
#define NEEDS_FRAGMENTING 4
#define ECHO 8
#define TOO_BIG6 2
#define ECHO6 128
#define ECHO_REPLY6 129
#define ROUTER_SOLICITATION 133
#define ROUTER_ADVERTISEMENT 134
#define NEIGHBOUR_SOLICITATION 135
#define NEIGHBOUR_ADVERTISEMENT 136

enum role {
	IS_HOST = 1, /* The stack uses this interface. */
	IS_BRIDGE = 2,
	IS_DOOR = 4,  /* Management may come in by this port. */
	IS_RELAY = 8, /* The stack's end of the veth that leads to the switch. */
	MAY_SERVE_DHCP = 16,
	MAY_ROUTE = 32,
	IS_RETAGGED = 64,
};

/* What an interface is for. src/host/maps.rs has the same structures. */
struct post {
	u32 roles;
	u32 host, relay; /* Each an ifindex. */
	/* The rest are sets. All the machine's addresses, and those and the MAC addresses of the host's interface: */
	u32 services, addresses, near_addresses, near_macs;
	/* Who may manage it by any door of that interface, and by this one: */
	u32 all_managers, managers;
	/* What the policy lets come from this door: */
	u32 sources, macs, vlans;
};

struct member {
	u32 prefix_length;
	u32 set;
	u32 value[4]; /* In network order. An IPv4 address is at its place in ::ffff:0:0/96. */
};

/* A connection to a managed service, as its client's packets have it. */
struct call {
	struct ends ends;
	u32 protocol;
};

#define BY_SWITCH 0

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct post));
} weir_posts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(key_size, sizeof(struct member));
	__uint(value_size, 1);
} weir_sets SEC(".maps");

/* BY_SWITCH for a call that the switch has delivered, so that it also sees the answers. For UDP through a door, the time
 * of the last datagram. Other calls through a door need no entry, so no flood can push them out. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__uint(key_size, sizeof(struct call));
	__uint(value_size, sizeof(u64));
} weir_calls SEC(".maps");

/* The kernel path's gatekeeper, if there is one. */
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} weir_next SEC(".maps");

enum course {
	SWITCH,
	DOOR,
	BOTH,
	CALL, /* By the door, and it is a management connection's. */
};

static __always_inline struct post *post_of(struct __sk_buff *skb)
{
	u32 ifindex = skb->ifindex;
	return bpf_map_lookup_elem(&weir_posts, &ifindex);
}

static __always_inline bool has(u32 set, u32 first, u32 second, u32 third, u32 fourth)
{
	struct member member = { 32 + 128, set, { first, second, third, fourth } };
	return bpf_map_lookup_elem(&weir_sets, &member);
}

static __always_inline bool has_address(u32 set, const u32 *address, bool v6)
{
	u32 mapped = bpf_htonl(0xffff);

	if (!v6)
		return has(set, 0, 0, mapped, address[0]);
	/* Or an IPv6 packet could pose as an IPv4 one. */
	return (address[0] || address[1] || address[2] != mapped) && has(set, address[0], address[1], address[2], address[3]);
}

static __always_inline bool has_mac(u32 set, const u16 *mac)
{
	union {
		u16 halves[4];
		u32 words[2];
	} value = { { 0, mac[0], mac[1], mac[2] } };
	return has(set, 0, 0, value.words[0], value.words[1]);
}

static __always_inline bool has_service(const struct post *post, u8 protocol, u16 port)
{
	return has(post->services, 0, 0, 0, bpf_htonl(protocol << 16 | bpf_ntohs(port)));
}

static __always_inline bool carries(const struct post *post, struct __sk_buff *skb)
{
	return has(post->vlans, 0, 0, 0, bpf_htonl(skb->vlan_present ? skb->vlan_tci & 0xfff : 0));
}

static __always_inline u8 icmp_type(const struct frame *frame)
{
	return frame->transport.bytes[0];
}

static __always_inline bool is_discovery(const struct frame *frame, u8 type)
{
	return frame->key.v6 && is_icmp(&frame->key) && frame->is_plain && frame->ttl == 255 && icmp_type(frame) == type;
}

static __always_inline bool is_dhcp(const struct frame *frame, bool from_client)
{
	u16 client = bpf_htons(frame->key.v6 ? 546 : 68), server = bpf_htons(frame->key.v6 ? 547 : 67);
	const u16 *ports = frame->key.ends.ports;

	return frame->key.protocol == IPPROTO_UDP && frame->is_plain && ports[!from_client] == client &&
	       ports[from_client] == server;
}

/* False unless the frame has the form of a request to a managed service, or of an answer from one. */
static __always_inline bool read_call(const struct post *post, const struct frame *frame, bool is_answer, struct call *call)
{
	const struct key *key = &frame->key;

	__builtin_memcpy(call->ends.src, is_answer ? key->ends.dst : key->ends.src, 16);
	__builtin_memcpy(call->ends.dst, is_answer ? key->ends.src : key->ends.dst, 16);
	call->protocol = key->protocol;
	if (is_icmp(key)) {
		if (icmp_type(frame) != (key->v6 ? (is_answer ? ECHO_REPLY6 : ECHO6) : (is_answer ? ECHO_REPLY : ECHO)))
			return false;
		call->ends.ports[0] = key->ends.ports[0];
	} else {
		call->ends.ports[0] = key->ends.ports[is_answer];
		call->ends.ports[1] = key->ends.ports[!is_answer];
	}
	/* The machine opens no connection this way, from whatever port. */
	if (frame->flags & SYN && !(frame->flags & ACK) == is_answer)
		return false;
	return frame->is_plain && has_service(post, key->protocol, call->ends.ports[1]) &&
	       has_address(post->addresses, call->ends.dst, key->v6);
}

/* Whether it says that an answer to a manager was too big for the path. */
static __always_inline bool is_about_path(struct __sk_buff *skb, const struct post *post, const struct frame *frame)
{
	u32 at = frame->transport_at + SHORT_LENGTH, client[4] = {};
	bool v6 = frame->key.v6;
	u8 protocol;
	u16 port;

	if (v6 ? icmp_type(frame) != TOO_BIG6 : icmp_type(frame) != UNREACHABLE || frame->transport.bytes[1] != NEEDS_FRAGMENTING)
		return false;
	if (v6 ? bpf_skb_load_bytes(skb, at + 24, client, 16) : bpf_skb_load_bytes(skb, at + 16, client, 4))
		return false;
	if (bpf_skb_load_bytes(skb, at + (v6 ? 6 : 9), &protocol, 1) ||
	    bpf_skb_load_bytes(skb, at + (v6 ? IPV6_LENGTH : IPV4_LENGTH), &port, 2))
		return false;
	/* The stack would look for the ports behind any options. */
	u8 first = 0;
	if (!v6 && (bpf_skb_load_bytes(skb, at, &first, 1) || first != 0x45))
		return false;
	return has_service(post, protocol, port) && has_address(post->managers, client, v6) &&
	       has_address(post->addresses, frame->key.ends.dst, v6);
}

static __always_inline enum course arp_course(struct __sk_buff *skb, const struct post *post)
{
	u32 sender, target;

	if (bpf_skb_load_bytes(skb, ETH_HLEN + 14, &sender, 4) || bpf_skb_load_bytes(skb, ETH_HLEN + 24, &target, 4))
		return SWITCH;
	return has_address(post->near_addresses, &target, false) && has_address(post->sources, &sender, false) ? DOOR : SWITCH;
}

static __always_inline enum course ip_course(struct __sk_buff *skb, const struct post *post, const struct frame *frame,
					 bool is_to_group, struct call *call)
{
	const struct ends *ends = &frame->key.ends;
	bool v6 = frame->key.v6;
	u32 target[4];

	if (is_discovery(frame, ROUTER_ADVERTISEMENT))
		return !(post->roles & MAY_ROUTE) ? SWITCH : is_to_group ? BOTH : DOOR;
	if (is_discovery(frame, NEIGHBOUR_SOLICITATION) || is_discovery(frame, NEIGHBOUR_ADVERTISEMENT)) {
		if (bpf_skb_load_bytes(skb, frame->transport_at + SHORT_LENGTH, target, sizeof(target)))
			return SWITCH;
		if (icmp_type(frame) == NEIGHBOUR_SOLICITATION)
			return has_address(post->near_addresses, target, true) ? DOOR : SWITCH;
		return has_address(post->addresses, ends->dst, true) && has_address(post->sources, target, true) ? DOOR : SWITCH;
	}
	if (is_to_group)
		return SWITCH;
	if (is_dhcp(frame, false))
		return post->roles & MAY_SERVE_DHCP && has_address(post->near_addresses, ends->dst, v6) ? DOOR : SWITCH;
	if (is_icmp(&frame->key) && is_about_path(skb, post, frame))
		return DOOR;
	return read_call(post, frame, false, call) && has_address(post->managers, ends->src, v6) ? CALL : SWITCH;
}

/* Which way a frame goes that arrives at a door. It depends on no state, so the socket's filter and tc agree. */
static __always_inline enum course course_in(struct __sk_buff *skb, const struct post *post, struct call *call)
{
	struct frame frame = {};
	bool has_key = read_skb(skb, &frame), is_to_group = macs_of(&frame)[0] & 1;
	enum course course;

	if (!is_to_group && !has_mac(post->near_macs, frame.link.halves))
		return SWITCH;
	if (frame.type == ETH_P_ARP)
		course = arp_course(skb, post);
	else if (has_key && has_address(post->sources, frame.key.ends.src, frame.key.v6))
		course = ip_course(skb, post, &frame, is_to_group, call);
	else
		return SWITCH;
	return course != SWITCH && carries(post, skb) && has_mac(post->macs, frame.link.halves + 3) ? course : SWITCH;
}

/* Whether the machine sends it to find its neighbours or to keep its address. Those behind no door need it too. */
static __always_inline bool is_upkeep(const struct post *post, const struct frame *frame, bool has_key)
{
	bool is_of_kind = frame->type == ETH_P_ARP ||
			  (has_key && (is_dhcp(frame, true) || is_discovery(frame, ROUTER_SOLICITATION) ||
				       is_discovery(frame, NEIGHBOUR_SOLICITATION) || is_discovery(frame, NEIGHBOUR_ADVERTISEMENT)));
	return is_of_kind && has_mac(post->near_macs, frame->link.halves + 3);
}

/* Which way a frame goes that the stack sends. */
static __always_inline enum course course_out(struct __sk_buff *skb, const struct post *post)
{
	struct frame frame = {};
	struct call call = {};
	bool has_key = read_skb(skb, &frame);

	if (is_upkeep(post, &frame, has_key))
		return BOTH;
	/* What the machine forwards is not its own, whatever address it has been given. */
	if (!has_key || skb->ingress_ifindex || !read_call(post, &frame, true, &call) ||
	    !has_address(post->all_managers, call.ends.src, frame.key.v6))
		return SWITCH;
	u64 *seen = bpf_map_lookup_elem(&weir_calls, &call);
	if (!seen)
		return call.protocol == IPPROTO_UDP ? SWITCH : CALL;
	return *seen != BY_SWITCH && (long long)(bpf_ktime_get_coarse_ns() - *seen) < (long long)UDP_LIFE ? CALL : SWITCH;
}

static __always_inline void remember(const struct call *call, u64 now)
{
	u64 *seen = bpf_map_lookup_elem(&weir_calls, call);

	if (seen)
		*seen = now;
	else
		bpf_map_update_elem(&weir_calls, call, &now, BPF_ANY);
}

static __always_inline int deliver(struct __sk_buff *skb, const struct post *post)
{
	struct frame frame = {};
	struct call call = {};

	if (read_skb(skb, &frame) && read_call(post, &frame, false, &call))
		remember(&call, BY_SWITCH);
	skb->mark = TO_HOST;
	return bpf_redirect(post->host, BPF_F_INGRESS);
}

static __always_inline int admit(struct __sk_buff *skb, const struct post *post)
{
	struct call call = {};
	enum course course = course_in(skb, post, &call);

	if (course == SWITCH)
		return TC_ACT_UNSPEC;
	if (course == CALL && call.protocol == IPPROTO_UDP)
		remember(&call, bpf_ktime_get_coarse_ns());
	else if (course == CALL && bpf_map_lookup_elem(&weir_calls, &call))
		bpf_map_delete_elem(&weir_calls, &call);
	if (!(post->roles & IS_HOST))
		skb->priority = ADMITTED;
	return TC_ACT_OK;
}

/* Keeps from the engine what does not go through the switch, or has been through it. */
SEC("socket")
int weir_doorkeeper(struct __sk_buff *skb)
{
	const struct post *post = post_of(skb);
	struct call call = {};

	if (skb->pkt_type == PACKET_OUTGOING || (post && post->roles & IS_HOST && skb->mark == TO_HOST))
		return 0;
	enum course course = post && post->roles & IS_DOOR ? course_in(skb, post, &call) : SWITCH;
	if (course == SWITCH)
		bpf_tail_call(skb, &weir_next, 0);
	return course == SWITCH || course == BOTH ? -1 : 0;
}

SEC("tc")
int weir_door_in(struct __sk_buff *skb)
{
	const struct post *post = post_of(skb);

	if (!post)
		return TC_ACT_UNSPEC;
	if (post->roles & IS_RELAY)
		return deliver(skb, post);
	/* With a mark left on it, a frame that the machine routes on would be taken for weir's. */
	if (post->roles & IS_HOST && skb->mark == TO_HOST) {
		skb->mark = 0;
		return TC_ACT_OK;
	}
	if (post->roles & IS_DOOR)
		return admit(skb, post);
	if (!(post->roles & IS_BRIDGE))
		return TC_ACT_UNSPEC;
	if (skb->priority != ADMITTED)
		return TC_ACT_SHOT;
	skb->priority = 0;
	return TC_ACT_OK;
}

static __always_inline int pass_if(struct __sk_buff *skb, bool passes)
{
	skb->mark = 0;
	return passes ? TC_ACT_OK : TC_ACT_SHOT;
}

/* The machine's upkeep has left by every door already, so the switch's copy does not. */
static __always_inline int from_switch(struct __sk_buff *skb, const struct post *post)
{
	struct frame frame = {};

	if ((post->roles & (IS_DOOR | IS_RETAGGED)) != IS_DOOR)
		return TC_ACT_UNSPEC;
	bool has_key = read_skb(skb, &frame);
	return is_upkeep(post, &frame, has_key) && carries(post, skb) ? TC_ACT_STOLEN : TC_ACT_UNSPEC;
}

SEC("tc")
int weir_door_out(struct __sk_buff *skb)
{
	const struct post *post = post_of(skb);

	if (!post)
		return TC_ACT_UNSPEC;
	if (post->roles & IS_RELAY)
		return pass_if(skb, skb->mark == FROM_HOST);
	if (skb->mark == MARK && !(post->roles & IS_BRIDGE))
		return from_switch(skb, post);
	if (!(post->roles & IS_HOST))
		return skb->mark == BY_DOOR ? pass_if(skb, carries(post, skb)) : TC_ACT_UNSPEC;

	enum course course = course_out(skb, post);
	skb->mark = FROM_HOST;
	if (course == SWITCH)
		return bpf_redirect(post->relay, 0);
	if (course == BOTH)
		bpf_clone_redirect(skb, post->relay, 0);
	if (!(post->roles & IS_BRIDGE))
		return pass_if(skb, post->roles & IS_DOOR && carries(post, skb));
	skb->mark = BY_DOOR;
	return TC_ACT_OK;
}

char LICENSE[] SEC("license") = "Apache-2.0";
