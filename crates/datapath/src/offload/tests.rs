//! The same frames go through an engine alone, and through the real programs in front of an engine.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use libbpf_rs::{Object, ProgramInput};
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use weir_engine::security::Files;
use weir_engine::{Destination, Outbox, Pipeline, Ports, SECOND, Settings, Switch, Traffic, Uplink, Worker};
use weir_lab::{Namespace, needs_root};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, FIN, PSH, RST, SYN, URG};
use weir_wire::{Checksum, Editor, Field, Frame, Headers, Meta, Packet, checksum};
use zerocopy::IntoBytes;

use super::programs::load_tc;
use super::*;
use crate::kernel::link::Link;

const TC_REDIRECT: u32 = 7;
const XDP_REDIRECT: u32 = 4;

/// What each direction's established packets meet, in a firewall whose port 1 may open connections. `;` parts rules.
const ESTABLISHED: [[&str; 2]; 13] = [
    ["actions=2", "actions=1"],
    ["actions=dec_ttl,mod_dl_src:2:0:0:0:0:9,2", "actions=dec_ttl,dec_ttl,1"],
    ["actions=mod_vlan_vid:9,2", "actions=strip_vlan,1"],
    ["actions=strip_vlan,push_vlan:0x88a8,set_field:4100->vlan_vid,2", "actions=mod_vlan_pcp:3,1"],
    ["actions=mod_nw_tos:40,mod_nw_ttl:7,2", "actions=mod_nw_ecn:1,1"],
    ["actions=2; priority=9,nw_ttl=2,actions=drop", "actions=1; priority=9,nw_ecn=3,actions=mod_nw_tos:8,1"],
    ["actions=2; priority=9,nw_proto=6,tcp_flags=+psh,actions=drop", "actions=1; priority=9,dl_vlan=5,actions=drop"],
    ["actions=sec_dos(mbps=9999),sec_session(invalid=999,time=1),normal", "actions=normal"],
    ["actions=ct(commit,exec(set_field:5->ct_mark)),2", "actions=drop; priority=9,ct_mark=5,actions=1"],
    ["actions=drop", "actions=1"],
    ["actions=mod_vlan_vid:9,normal(table=2)", "actions=mod_vlan_vid:9,normal(table=2)"],
    ["actions=clock(),goto_table:3", "actions=1"],
    ["actions=normal(table=4,router=2:0:0:0:0:2)", "actions=normal(table=4,router=2:0:0:0:0:2)"],
];
/// The tables that some of those lead to: access ports, a window that is open in every other minute, and a gateway.
const BEHIND: &str = "table=2,out_port=1,actions=pop_vlan,1
    table=2,out_port=2,actions=set_field:1->reg0,pop_vlan,2
    table=3,minute_of_week=0/1,actions=2
    table=4,out_port=ROUTER,actions=choose_link(hash=2),output:out_port[]
    table=4,out_port=1,actions=1
";
const MAPPINGS: [[&str; 2]; 3] = [
    ["nat", "nat"],
    ["nat(src=10.9.0.1:700-800)", "nat(src=[fd09::1]:700-800)"],
    ["nat(dst=10.9.0.2)", "nat(dst=fd09::2)"],
];
const STATELESS: &str =
    "in_port=1,ip,actions=mod_nw_dst:10.7.7.7,2\nin_port=2,ip,actions=mod_nw_src:10.0.0.2,1\nipv6,actions=flood";

fn flows(rules: usize, mapping: usize) -> String {
    let Some(established) = ESTABLISHED.get(rules) else { return STATELESS.into() };
    let mut text = String::from(BEHIND);
    for (ip, nat) in ["ip", "ipv6"].into_iter().zip(MAPPINGS[mapping]) {
        text += &format!("{ip},actions=ct(table=1,nat)\n");
        text += &format!("table=1,in_port=1,{ip},ct_state=+trk+new,actions=ct(commit,{nat}),2\n");
        for (port, rules) in (1..).zip(established) {
            for rule in rules.split("; ") {
                let priority = if rule.starts_with("priority") { "" } else { "priority=1," };
                text += &format!("table=1,in_port={port},{ip},ct_state=+trk+est,{priority}{rule}\n");
            }
        }
    }
    text
}

#[derive(Clone, Debug)]
enum Twist {
    None,
    Flags(u8),
    Seq(i32),
    Ack(i32),
    Window(u16),
    Ttl(u8),
    Class(u8),
    Tag(u16),
    OtherMac,
    WrongPort,
    Options,
    Padding,
    /// A byte of the headers, and whether the IPv4 checksum is mended afterwards.
    Damage(usize, u8, bool),
    Reload(usize),
    /// The link at port 2 gets this next hop, or fails.
    Link(Option<u8>),
    /// That port is held, or released.
    Hold(bool),
}

#[derive(Clone, Debug)]
struct Story {
    rules: usize,
    mapping: usize,
    protocol: u8,
    v6: bool,
    tag: Option<u16>,
    has_handshake: bool,
    first_seq: u32,
    /// The side that sends, its data, and what is odd about the packet.
    steps: Vec<(usize, usize, Twist)>,
}

fn stories() -> impl Strategy<Value = Story> {
    let distance = || prop_oneof![-3..3, -70_000..70_000, -600_000..600_000, any::<i32>()];
    let twist = prop_oneof![
        60 => Just(Twist::None),
        2 => prop::sample::select(vec![ACK | PSH, ACK | URG, ACK | FIN, RST, SYN, SYN | ACK, 0]).prop_map(Twist::Flags),
        3 => distance().prop_map(Twist::Seq),
        3 => distance().prop_map(Twist::Ack),
        2 => any::<u16>().prop_map(|window| Twist::Window(window >> (window % 17).min(15))),
        2 => (0..4u8).prop_map(Twist::Ttl),
        2 => any::<u8>().prop_map(Twist::Class),
        1 => (4..7u16).prop_map(Twist::Tag),
        3 => prop::sample::select(vec![Twist::OtherMac, Twist::WrongPort, Twist::Options, Twist::Padding]),
        6 => (12..78usize, any::<u8>(), any::<bool>()).prop_map(|(at, byte, mend)| Twist::Damage(at, byte, mend)),
        1 => (0..=ESTABLISHED.len()).prop_map(Twist::Reload),
        1 => prop::option::of(5..7u8).prop_map(Twist::Link),
        1 => prop::bool::weighted(0.3).prop_map(Twist::Hold),
    ];
    let steps = prop::collection::vec((0..2usize, prop_oneof![Just(0), 1..1400usize], twist), 20..120);
    let protocol = prop::sample::select(vec![6, 6, 6, 17, 1]);
    let shape = (0..=ESTABLISHED.len(), 0..MAPPINGS.len(), protocol, any::<bool>(), prop::option::of(Just(0x2005)));
    (shape, prop::bool::weighted(0.8), prop_oneof![any::<u32>(), Just(u32::MAX - 9000)], steps).prop_map(
        |((rules, mapping, protocol, v6, tag), has_handshake, first_seq, steps)| Story {
            rules,
            mapping,
            protocol,
            v6,
            tag,
            has_handshake,
            first_seq,
            steps,
        },
    )
}

/// The two hosts. The server answers whatever address the client's packets reach it with.
struct Hosts {
    ends: [(SocketAddr, SocketAddr); 2],
    next: [u32; 2],
}

impl Hosts {
    fn new(story: &Story) -> Self {
        let host = |number: u8| -> IpAddr {
            if story.v6 { [0xfd00, 0, 0, 0, 0, 0, 0, number.into()].into() } else { [10, 0, 0, number].into() }
        };
        let (client, server) = ((host(1), 4000).into(), (host(2), 80).into());
        Self { ends: [(client, server), (server, client)], next: [story.first_seq, 77] }
    }

    fn draft(&self, story: &Story, side: usize) -> Draft {
        let ((src, dst), macs) = (self.ends[side], [[2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]]);
        let draft = match (story.protocol, side) {
            (6, _) => Draft::tcp(src, dst).flags(ACK).seq(self.next[side]).ack(self.next[1 - side]).window(9000),
            (17, _) => Draft::udp(src, dst),
            (_, 0) => Draft::echo_request(src.ip(), dst.ip(), src.port()),
            _ => Draft::echo_reply(src.ip(), dst.ip(), dst.port()),
        };
        draft.macs(macs[side], macs[1 - side])
    }

    /// The port that a packet comes in on, and its bytes.
    fn send(&mut self, story: &Story, side: usize, data: usize, twist: &Twist) -> (u32, Vec<u8>) {
        let (draft, is_tcp) = (self.draft(story, side), story.protocol == 6);
        let draft = match *twist {
            Twist::Flags(flags) if is_tcp && flags & SYN != 0 => {
                draft.flags(flags).tcp_options(&[3, 3, 2 + side as u8])
            }
            Twist::Flags(flags) if is_tcp => draft.flags(flags),
            Twist::Seq(by) if is_tcp => draft.seq(self.next[side].wrapping_add_signed(by)),
            Twist::Ack(by) if is_tcp => draft.ack(self.next[1 - side].wrapping_add_signed(by)),
            Twist::Window(window) if is_tcp => draft.window(window),
            Twist::Ttl(ttl) => draft.ttl(ttl),
            Twist::Tag(vlan) => draft.vlan(0x8100, vlan),
            Twist::OtherMac => draft.macs([2, 0, 0, 0, 0, 3], [2, 0, 0, 0, 0, 4]),
            Twist::Options => draft.ip_options(&[1]).extension(60, &[1, 4, 0, 0, 0, 0]),
            _ => draft,
        };
        let draft = story.tag.into_iter().fold(draft, |draft, tci| draft.vlan(0x8100, tci));
        let mut bytes = draft.payload(&vec![data as u8; data]).finish();
        match *twist {
            Twist::None | Twist::Window(_) => self.next[side] = self.next[side].wrapping_add(data as u32),
            Twist::Flags(flags) if flags & (SYN | FIN) != 0 => {
                self.next[side] = self.next[side].wrapping_add(data as u32 + 1)
            }
            Twist::Padding => bytes.extend([0; 9]),
            Twist::Class(class) => {
                let frame = &mut Frame::new(&mut bytes, 0, Meta::default());
                let mut editor = Editor { headers: &mut Headers::of(frame), frame };
                editor
                    .set(Field::IpDscp, (class >> 2).into())
                    .and_then(|()| editor.set(Field::IpEcn, class.into()))
                    .unwrap();
            }
            // A test run takes no frame that is shorter than the header which its type names.
            Twist::Damage(at, byte, mend) if at < bytes.len() && at > 13 => {
                bytes[at] = byte;
                if mend && !story.v6 {
                    checksum::seal_ipv4(&mut bytes[if story.tag.is_some() { 18 } else { 14 }..][..20]);
                }
            }
            _ => {}
        }
        (1 + (side as u32 ^ u32::from(matches!(twist, Twist::WrongPort))), bytes)
    }

    fn hear_first(&mut self, frame: &[u8]) {
        let mut storage = Vec::new();
        let frame = Frame::copy_into(&mut storage, frame, Meta::default());
        let headers = Headers::of(&frame);
        let packet = Packet::new(&frame, &headers);
        let tuple = packet.tuple().unwrap();
        let src_port = if tuple.is_icmp() { packet.icmp_id() } else { tuple.src_port };
        self.ends[1] = ((tuple.dst_ip(), tuple.dst_port).into(), (tuple.src_ip(), src_port).into());
    }
}

struct Engine {
    worker: Worker,
    outbox: Outbox,
    sent: BTreeMap<u32, Traffic>,
}

impl Engine {
    fn new(pipeline: &Arc<Pipeline>, track: bool) -> Self {
        let switch = Switch::new(Settings { seed: 1, max_connections: 1000, track, ..Settings::default() });
        let mut worker = Worker::new(&switch, 0, pipeline.clone());
        worker.set_ports(Ports::Only(vec![1, 2]));
        Self { worker, outbox: Outbox::default(), sent: BTreeMap::new() }
    }

    /// The kernel reads no transport checksum, so here a NIC has vouched for them.
    fn pass(&mut self, time: u64, in_port: u32, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut storage = Vec::new();
        let mut frames = [Frame::copy_into(
            &mut storage,
            bytes,
            Meta { time, in_port, checksum: Checksum::Valid, ..Meta::default() },
        )];
        self.worker.process(&mut frames, &mut self.outbox);
        let parcel = self.outbox.parcels(&frames).next()?;
        let Destination::Port(port) = parcel.to else { return None };
        *self.sent.entry(port).or_default() += Traffic { packets: 1, bytes: parcel.bytes.len() as u64 };
        Some(parcel.bytes.to_vec())
    }
}

struct Kernel {
    object: Object,
    is_xdp: bool,
    table: Arc<Table>,
    clock: Clock,
    exits: [Exit; 2],
}

impl Kernel {
    fn load(is_xdp: bool) -> Result<Self> {
        let clock = Clock::new();
        let table = KernelPath::load(16, None, clock)?.table;
        let maps = Some(&table.maps);
        let object = if is_xdp { load_xdp(1, maps)? } else { load_tc(0, maps, &["weir_rehearsal"])? };
        let exit = |name| Exit {
            ifindex: Link::find(name).unwrap().unwrap().index,
            mtu: 1500,
            is_native_xdp: is_xdp,
            ..Exit::default()
        };
        Ok(Self { object, is_xdp, table, clock, exits: ["p1", "p2"].map(exit) })
    }

    /// None if the frame is left to the engine.
    fn pass(&self, in_port: u32, bytes: &[u8]) -> Option<Vec<u8>> {
        let (ifindex, mut out) = (self.exits[in_port as usize - 1].ifindex, vec![0; 2048]);
        // `struct xdp_md`, or the start of `struct __sk_buff`.
        let mut context = if self.is_xdp {
            vec![0, bytes.len() as u32, 0, ifindex, 0, 0]
        } else {
            [&[0; 10][..], &[ifindex]].concat()
        };
        let input = ProgramInput {
            context_in: Some(context.as_mut_bytes()),
            data_in: Some(bytes),
            data_out: Some(&mut out),
            ..Default::default()
        };
        let program = self.object.progs_mut().find(|program| program.autoload()).unwrap();
        let output = program.test_run(input).unwrap();
        output
            .data
            .filter(|_| output.return_value == if self.is_xdp { XDP_REDIRECT } else { TC_REDIRECT })
            .map(|frame| frame.to_vec())
    }
}

fn compile(rules: usize, mapping: usize, previous: Option<&Pipeline>) -> Arc<Pipeline> {
    let rules = weir_openflow::parse_flows(
        "test",
        &flows(rules, mapping),
        weir_inspect::ACTIONS,
        &mut Files::new(|_| Err(String::new())),
        &Default::default(),
    );
    Arc::new(Pipeline::build(rules.unwrap_or_else(|errors| panic!("{errors}")), previous).unwrap())
}

/// Gets to the rules of `next` by changing only those that differ.
fn edited(pipeline: Arc<Pipeline>, next: &Pipeline) -> Arc<Pipeline> {
    let mut tables = weir_engine::Tables::new(pipeline.clone(), 0);
    let lacks = |rules: &weir_engine::Rules, rule: &weir_engine::Rule| rules.iter().all(|one| one.text != rule.text);
    for (number, _) in pipeline.rules().numbered().filter(|(_, rule)| lacks(next.rules(), rule)) {
        tables.remove(number);
    }
    for rule in next.rules().iter().filter(|rule| lacks(pipeline.rules(), rule)) {
        tables.put(rule.clone(), true, 0).unwrap();
    }
    tables.publish().unwrap_or(pipeline)
}

/// Returns the packets that were forwarded, and how many of those by the kernel.
fn play(kernel: &Kernel, story: &Story) -> (u64, u64) {
    let is_stateless = story.rules == ESTABLISHED.len();
    let mut pipeline = compile(story.rules, story.mapping, None);
    let (mut alone, mut behind) = (Engine::new(&pipeline, is_stateless), Engine::new(&pipeline, is_stateless));
    let config = weir_offload::Config {
        strategy: Default::default(),
        slots: 16,
        rate: 1e6,
        keep_idle: true,
        model: Default::default(),
        seed: 1,
    };
    let mut lender = Lender::new(&kernel.table, config, &mut behind.worker);
    (1..).zip(kernel.exits).for_each(|(port, exit)| lender.set_exit(port, Some(exit)));

    let (mut hosts, mut chores, mut is_held) = (Hosts::new(story), kernel.clock.now(), false);
    // The story begins with a minute, so that only the story moves the time of day on to another.
    let lead = 60 * SECOND - chores % (60 * SECOND);
    [&mut alone, &mut behind].into_iter().for_each(|engine| engine.worker.set_clock_lead((lead + 60 * SECOND) as i64));
    let flags = if story.has_handshake { [SYN, SYN | ACK, ACK] } else { [ACK; 3] };
    let opening = [0, 1, 0].into_iter().zip(flags).map(|(side, flags)| (side, 0, Twist::Flags(flags)));
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        for (number, (side, data, twist)) in opening.chain(story.steps.iter().cloned()).enumerate() {
            let now = kernel.clock.now();
            // The lender ticks after each packet. So it notices a moved station at once, and recalls end within a story.
            chores += weir_engine::tier::CREDIT_INTERVAL;
            if let Twist::Reload(rules) = twist
                && (rules == ESTABLISHED.len()) == is_stateless
            {
                let (next, is_by_edits) = (compile(rules, story.mapping, Some(&pipeline)), number % 2 == 0);
                if is_by_edits {
                    pipeline = edited(pipeline.clone(), &next);
                } else {
                    pipeline = next;
                    lender.credit_all(&mut behind.worker, &mut behind.outbox, chores);
                }
                alone.worker.install(pipeline.clone());
                behind.worker.install(pipeline.clone());
                if is_by_edits {
                    lender.note_edits();
                    lender.distrust_edited(&mut behind.worker, &mut behind.outbox, chores);
                } else {
                    lender.distrust_all();
                }
                while lender.review_some(&mut behind.worker, chores) {}
            }
            let needs_review = match twist {
                Twist::Link(next_hop) => {
                    let link = Uplink { port: 2, next_hops: [next_hop.map(|last| [2, 0, 0, 0, 0, last]); 2] };
                    [&mut alone, &mut behind].into_iter().for_each(|engine| engine.worker.set_uplinks([link].into()));
                    true
                }
                Twist::Hold(now_held) => {
                    is_held = now_held;
                    lender.set_held(2, is_held);
                    is_held && lender.sends_to(2)
                }
                _ => false,
            };
            if needs_review {
                lender.reroute_all();
                while lender.review_some(&mut behind.worker, chores) {}
                assert!(lender.may_open_gates());
            }
            let (port, frame) = hosts.send(story, side, data, &twist);
            let expected = alone.pass(now, port, &frame);
            let offloaded = kernel.pass(port, &frame);
            assert!(!(is_held && port == 1 && offloaded.is_some()), "packet {number} has passed a hold");
            let got = offloaded.or_else(|| behind.pass(now, port, &frame));
            assert_eq!(got, expected, "packet {number}, {twist:?}: {frame:02x?}");
            expected.filter(|_| number == 0).inspect(|frame| hosts.hear_first(frame));
            lender.hear(&mut behind.worker, chores);
            if number % 8 == 7 {
                for Engine { worker, outbox, .. } in [&mut alone, &mut behind] {
                    worker.set_clock_lead((number as u64 / 8 * 60 * SECOND + lead) as i64);
                    worker.advance(now, outbox);
                }
            }
            lender.work(&mut behind.worker, &mut behind.outbox, chores);
            let (gates, table) = lender.gates().unwrap();
            gates.open(table, |_| true);
        }
    }));
    lender.end_all(&mut behind.worker, &mut behind.outbox, chores);
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));

    for (port, counters) in lender.counters.iter().filter(|(_, counters)| counters.sent.packets > 0) {
        *behind.sent.entry(*port).or_default() += counters.sent;
    }
    let books = |Engine { worker, sent, .. }: &Engine| {
        let flows = worker
            .connections(0, usize::MAX)
            .0
            .into_iter()
            .map(|flow| (flow.tuple, flow.to_server, flow.to_client, flow.phase));
        (
            flows.collect::<Vec<_>>(),
            worker.rule_counters().to_vec(),
            worker.stats().forwarded,
            worker.stats().dropped,
            sent.clone(),
        )
    };
    assert_eq!(books(&behind), books(&alone));
    (behind.worker.stats().forwarded, behind.worker.stats().offloaded)
}

fn both_tiers_equal_the_engine(is_xdp: bool) -> Result<()> {
    needs_root!();
    let namespace = Namespace::new()?;
    namespace.connect("p1", &namespace, "p2")?;
    namespace.enter(|| {
        let (kernel, totals) = (Kernel::load(is_xdp)?, std::cell::Cell::new((0, 0)));
        let config = Config::default();
        let mut runner = TestRunner::new(Config { cases: 4 * config.cases, failure_persistence: None, ..config });
        let outcome = runner.run(&stories(), |story| {
            let (all, offloaded) = play(&kernel, &story);
            totals.update(|sums| (sums.0 + all, sums.1 + offloaded));
            Ok(())
        });
        outcome.map_err(|failure| anyhow::anyhow!("{failure}"))?;
        let (all, offloaded) = totals.get();
        anyhow::ensure!(offloaded * 3 > all, "the kernel forwarded only {offloaded} of {all} packets");
        Ok(())
    })?
}

#[test]
fn tc_and_the_engine_equal_the_engine_alone() -> Result<()> {
    both_tiers_equal_the_engine(false)
}

#[test]
fn xdp_and_the_engine_equal_the_engine_alone() -> Result<()> {
    both_tiers_equal_the_engine(true)
}
