//! Runs a rule set over connections.
//!
//! Data comes first: a [`stream`] checks the rules for raw bytes, and the readers in [`apps`] hand each [`message`] to
//! the rules for its buffers. What matches waits in the flow. Then comes the packet, which adds the candidates among
//! the rules for packets, and the [`verdict`] goes through all of them in the order of their flowbits.
//!
//! No rule is tried unless the prefilter has seen its literal or the index has its port or address, and its header is
//! checked before its data.

mod apps;
mod bytes;
mod exact;
mod ledger;
mod memory;
mod message;
mod stream;
mod tools;
mod values;
mod verdict;
mod window;

use std::sync::Arc;

use weir_protocols::footprint;
use weir_wire::Tuple;
use weir_wire::numbers::{ip, tcp};

pub use ledger::Ledger;

use crate::rule::{Apps, Fallback, Scope};
use crate::set::{RuleSet, Traffic};
use crate::{Action, Context, Direction, Hit, Limit, Outcome};
use apps::Application;
use exact::Text;
use memory::Memory;
use stream::{Stream, WINDOW};
use tools::Tools;
use verdict::Findings;
use window::Window;

/// What is kept for one connection. It outlives reloads: a matcher of another set goes on with its parsers and, by
/// name, its flowbits.
#[derive(Default)]
pub struct Flow {
    /// That of the set whose rules the numbers here stand for.
    serial: u64,
    to_server: Tuple,
    /// Whether the caller takes the server for the client, as it may without a handshake. None until a SYN or data.
    is_reversed: Option<bool>,
    streams: [Stream; 2],
    last_sender: Option<Direction>,
    application: Application,
    memory: Memory,
    findings: Findings,
    /// The rules for packets whose literals are in the bytes last shown. The packet that brought those needs no scan.
    sighted: Vec<u32>,
    is_sighted: bool,
    /// By direction: the rules for connections have been tried, and those of them that name an application.
    is_greeted: [[bool; 2]; 2],
    is_passed: bool,
    condemned_by: Option<u32>,
}

footprint!(Flow: streams, application, memory, findings, sighted);

impl Flow {
    pub fn new(to_server: Tuple) -> Self {
        Self { to_server, ..Self::default() }
    }

    /// What it has on the heap.
    #[inline]
    pub fn kept_bytes(&self) -> usize {
        weir_protocols::Footprint::footprint(self)
    }

    /// Frees all that. Inspection goes on as behind a gap, without the flow's bits.
    pub fn shed(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.skip(0));
        (self.application, self.memory, self.findings, self.sighted, self.is_sighted) = Default::default();
    }

    #[inline]
    fn tuple(&self, direction: Direction) -> Tuple {
        if direction == Direction::ToServer { self.to_server } else { self.to_server.reversed() }
    }

    /// The true direction for the caller's. The first call settles which is which.
    #[inline]
    fn orient(&mut self, direction: Direction, truly: impl FnOnce() -> Option<Direction>) -> Direction {
        if self.is_reversed.is_none() {
            self.is_reversed = Some(truly() == Some(direction.other()));
            if self.is_reversed == Some(true) {
                self.to_server = self.to_server.reversed();
                self.is_greeted.reverse();
            }
        }
        self.direction(direction)
    }

    #[inline]
    fn direction(&self, direction: Direction) -> Direction {
        if self.is_reversed == Some(true) { direction.other() } else { direction }
    }

    /// Catches up with a reload.
    #[inline]
    fn renew(&mut self, set: &RuleSet) {
        if std::mem::replace(&mut self.serial, set.serial) != set.serial {
            self.streams.iter_mut().for_each(Stream::forget_rules);
            self.findings.forget_rules();
            self.memory.forget_rules();
            (self.is_sighted, self.is_greeted, self.is_passed, self.condemned_by) = Default::default();
        }
    }
}

/// What it takes to inspect data of one direction.
struct Scene<'a> {
    set: &'a RuleSet,
    tools: &'a mut Tools,
    findings: &'a mut Findings,
    to_server: Tuple,
    direction: Direction,
    /// The stream that the data is from, and where the sender's turn began in it.
    window: Option<&'a Window>,
    turn: u64,
    datagram: &'a [u8],
}

impl<'a> Scene<'a> {
    #[inline]
    fn new(
        set: &'a RuleSet,
        tools: &'a mut Tools,
        findings: &'a mut Findings,
        to_server: Tuple,
        direction: Direction,
    ) -> Self {
        Self { set, tools, findings, to_server, direction, window: None, turn: 0, datagram: &[] }
    }

    #[inline]
    fn tuple(&self) -> Tuple {
        if self.direction == Direction::ToServer { self.to_server } else { self.to_server.reversed() }
    }

    /// The raw bytes of a message that starts at `origin`.
    fn payload(&self, origin: u64) -> Text<'a> {
        self.window.map_or(Text::whole(self.datagram), |window| window.text(origin, origin))
    }
}

/// A rule set on one worker.
pub struct Matcher {
    set: Arc<RuleSet>,
    tools: Tools,
}

impl Matcher {
    pub fn new(rules: Arc<RuleSet>) -> Result<Self, String> {
        Ok(Self { tools: Tools::new(&rules)?, set: rules })
    }

    /// The next bytes of a TCP stream, or of a Multipath session. What they match is reported with the flow's next
    /// packet, which is nearly always the one that brought them.
    pub fn stream(&mut self, flow: &mut Flow, direction: Direction, bytes: &[u8]) {
        let (set, tools) = (&*self.set, &mut self.tools);
        if bytes.is_empty() {
            return;
        }
        flow.renew(set);
        let direction = flow.orient(direction, || apps::evident_direction(bytes));
        let stream = &mut flow.streams[direction as usize];
        if flow.last_sender.replace(direction) != Some(direction) {
            stream.turn = stream.window.end();
        }
        flow.sighted.clear();
        flow.is_sighted = !flow.is_passed && !flow.application.is_encrypted();
        if !flow.is_sighted {
            stream.skip(bytes.len() as u64);
            flow.application.gap(direction);
            return flow.streams[direction.other() as usize].skip(0);
        }
        stream.window.push(bytes, WINDOW);
        tools.checker.begin_packet(bytes.len());
        if set.names_apps {
            let scene = Scene::new(set, tools, &mut flow.findings, flow.to_server, direction);
            flow.application.stream(scene, &flow.streams, bytes);
        } else {
            // The rules of a later reload find the application in midstream.
            flow.application = Application::default();
        }
        let mut scene = Scene::new(set, tools, &mut flow.findings, flow.to_server, direction);
        flow.streams[direction as usize].inspect(&mut scene, flow.application.apps(), &mut flow.sighted);
        if std::mem::take(&mut tools.checker.is_exhausted) {
            flow.findings.meet(Limit::Work);
        }
    }

    /// This many bytes of the stream went by unseen.
    pub fn gap(&mut self, flow: &mut Flow, direction: Direction, missing: u64) {
        let direction = flow.direction(direction);
        flow.streams[direction as usize].skip(missing);
        flow.application.gap(direction);
        flow.is_sighted = false;
    }

    /// Called once for each IP packet, after its data has been shown. Adds to `outcome`.
    pub fn packet(&mut self, flow: Option<&mut Flow>, context: &Context, outcome: &mut Outcome) {
        let Some(flow) = flow.filter(|_| !context.is_rehearsal) else { return self.lone_packet(context, outcome) };
        self.packet_of(flow, context, outcome);
    }

    /// A packet without a connection is one of its own.
    fn lone_packet(&mut self, context: &Context, outcome: &mut Outcome) {
        let is_reply = context.direction == Direction::ToClient;
        let mut flow = Flow::new(if is_reply { context.tuple.reversed() } else { context.tuple });
        let is_in_stream = context.is_rehearsal && context.tuple.protocol == ip::TCP;
        if is_in_stream {
            self.stream(&mut flow, context.direction, context.packet.payload());
        }
        self.packet_of(&mut flow, &Context { is_in_stream, ..*context }, outcome);
    }

    #[inline]
    fn packet_of(&mut self, flow: &mut Flow, context: &Context, outcome: &mut Outcome) {
        flow.renew(&self.set);
        if let Some(rule) = flow.condemned_by {
            return outcome.hits.push(Hit { rule, action: Action::Drop, alerts: false, is_lasting: true });
        }
        if flow.is_passed {
            return;
        }
        let syn = context.packet.tcp().filter(|segment| segment.has(tcp::SYN));
        flow.application.is_from_start |= syn.is_some();
        let direction = match syn {
            Some(syn) => flow.orient(context.direction, || syn.has(tcp::ACK).then_some(Direction::ToClient)),
            None => flow.direction(context.direction),
        };
        self.tools.checker.begin_packet(context.packet.payload().len());
        if self.set.names_apps {
            self.read_application(flow, context, direction);
        }
        self.find_candidates(flow, context, direction, Traffic::of(context.tuple.protocol, syn.is_some()));
        if !flow.findings.is_empty() || self.tools.checker.is_exhausted {
            flow.judge(&self.set, &mut self.tools, context, outcome);
        }
        let stream = &mut flow.streams[direction as usize];
        if context.ends_stream {
            stream.skip(0);
        } else {
            stream.window.shrink(WINDOW);
        }
    }

    /// Shows the readers a datagram, or the end of a stream.
    #[inline]
    fn read_application(&mut self, flow: &mut Flow, context: &Context, direction: Direction) {
        let mut scene = Scene::new(&self.set, &mut self.tools, &mut flow.findings, flow.to_server, direction);
        if context.tuple.protocol == ip::UDP {
            for datagram in context.packet.payloads() {
                scene.datagram = datagram;
                flow.application.datagram(&mut scene);
            }
        } else if context.ends_stream {
            scene.window = Some(&flow.streams[direction as usize].window);
            flow.application.close(&mut scene);
        }
    }

    #[inline]
    fn find_candidates(&mut self, flow: &mut Flow, context: &Context, direction: Direction, traffic: Traffic) {
        let (set, apps, payload) = (&*self.set, flow.application.apps(), context.packet.payload());
        let has_stream = flow.streams[direction as usize].window.end() > 0;
        let mut consider = |id: u32| {
            let rule = set.rule(id);
            let is_for_packet = match rule.scope {
                Scope::Stream(_) if context.is_in_stream || payload.is_empty() => false,
                Scope::Stream(fallback) => {
                    fallback == Fallback::Always || fallback == Fallback::WithoutStream && !has_stream
                }
                _ => true,
            };
            if is_for_packet
                && rule.directions[direction as usize]
                && rule.admits_app(apps)
                && rule.header.admits(&context.tuple)
            {
                flow.findings.add_candidate(id, direction);
            }
        };
        let (is_tcp, is_one) = (context.tuple.protocol == ip::TCP, context.packet.meta.segment_size == 0);
        let is_sighted =
            std::mem::take(&mut flow.is_sighted) && context.is_in_stream && flow.last_sender == Some(direction);
        let window = &flow.streams[direction as usize].window;
        match set.prefilter.payloads[if is_tcp { direction as usize } else { 2 }] {
            _ if payload.is_empty() || context.is_in_stream && flow.application.is_encrypted() => {}
            _ if is_sighted && window.fresh() == payload.len() && window.bytes().ends_with(payload) => {
                flow.sighted.iter().copied().for_each(&mut consider);
            }
            // In a frame that stands for several packets, a literal may be near the start of any of them.
            Some(channel) => {
                self.tools.scan(set, channel, payload, if is_one { 0 } else { i32::MIN.into() }, &mut consider)
            }
            None => {}
        }
        set.unsifted.find(traffic, &context.tuple, &mut consider);
        for (is_greeted, names_app) in flow.is_greeted[direction as usize].iter_mut().zip([false, true]) {
            if !*is_greeted && (!names_app || apps != Apps::NONE) {
                *is_greeted = true;
                set.for_connections.find(traffic, &context.tuple, |id| {
                    if set.rule(id).apps.is_some() == names_app {
                        consider(id);
                    }
                });
            }
        }
    }

    /// The bare prefilter, for benchmarks: searches bytes for every rule's fast pattern, and counts the finds. The
    /// first call compiles it.
    pub fn prefilter(&mut self, bytes: &[u8]) -> usize {
        self.tools.scan_for_all(&self.set, bytes)
    }
}
