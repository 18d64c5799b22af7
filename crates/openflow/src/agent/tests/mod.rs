//! The agent against a model of a device, on a clock of the tests' own.

mod bundles;
mod entries;
mod peers;

use weir_engine::SECOND;

use super::model::{self, Asked, Model};
use super::{Agent, PeerId, PeerKind};
use crate::error::*;
use crate::flow::{Instruction, Oxm, WireAction, WireMatch};
use crate::message::numbers::*;
use crate::message::*;

struct Rig {
    agent: Agent,
    device: Model,
    now: u64,
    /// A controller, which [`Rig::ask`] speaks for.
    peer: PeerId,
}

impl Rig {
    fn new() -> Self {
        Self::with(None)
    }

    fn with(read_only: Option<&'static str>) -> Self {
        let (agent, device) = model::start(read_only, SECOND).unwrap();
        let mut rig = Self { agent, device, now: SECOND, peer: PeerId(0) };
        rig.peer = rig.join(PeerKind::Controller);
        rig
    }

    fn join(&mut self, kind: PeerKind) -> PeerId {
        let peer = self.agent.connect(kind, self.now);
        assert_eq!(self.ask_as(peer, Body::Hello(Hello::ours())), [Body::Hello(Hello::ours())]);
        peer
    }

    /// Reads no reply, and does not flush. Gives whether the request was taken.
    fn tell_as(&mut self, peer: PeerId, request: impl Into<Body>) -> bool {
        let bytes = bytes(request);
        self.agent.receive(peer, &bytes, self.now, &mut self.device) == bytes.len()
    }

    fn heard(&mut self, peer: PeerId) -> Vec<Body> {
        let next = || {
            let message = frame(self.agent.output(peer)).unwrap()?.to_vec();
            self.agent.written(peer, message.len());
            Some(Message::decode(&message).unwrap().body)
        };
        std::iter::from_fn(next).collect()
    }

    fn ask_as(&mut self, peer: PeerId, request: impl Into<Body>) -> Vec<Body> {
        assert!(self.tell_as(peer, request));
        self.agent.flush(self.now, &mut self.device);
        self.heard(peer)
    }

    fn ask(&mut self, request: impl Into<Body>) -> Vec<Body> {
        self.ask_as(self.peer, request)
    }

    #[track_caller]
    fn accepts(&mut self, request: impl Into<Body>) {
        assert_eq!(self.ask(request), []);
    }

    #[track_caller]
    fn refuses(&mut self, request: impl Into<Body>, error: impl Into<Refusal>) {
        let request = request.into();
        let expected = ErrorMessage { code: error.into().code, data: bytes(request.clone()) };
        assert_eq!(self.ask(request), [Body::Error(expected)]);
    }

    fn read(&mut self, request: Request) -> Vec<Reply> {
        let parts = self.ask(request);
        let count = parts.len();
        let open = |(at, part)| match part {
            Body::MultipartReply(Part { more, body }) if more == (at + 1 < count) => body,
            other => panic!("{other:?}"),
        };
        parts.into_iter().enumerate().map(open).collect()
    }

    fn flows(&mut self) -> Vec<FlowStats> {
        let parts = self.read(Request::Flows(FlowFilter::all())).into_iter();
        parts.flat_map(|part| if let Reply::Flows(flows) = part { flows } else { panic!("{part:?}") }).collect()
    }

    fn cookies(&mut self) -> Vec<u64> {
        let mut cookies: Vec<_> = self.flows().iter().map(|flow| flow.cookie).collect();
        cookies.sort();
        cookies
    }

    /// Goes from deadline to deadline.
    fn wait(&mut self, seconds: u64) {
        let end = self.now + seconds * SECOND;
        while self.agent.next_deadline() <= end {
            self.now = self.now.max(self.agent.next_deadline());
            self.agent.advance(self.now, &mut self.device);
        }
        self.now = end;
    }
}

impl From<FlowMod> for Body {
    fn from(change: FlowMod) -> Self {
        Body::FlowMod(change)
    }
}

fn bytes(body: impl Into<Body>) -> Vec<u8> {
    let mut bytes = Vec::new();
    Message::new(0, body).encode(&mut bytes).unwrap();
    bytes
}

fn code(error: impl Into<Refusal>) -> Code {
    error.into().code
}

fn codes(heard: &[Body]) -> Vec<Code> {
    heard.iter().map(|it| if let Body::Error(error) = it { error.code } else { panic!("{it:?}") }).collect()
}

/// The metadata under a mask.
fn metadata(value: u64, mask: u64) -> WireMatch {
    WireMatch(vec![Oxm {
        class: 0x8000,
        field: 2,
        experimenter: None,
        value: value.to_bytes(),
        mask: Some(mask.to_bytes()),
    }])
}

fn output(port: u32) -> WireAction {
    WireAction::Output { port, max_len: 0 }
}

fn apply(action: WireAction) -> Vec<Instruction> {
    vec![Instruction::ApplyActions(vec![action])]
}

/// Its cookie is also the metadata that it matches.
fn add(cookie: u64, action: WireAction) -> FlowMod {
    FlowMod { cookie, matches: metadata(cookie, 0xffff_ffff), instructions: apply(action), ..FlowMod::new(flow::ADD) }
}

fn group_mod(command: u16, id: u32, action: WireAction) -> Body {
    let buckets = vec![Bucket { weight: 0, watch_port: ANY, watch_group: ANY, actions: vec![action] }];
    Body::GroupMod(GroupMod { command, kind: group::ALL, id, buckets })
}

fn meter_mod(command: u16, id: u32) -> MeterMod {
    MeterMod { command, flags: meter::PKTPS, id, bands: vec![Band { kind: meter::DROP, rate: 9, ..Band::default() }] }
}

fn packet_out() -> PacketOut {
    PacketOut { buffer: NO_BUFFER, in_port: 1, actions: vec![output(2)], frame: vec![0; 60] }
}

fn port_down(number: u32) -> PortMod {
    PortMod { number, config: port::DOWN, mask: port::DOWN, ..PortMod::default() }
}

fn role_request(role: u32, generation: u64) -> Body {
    Body::RoleRequest(Role { role, generation })
}

fn control(command: u16) -> Extension {
    Extension::BundleControl(BundleControl { id: 1, command, ..BundleControl::default() })
}

fn bundled(body: impl Into<Body>) -> Extension {
    Extension::BundleAdd(BundleAdd { id: 1, flags: 0, message: bytes(body) })
}

fn subscribe(topics: u32) -> Extension {
    Extension::Subscribe(Subscription { topics, max_len: 20, ..Subscription::default() })
}

/// Valid messages of many kinds, each of at most 255 bytes.
pub fn samples() -> Vec<Body> {
    let alert = Alert { about: Particulars { cluster: Some(1), ..Particulars::default() }, ..Alert::default() };
    let instructions =
        vec![Instruction::Meter(1), Instruction::WriteActions(vec![output(1)]), Instruction::GotoTable(2)];
    let requests = [
        Request::Flows(FlowFilter::all()),
        Request::Aggregate(FlowFilter::all()),
        Request::Groups,
        Request::GroupStats(Subject { id: group::EVERY }),
        Request::MeterStats(Subject { id: ANY }),
        Request::Queues(QueueFilter { port: 1, queue: 7 }),
        Request::Experimenter(ClusterStats::request()),
    ];
    let flows = [
        add(1, output(2)),
        FlowMod { hard_timeout: 2, flags: flow::SEND_REMOVED, ..add(2, WireAction::Group(1)) },
        FlowMod { idle_timeout: 1, instructions, ..add(3, output(1)) },
        FlowMod { command: flow::MODIFY, ..add(1, WireAction::Text("normal".into())) },
        FlowMod::new(flow::DELETE),
    ];
    let extensions = [
        bundled(add(4, output(1))),
        bundled(group_mod(command::DELETE, 1, output(1))),
        control(bundle::COMMIT),
        subscribe(topic::DETAILS),
        Extension::Alert(alert),
        Extension::PacketIn2(PacketIn2 { matches: metadata(1, 1), cookie: Some(1), ..PacketIn2::default() }),
    ];
    let others = [
        group_mod(command::ADD, 1, output(1)),
        group_mod(command::ADD, 2, WireAction::Group(1)),
        Body::MeterMod(meter_mod(command::ADD, 1)),
        Body::MeterMod(meter_mod(command::DELETE, 1)),
        Body::PacketOut(packet_out()),
        Body::PortMod(port_down(1)),
        Body::MultipartRequest(Part { more: true, body: Request::TableFeatures(vec![TableFeatures::default()]) }),
        role_request(role::MASTER, 1),
        Body::BarrierRequest,
    ];
    [&requests.map(Body::from)[..], &flows.map(Body::from), &extensions.map(Body::from), &others].concat()
}
