//! A hello that does not fit in one segment must not take its server name past the rules.

use std::cell::Cell;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::json;
use weir_lab::traffic::Conversation;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::family::Family;
use crate::messages::client_hello;
use crate::rig::{Path, Rig};
use crate::tier::Tier;

const BIG: usize = 2100;
const SEGMENT: usize = 1400;
/// Far more packets than it takes to earn a slot in the kernel.
const DAWDLING: usize = 30;

on_both_tiers!(the_name_decides_however_it_arrives);

fn the_name_decides_however_it_arrives(family: Family, tier: Tier) -> Result<()> {
    let (rig, ip) = (Rig::on(tier)?, family.ip);
    let flows = format!(
        "priority=1,{ip},actions=ct(commit,table=1)
         table=1,ct_state=+trk-inv,app=undecided,actions=flood
         table=1,ct_state=+trk-inv,app=tls,host=*.allowed.test,actions=flood"
    );
    let weir = rig.start(&flows, "")?;
    let paths = [Path::new(&rig.client, &rig.server)?, Path::new(&rig.server, &rig.client)?];
    let ways = [(300, &[0][..]), (BIG, &[0, SEGMENT]), (BIG, &[SEGMENT, 0])];
    let names = [("www.allowed.test", true), ("www.denied.test", false)];
    let cases = ways.into_iter().flat_map(|way| names.map(|name| (way, name)));
    for (((length, offsets), (host, is_allowed)), port) in cases.zip(40_000..) {
        // No host has these addresses, so none answers with a reset.
        let call = Call::open(&paths, [family.socket(51, port), family.socket(52, 443)])?;
        let hello = client_hello(host, length);
        let send = |&at: &usize| call.passes(0, call.upward(at).payload(&hello[at..length.min(at + SEGMENT)]));
        let shown = || {
            let connection = weir.ask(&format!("connections --port {port}"))?["connections"][0].take();
            anyhow::Ok(json!([connection["app_proto"], connection["host"], connection["offloaded"]]))
        };
        for at in &offsets[..offsets.len() - 1] {
            assert!(send(at)?);
        }
        (0..DAWDLING).try_for_each(|_| call.talk())?;
        assert_eq!(shown()?, json!(["undecided", null, false]));
        assert_eq!(send(&offsets[offsets.len() - 1])?, is_allowed, "{host} in segments at {offsets:?}");
        if is_allowed {
            call.acknowledged.set(length);
            tier.settle(&weir, &call)?;
        } else {
            assert!(!offsets.iter().map(send).any(|passed| passed.unwrap()), "it passed when it was sent again");
        }
        assert_eq!(shown()?, json!(["tls", host, is_allowed && tier == Tier::Kernel]));
    }
    Ok(())
}

/// A TCP connection of which the test writes every segment.
struct Call<'a> {
    paths: &'a [Path; 2],
    ends: [SocketAddr; 2],
    /// How much of the client's data the server has.
    acknowledged: Cell<usize>,
}

impl<'a> Call<'a> {
    fn open(paths: &'a [Path; 2], ends @ [client, server]: [SocketAddr; 2]) -> Result<Self> {
        let call = Self { paths, ends, acknowledged: Cell::new(0) };
        assert!(call.passes(0, Draft::tcp(client, server))?);
        assert!(call.passes(1, Draft::tcp(server, client).flags(SYN | ACK).ack(1))?);
        call.talk().map(|()| call)
    }

    fn upward(&self, offset: usize) -> Draft {
        Draft::tcp(self.ends[0], self.ends[1]).flags(ACK).seq(1 + offset as u32).ack(1)
    }

    fn passes(&self, side: usize, segment: Draft) -> Result<bool> {
        let frame = [self.paths[side].frame(segment)];
        Ok(self.paths[side].send(&frame)?.contains(&frame[0]))
    }
}

impl Conversation for Call<'_> {
    /// Acknowledgements alone, since data would count towards the depth.
    fn exchange(&self, _: &[u8]) -> Result<()> {
        let at = self.acknowledged.get();
        let downward = Draft::tcp(self.ends[1], self.ends[0]).flags(ACK).seq(1).ack(1 + at as u32);
        ensure!(self.passes(0, self.upward(at))? && self.passes(1, downward)?, "an acknowledgement was dropped");
        Ok(())
    }
}
