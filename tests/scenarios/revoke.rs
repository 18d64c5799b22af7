//! A connection on the fast path must not outlive the rule that let it through.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use weir_lab::traffic::{Conversation, Datagrams, Ping, Session};
use weir_lab::{Weir, eventually};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::ACK;

use crate::family::Family;
use crate::rig::{CLIENT, Path, Rig, SERVER, alongside};
use crate::switch::wait_for_status;
use crate::tier::Tier;

const REVOKED: u16 = 5000;
const SPARED: u16 = 5001;
/// In every packet that must not pass.
const TOO_LATE: &[u8] = b"sent after the reload";

on_both_tiers!(
    a_deny_cuts_what_it_matches,
    a_policy_cuts_what_it_no_longer_allows,
    established_connections_outlive_a_deny_of_new_ones
);

fn a_deny_cuts_what_it_matches(family: Family, tier: Tier) -> Result<()> {
    let (site, flows) = Site::with_flows(family, tier, "--workers 2")?;
    let Family { tcp, udp, icmp, .. } = family;
    let denied = [tcp, udp].map(|protocol| ["src", "dst"].map(|end| format!("{protocol},tp_{end}={REVOKED}")));
    let denied = denied.as_flattened().iter().map(String::as_str).chain([icmp]);
    let denials: String = denied.map(|what| format!("priority=2,{what},actions=drop\n")).collect();
    site.revoke(family, tier, || {
        let reloaded = site.rig.reload(&site.weir, &(denials + &flows))?;
        assert_eq!([&reloaded["recalled"], &reloaded["cut"]], [tier.holds(3); 2]);
        Ok(())
    })?;
    if tier == Tier::Kernel {
        site.weir.process.wait_for_output("rules; took back 3 connections from the kernel, and cut 3")?;
    }
    Ok(())
}

/// Not even a rule that picks up running connections brings them back.
fn a_policy_cuts_what_it_no_longer_allows(family: Family, tier: Tier) -> Result<()> {
    let allow = "  - { from: { port: client }, to: { port: server }, midstream: true, action: allow }";
    let rig = Rig::on(tier)?;
    let weir = rig.enforce(&format!("rules:\n{allow}"), "--workers 2")?;
    let site = Site::settle(rig, weir, family, tier)?;
    site.revoke(family, tier, || {
        let deny = format!("  - {{ service: [tcp/{REVOKED}, udp/{REVOKED}, icmp], action: deny }}");
        let reloaded = site.rig.amend(&site.weir, &format!("rules:\n{deny}\n{allow}"))?;
        assert_eq!([&reloaded["recalled"], &reloaded["cut"]], [tier.holds(3), 3]);
        // They have been silent since, and are not cut twice.
        assert_eq!(site.weir.ask("reload")?["cut"], 0);
        Ok(())
    })
}

/// As in Open vSwitch, the `+est` rule goes on allowing them.
fn established_connections_outlive_a_deny_of_new_ones(family: Family, tier: Tier) -> Result<()> {
    let (Site { rig, weir, session, datagrams, ping }, _) = Site::with_flows(family, tier, "")?;
    let reloaded = rig.reload(&weir, &rig.nat(family, &[])?)?;
    assert_eq!([&reloaded["recalled"], &reloaded["cut"]], [0, 0]);
    tier.carries(&weir, 6, || session.talk().and(datagrams.talk()).and(ping.talk()))?;

    // Neither a first packet nor one from mid-stream makes a connection, however often it comes.
    let (path, from, to) =
        (Path::new(&rig.client, &rig.server)?, family.socket(CLIENT, 999), family.socket(SERVER, REVOKED));
    let strangers = [Draft::tcp(from, to), Draft::tcp(from, to).flags(ACK), Draft::udp(from, to)];
    let strangers = strangers.map(|packet| vec![path.frame(packet.payload(TOO_LATE)); 20]).concat();
    assert_eq!(late_frames(&path.send(&strangers)?), 0);
    assert_eq!(weir.ask("connections --port 999")?["connections"].as_array().map(Vec::len), Some(0));
    wait_for_status(&weir, "/kernel/connections", tier.holds(3))
}

/// TCP, UDP and ping, each settled on the tier.
struct Site {
    weir: Weir,
    rig: Rig,
    session: Session,
    datagrams: Datagrams,
    ping: Ping,
}

impl Site {
    fn with_flows(family: Family, tier: Tier, arguments: &str) -> Result<(Self, String)> {
        let rig = Rig::on(tier)?;
        let flows = rig.nat(family, &[family.tcp, family.udp, family.icmp])?;
        let weir = rig.start(&flows, arguments)?;
        Ok((Self::settle(rig, weir, family, tier)?, flows))
    }

    fn settle(rig: Rig, weir: Weir, family: Family, tier: Tier) -> Result<Self> {
        let server = family.socket(SERVER, REVOKED);
        let session = Session::open(&rig.client, &rig.server, server)?;
        tier.settle(&weir, &session)?;
        let datagrams = Datagrams::open(&rig.client, &rig.server, 0, server)?;
        tier.settle(&weir, &datagrams)?;
        let ping = Ping::open(&rig.client, server.ip())?;
        tier.settle(&weir, &ping)?;
        Ok(Self { weir, rig, session, datagrams, ping })
    }

    /// Keeps sending on all three while `reload` denies them, and on a fourth that it spares.
    fn revoke(&self, family: Family, tier: Tier, reload: impl FnOnce() -> Result<()>) -> Result<()> {
        let Self { rig, weir, session, datagrams, ping } = self;
        let spared = Session::open(&rig.client, &rig.server, family.socket(SERVER, SPARED))?;
        tier.settle(weir, &spared)?;
        let paths = [Path::new(&rig.client, &rig.server)?, Path::new(&rig.server, &rig.client)?];

        let has_returned = AtomicBool::new(false);
        let keep_sending = || {
            let data = if has_returned.load(SeqCst) { TOO_LATE } else { b"in time" };
            datagrams.ends().into_iter().try_for_each(|end| end.send(data).map(drop))?;
            ping.request(data)
        };
        alongside(keep_sending, || {
            reload()?;
            has_returned.store(true, SeqCst);
            session.ends().into_iter().try_for_each(|mut end| end.write_all(TOO_LATE))?;
            // That is longer than a recalled connection takes to apply for a slot again.
            let enough = weir.count("/drops/rule")? + 500;
            eventually("the senders have gone on for a while", || Ok(weir.count("/drops/rule")? >= enough))
        })?;
        for path in paths {
            assert_eq!(late_frames(&path.send(&[])?), 0);
        }
        let status = weir.ask("status")?;
        assert_eq!([&status["connections"]["total"], &status["kernel"]["connections"]], [4, tier.holds(1)], "{status}");
        tier.settle(weir, &spared)
    }
}

fn late_frames(frames: &[Vec<u8>]) -> usize {
    frames.iter().filter(|frame| frame.ends_with(TOO_LATE)).count()
}
