//! Sessions, roles and the reconciler, with a part whose pages the tests write.

mod orders;
mod programs;
mod sessions;

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::SECOND;
use weir_openflow::message::Body;

use crate::sim::{Make, Sim, jack};
use crate::*;

const POLICY: &str = "
version: 1
fabric:
  switches: { s1: { dpid: 1 }, s2: { dpid: 2 }, s3: { dpid: 3 } }
  engines: { e1: { dpid: e1 } }
ports:
  office: { switch: s1, interface: 'h*' }
";

/// Gives every switch the same pages, and notes what it hears.
#[derive(Default)]
struct Scribe {
    pages: BTreeMap<u64, Arc<Page>>,
    fault: Option<String>,
    /// Sent to the first switch in the next round.
    along: Vec<Body>,
    heard: Vec<String>,
}

impl Part for Scribe {
    fn handle(&mut self, event: &Event, _: &mut Context) -> Heard {
        self.heard.extend(match event {
            Event::Joined(dpid, fleeting) => Some(format!("joined {dpid} with {}", fleeting.len())),
            Event::Left(dpid) => Some(format!("left {dpid}")),
            Event::PortChanged(jack) => Some(format!("port {}:{}", jack.switch, jack.port)),
            Event::Packet(Packet { from, table, .. }) => {
                Some(format!("packet {}:{} in {table}", from.switch, from.port))
            }
            Event::Refused(dpid, error) => Some(format!("refused {dpid} {}", error.code)),
            _ => None,
        });
        Heard::PassOn
    }

    fn prepare(&mut self, context: &mut Context) {
        self.along.drain(..).for_each(|body| context.send(1, body));
    }

    fn write(&mut self, _: &Fabric, _: Dpid, program: &mut Program) {
        self.pages.iter().for_each(|(&number, page)| program.add(("scribe", number), page));
        program.fault.clone_from(&self.fault);
    }
}

fn parts() -> Vec<Box<dyn Part>> {
    vec![Box::new(Scribe::default())]
}

/// The switches have the datapath ids 1, 2 and so on.
fn start(makes: &[Make]) -> Sim {
    let mut sim = Sim::with_parts(POLICY, parts);
    (1..).zip(makes).for_each(|(dpid, &make)| sim.add_switch(dpid, make, &[(1, "h1"), (2, "up")]));
    sim.settle();
    sim
}

fn scribe<T>(sim: &mut Sim, work: impl FnOnce(&mut Scribe, &mut Context) -> T) -> T {
    sim.controller.with_part(sim.now, work).unwrap()
}

fn heard(sim: &mut Sim) -> Vec<String> {
    sim.drain();
    scribe(sim, |scribe, _| std::mem::take(&mut scribe.heard))
}

fn put(sim: &mut Sim, number: u64, page: Page) {
    scribe(sim, |scribe, context| {
        scribe.pages.insert(number, Arc::new(page));
        context.orders.push(Order::Rewrite);
    });
}

fn write(sim: &mut Sim, number: u64, text: &str) {
    put(sim, number, Page::parse(text).unwrap());
}

/// The flow-mods and group-mods that a switch has been sent since the last call.
fn changes(sim: &mut Sim, dpid: Dpid) -> Vec<String> {
    let describe = |body| match body {
        Body::FlowMod(flow) => Some(format!("{} {}", if flow.command == 0 { "add" } else { "remove" }, flow.priority)),
        Body::GroupMod(group) => {
            Some(format!("{} group {}", ["add", "set", "remove"][group.command as usize], group.id))
        }
        _ => None,
    };
    sim.take_sent(dpid).into_iter().filter_map(describe).collect()
}

/// Those of the flows that a switch has, sorted.
fn priorities(sim: &mut Sim, dpid: Dpid) -> Vec<u16> {
    let mut all: Vec<_> = sim.switch(dpid).agent.tables().rules(None).map(|(_, rule)| rule.priority).collect();
    all.sort_unstable();
    all
}

fn frame() -> Vec<u8> {
    weir_wire::build::ethernet([2; 6], [4; 6], 0x9000, &[0; 46])
}

/// As a tool on the switch's machine would.
fn meddle(sim: &mut Sim, dpid: Dpid, bodies: impl IntoIterator<Item = Body>) {
    use weir_openflow::message::{Hello, Message};
    let (now, mut bytes) = (sim.now, Vec::new());
    for body in [Body::Hello(Hello::ours())].into_iter().chain(bodies) {
        Message::new(0, body).encode(&mut bytes).unwrap();
    }
    let switch = sim.switch(dpid);
    let peer = switch.agent.connect(weir_openflow::agent::PeerKind::Visitor, now);
    switch.agent.receive(peer, &bytes, now, &mut switch.device);
    switch.agent.disconnect(peer, &mut switch.device);
}

fn additions(text: &str) -> Vec<Body> {
    let Page { flows, groups, .. } = Page::parse(text).unwrap();
    groups.into_iter().map(Body::GroupMod).chain(flows.into_iter().map(Body::FlowMod)).collect()
}
