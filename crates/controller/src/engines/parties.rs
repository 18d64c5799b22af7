//! The tables that say which entries of `ports` a frame's two ends are behind. All switches share them.

use weir_policy::PortId;
use weir_wire::build::Mac;
use weir_wire::mac;

use super::layout::{RECEIVER, RECEIVERS, SENDER, SENDERS, SINGLES, Sheet};
use crate::Fabric;
use crate::kept::{Draft, Kept};

const SHARDS: usize = 256;

#[derive(Default)]
pub struct Parties {
    shards: Vec<Kept<Vec<(Mac, PortId)>>>,
}

impl Parties {
    pub fn update(&mut self, fabric: &Fabric) {
        let mut shards = vec![Vec::new(); SHARDS];
        for (&address, host) in &fabric.hosts {
            let entry = fabric.port(host.at).and_then(|port| port.entry);
            shards[usize::from(address[4] ^ address[5])].extend(entry.map(|entry| (address, entry)));
        }
        self.shards.resize_with(SHARDS, Kept::default);
        for (kept, hosts) in self.shards.iter_mut().zip(shards) {
            kept.rewrite(hosts, |hosts, sheet| write(hosts, sheet));
        }
    }

    pub fn pages(&self) -> impl Iterator<Item = &Draft> {
        self.shards.iter().map(Kept::draft)
    }
}

/// A frame from or for a host that is not known matches nothing, and is dropped.
pub fn write(hosts: &[(Mac, PortId)], sheet: &mut Sheet) {
    for &(address, entry) in hosts {
        sheet.add(SENDERS, 1, &format!(",dl_src={}", mac::text(address)), &SENDER.of(entry.0).write_and_go(RECEIVERS));
        sheet.add(
            RECEIVERS,
            1,
            &format!(",dl_dst={}", mac::text(address)),
            &RECEIVER.of(entry.0).write_and_go(SINGLES),
        );
    }
}
