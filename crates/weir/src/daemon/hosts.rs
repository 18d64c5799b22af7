//! What is kept of hosts over a restart: who is in quarantine, and where translated connections' clients are.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_engine::{MAX_NEIGHBOURS, Neighbour, Origin, Record, Sentence};
use weir_wire::build::Mac;

use super::Daemon;
use crate::output::{counted, note};

#[derive(Default, Serialize, Deserialize)]
pub struct SavedHosts {
    quarantine: Vec<SavedSentence>,
    /// The network, the address, and the MAC address to which replies go.
    clients: Vec<(u32, IpAddr, Mac)>,
}

#[derive(Serialize, Deserialize)]
struct SavedSentence {
    address: IpAddr,
    /// Its port may have another number in the next run.
    interface: String,
    mac: Mac,
    start: u64,
    end: u64,
    detector: String,
    signature: String,
    file: String,
    line: u32,
}

/// Gathered from the connections as they are saved.
#[derive(Default)]
pub struct Clients(HashMap<Neighbour, Mac>);

impl Clients {
    pub fn take_from(&mut self, records: &[Record]) {
        let room = MAX_NEIGHBOURS.saturating_sub(self.0.len());
        self.0.extend(records.iter().filter_map(Record::client).take(room));
    }
}

impl Daemon {
    pub(super) fn hosts(&self, interfaces: &BTreeMap<u32, String>, Clients(clients): Clients) -> SavedHosts {
        let save = |Sentence { address, in_port, mac, start, end, detector, origin, signature }| {
            let (interface, file) = (interfaces.get(&in_port)?.clone(), origin.file.to_string());
            Some(SavedSentence { address, interface, mac, start, end, detector, signature, file, line: origin.line })
        };
        let sentences = self.datapath.switch().quarantine().list(self.datapath.now());
        SavedHosts {
            quarantine: sentences.into_iter().filter_map(save).collect(),
            clients: clients.into_iter().map(|(Neighbour { network, address }, mac)| (network, address, mac)).collect(),
        }
    }

    /// Before the ports are opened.
    pub(super) fn restore_hosts(&self, interfaces: &BTreeMap<u32, &str>) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        let (SavedHosts { quarantine, clients }, switch) = (state.load_hosts()?, self.datapath.switch());
        switch
            .neighbours()
            .restore(clients.into_iter().map(|(network, address, mac)| (Neighbour { network, address }, mac)));
        let ports: HashMap<&str, u32> = interfaces.iter().map(|(&number, &name)| (name, number)).collect();
        let restore = |SavedSentence { address, interface, mac, start, end, detector, signature, file, line }| {
            let (in_port, origin) = (*ports.get(&*interface)?, Origin { file: file.into(), line });
            Some(Sentence { address, in_port, mac, start, end, detector, origin, signature })
        };
        let sentences = quarantine.into_iter().filter_map(restore);
        match sentences.map(|one| usize::from(switch.quarantine().impose(one, self.datapath.now()))).sum() {
            0 => {}
            count => note(format_args!("{} still in quarantine", counted(count, "host"))),
        }
        Ok(())
    }
}
