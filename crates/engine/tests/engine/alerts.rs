//! What the engine does for every security action, shown with one that counts first packets.

use std::sync::Arc;

use weir_engine::Action::Output;
use weir_engine::security::*;
use weir_engine::*;
use weir_wire::Field;
use weir_wire::build::Draft;

use crate::rig::*;

struct Openings {
    limits: Arc<Vec<u32>>,
    seen: u32,
}

impl Detector for Openings {
    const NAME: &'static str = "sec_openings";
    const PARAMETERS: &'static [&'static str] = &["over"];
    type Settings = u32;
    type Cluster = Vec<u32>;

    fn settings(parameters: &Parameters, _: &mut Files) -> Result<u32, ParameterError> {
        Ok(parameters.parse("over", "a number", |_| true)?.unwrap_or(0))
    }

    fn effects(_: &u32, _: By) -> Effects {
        Effects { tracks: true, ..Effects::default() }
    }

    fn cluster(members: &[Member<u32>], _: Option<&Vec<u32>>) -> Result<Vec<u32>, String> {
        Ok(members.iter().map(|member| *member.settings).collect())
    }

    fn start(limits: Arc<Vec<u32>>, _: Seat, previous: Option<Self>) -> Self {
        Self { limits, seen: previous.map_or(0, |previous| previous.seen) }
    }

    fn feed(&mut self, subject: &mut Subject) {
        self.seen += u32::from(subject.tracking.first);
    }

    fn judge(&mut self, member: usize, subject: &mut Subject) {
        if self.seen > self.limits[member] {
            let signature = Signature { gid: 1, id: 1, ..Signature::default() };
            subject.fire(&Arc::new(signature), self.seen.into());
        }
    }
}

pub fn openings(parameters: &[(&str, &str)]) -> Action {
    let mut files = Files::new(|_| Err(String::new()));
    Action::Security(Registration::of::<Openings>().action(&Parameters(parameters), &mut files).unwrap())
}

fn opening(host: u16, port: u16) -> Draft {
    Draft::udp(V4.at(host, 999), V4.at(2, port))
}

fn alerts(rig: &Rig) -> Vec<&Alert> {
    rig.outbox
        .events
        .iter()
        .filter_map(|event| if let Event::Alert(alert) = event { Some(alert) } else { None })
        .collect()
}

#[test]
fn replies_through_other_rules_are_not_first_packets() {
    let rules = vec![
        rule(0, 1, from_port(1), [openings(&[("policy", "discard")]), Output(2)]),
        rule(0, 1, from_port(2), [set(Field::TpDst, 8080), Output(1)]),
    ];
    let mut rig = Rig::with(Settings { workers: 2, ..Settings::default() }, rules);
    for client in (100..150).map(|host| V4.at(host, 999)) {
        rig.fate(2, &Draft::udp(client, V4.at(1, 80)));
        assert_eq!(rig.fate(1, &Draft::udp(V4.at(1, 8080), client)), "passed");
    }
    assert_eq!(rig.fate(1, &opening(1, 1)), "sec_openings");
}

#[test]
fn a_cluster_is_fed_once_and_outlives_a_reload() {
    let rules = |over| {
        let shared = openings(&[("id", "1"), ("over", over), ("policy", "discard")]);
        vec![rule(0, 1, all(), [shared.clone(), Action::Resubmit(1)]), rule(1, 1, all(), [shared, Output(2)])]
    };
    let mut rig = Rig::new(rules("2"));
    assert_eq!([1, 2, 3].map(|port| rig.fate(1, &opening(1, port))), ["passed", "passed", "sec_openings"]);
    rig.reload(rules("4"));
    assert_eq!([4, 5].map(|port| rig.fate(1, &opening(1, port))), ["passed", "sec_openings"]);
}

#[test]
fn what_cannot_be_inspected_is_dropped_or_counted() {
    let cut = &opening(1, 1).finish()[..38];
    let rig = |policy| Rig::new(vec![rule(0, 1, all(), [openings(&[("over", "9"), ("policy", policy)]), Output(2)])]);
    assert_eq!(rig("discard").pass_frame(1, cut), Err("malformed_transport"));
    let mut watching = rig("alert");
    assert!(watching.pass_frame(1, cut).is_ok());
    assert_eq!(watching.stats().uninspected.get(Reason::MalformedTransport), 1);
}

#[test]
fn a_flood_of_alerts_is_folded_and_a_rare_one_survives() {
    let watch = |port| Rule { cookie: port, ..rule(0, 1, from_port(port as u32), [openings(&[]), Output(3)]) };
    for sources in [1, 50_000] {
        let mut rig = Rig::new(vec![watch(1), watch(2)]);
        for step in 0..100_000 {
            rig.now += SECOND / 10_000;
            let port = if step == 50_000 { 2 } else { 1 };
            rig.send(port.into(), &opening((step % sources) as u16, port).finish());
        }
        rig.wait(5);
        let alerts = alerts(&rig);
        assert_eq!((alerts[0].count, alerts.iter().map(|alert| alert.count).sum::<u64>()), (1, 100_000));
        assert_eq!(alerts.iter().filter(|alert| alert.cookie == 2).count(), 1);
        assert!(alerts.len() <= if sources == 1 { 5 } else { 3000 }, "{} alerts", alerts.len());
        (0..3).for_each(|_| rig.wait(20));
        assert_eq!(rig.workers[0].next_deadline(), NEVER);
    }
}

#[test]
fn an_alert_has_its_packet_while_a_controller_wants_it() {
    for is_wanted in [false, true] {
        let mut rig = Rig::new(vec![rule(0, 1, all(), [openings(&[]), Output(2)])]);
        rig.switch.set_audience(Audience { alerts: is_wanted, ..Audience::default() });
        rig.fate(1, &opening(1, 1));
        let alert = &alerts(&rig)[0];
        assert_eq!(alert.packet.as_deref().map(<[u8]>::to_vec), is_wanted.then(|| opening(1, 1).finish()));
        assert!(!alert.logs_packet);
    }
}
