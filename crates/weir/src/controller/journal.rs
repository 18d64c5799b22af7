//! A controller's events: its own, and the alerts of its switches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use serde_json::Value;
use weir_controller::{Controller, Report};
use weir_engine::{Alert, Bulletin, Event, Signature};
use weir_openflow::{message, printable};
use weir_wire::Tuple;

use crate::events::{EventArgs, Feed, Log, Mode};
use crate::output::note;

pub struct Journal {
    pub feed: Arc<Feed>,
    pub log: Option<Log>,
    /// Folded ones included.
    pub alerts: AtomicU64,
}

impl Journal {
    pub fn open(args: &EventArgs) -> Result<Self> {
        ensure!(
            !args.has_ipfix() && args.records() == Default::default(),
            "a controller sees no traffic: give --ipfix and --records to the weir switches"
        );
        Ok(Self { feed: Feed::start(None)?, log: args.open(Mode::Live)?, alerts: AtomicU64::new(0) })
    }

    /// Never waits for a sink.
    pub(super) fn publish(&self, reports: Vec<Report>, controller: &Controller, now: u64) {
        if reports.is_empty() {
            return;
        }
        let event = |report| match report {
            Report::Alert(dpid, alert) => {
                self.alerts.fetch_add(alert.count, Relaxed);
                let name = controller.member(dpid).map_or_else(|| format!("{dpid:016x}").into(), |it| it.name.clone());
                Event::Alert(received(*alert, name))
            }
            Report::Event(event_type, details) => {
                if event_type == "switch" {
                    note(printable(&sentence(&details)));
                }
                Event::Bulletin(Box::new(Bulletin {
                    time: now,
                    event_type,
                    is_warning: false,
                    details: details.to_string(),
                }))
            }
        };
        let mut events: Vec<_> = reports.into_iter().map(event).collect();
        self.feed.offer(&events);
        self.log.iter().for_each(|log| log.offer(&mut events));
    }

    pub(super) fn close(&self) -> Result<()> {
        self.feed.close();
        self.log.as_ref().map_or(Ok(()), Log::close)
    }
}

fn sentence(details: &Value) -> String {
    let text = |key: &str| details[key].as_str();
    let who = text("switch").or(text("dpid")).unwrap_or_default();
    let cause = text("cause").map(|cause| format!(": {cause}")).unwrap_or_default();
    format!("switch {who} {}{cause}", text("state").unwrap_or_default().replace('_', " "))
}

/// As the switch's own engine had it, as far as OpenFlow carries that.
fn received(alert: message::Alert, switch: Arc<str>) -> Alert {
    let message::Alert { time, cookie, value, count, in_port, gid, signature_id: id, severity, flags, about, .. } =
        alert;
    let tuple = about.source.zip(about.destination).map(|(source, destination)| Tuple {
        src: source.into(),
        dst: destination.into(),
        src_port: about.source_port.unwrap_or(0),
        dst_port: about.destination_port.unwrap_or(0),
        protocol: about.protocol.unwrap_or(0),
        v6: source.is_ipv6(),
    });
    let mut detectors = weir_inspect::ACTIONS.iter().map(|kind| kind.name);
    let (name, category) = (about.signature.unwrap_or_default(), about.category.unwrap_or_default());
    Alert {
        time,
        packet_number: 0,
        in_port,
        tuple,
        flow_id: about.flow_id,
        app: None,
        signature: Arc::new(Signature { gid, id, name, category, severity, ..Signature::default() }),
        detector: detectors.find(|&name| Some(name) == about.detector.as_deref()).unwrap_or("unknown"),
        cluster: about.cluster,
        cookie,
        origin: Default::default(),
        value: value.0,
        blocked: flags & message::Alert::BLOCKED != 0,
        count,
        packet: None,
        logs_packet: false,
        switch: Some(switch),
    }
}
