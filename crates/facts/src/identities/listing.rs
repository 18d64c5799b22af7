//! Identities as plain records: for people, and for the next run.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_wire::Address;

use super::devices::{BINDING_LIFE, Devices};
use super::dns::Answer;
use super::ledger::{Entry, Holder};
use super::{Identities, Refusal, name_from};
use crate::{Settings, Source};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Where the device is. For a DNS answer, that is the asker. In a fabric, it is OpenFlow's number for the controller.
    pub port: u32,
    /// Nanoseconds since 1970.
    pub expires: u64,
    pub claim: Claim,
}

/// A MAC address is the low 48 bits of its number. The names of variants and fields are part of a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    Lease {
        mac: u64,
        address: IpAddr,
        name: Option<String>,
        server_port: u32,
    },
    Lldp {
        mac: u64,
        name: String,
    },
    /// From ARP, or from neighbour discovery.
    Binding {
        mac: u64,
        address: IpAddr,
    },
    Answer {
        asker: IpAddr,
        address: IpAddr,
        name: String,
        resolver: IpAddr,
    },
}

fn ip(address: Address) -> IpAddr {
    address.to_ip(true).to_canonical()
}

/// A claim, with its holder and its time of expiry.
pub(super) type Record = Entry<Claim>;

fn identity<V>(entry: &Entry<V>, claim: impl FnOnce(u64) -> Claim) -> Record {
    Record { holder: entry.holder, expires: entry.expires, value: claim(entry.holder.host as u64) }
}

pub(super) fn lease(devices: &Devices, address: Address, lease: &Entry<u32>, now: u64) -> Record {
    let name = devices.name_of(lease.holder, Source::Dhcp, now).map(|text| text.to_string());
    identity(lease, |mac| Claim::Lease { mac, address: ip(address), name, server_port: lease.value })
}

pub(super) fn binding(address: Address, entry: &Entry<()>) -> Record {
    identity(entry, |mac| Claim::Binding { mac, address: ip(address) })
}

pub(super) fn answer(Answer { asker, address, name }: &Answer, entry: &Entry<Address>) -> Record {
    let (name, resolver) = (name.as_deref().unwrap_or_default().into(), ip(entry.value));
    identity(entry, |_| Claim::Answer { asker: ip(*asker), address: ip(*address), name, resolver })
}

const CONTROLLER: u32 = 0xffff_fffd;

/// The most answers that are copied under one lock, which workers may be waiting for.
const PAGE: usize = 1024;

impl Identities {
    /// All that hold now: leases, LLDP names, bindings, and DNS answers.
    pub fn list(&self, now: u64) -> Vec<Identity> {
        let identity = |Record { holder, expires, value }| Identity {
            port: holder.port.try_into().unwrap_or(CONTROLLER),
            expires,
            claim: value,
        };
        self.records(now).into_iter().map(identity).collect()
    }

    pub(super) fn records(&self, now: u64) -> Vec<Record> {
        let mut list = Vec::new();
        {
            let devices = &self.read().devices;
            list.extend(devices.leases.range(.., now).map(|(address, entry)| lease(devices, *address, entry, now)));
            let advertised = devices.names.range(.., now).filter(|((source, ..), _)| *source == Source::Lldp);
            list.extend(
                advertised
                    .map(|((_, text, _), entry)| identity(entry, |mac| Claim::Lldp { mac, name: text.to_string() })),
            );
            list.extend((devices.bindings.range(.., now)).map(|(address, entry)| binding(*address, entry)));
        }
        let mut from = Some(Answer { asker: Address::default(), address: Address::default(), name: None });
        while let Some(start) = from {
            let tables = self.read();
            let mut answers = tables.lookups.answers.range(start.., now);
            list.extend(answers.by_ref().take(PAGE).map(|(key, entry)| answer(key, entry)));
            from = answers.next().map(|(answer, _)| answer.clone());
        }
        list
    }

    /// Takes back what [`list`](Self::list) gave, less what has expired and what came from a server that is no longer
    /// trusted. Returns how many it took.
    pub fn restore(&self, saved: impl IntoIterator<Item = Identity>, now: u64, settings: &Settings) -> usize {
        let tables = &mut *self.write();
        let mut take = |Identity { port, expires, claim }| -> Result<(), Refusal> {
            let port = u64::from(port);
            let station = |mac: u64| Holder { port, host: mac.into() };
            let text = |name: String| -> Result<Arc<str>, _> { name_from(name.as_bytes()) };
            match claim {
                Claim::Lease { server_port, .. } if !settings.dhcp_ports.contains(&server_port) => {
                    Err(Refusal::UntrustedDhcp)
                }
                Claim::Lease { mac, address, name, server_port } => {
                    let lease = Entry { holder: station(mac), expires, value: server_port };
                    tables.devices.lease(address.into(), lease, now)?;
                    tables.devices.name_by_lease(station(mac), name.map(text).transpose()?, now)
                }
                Claim::Lldp { mac, name } => {
                    tables.devices.name(station(mac), Source::Lldp, Some((text(name)?, expires)), now)
                }
                Claim::Binding { mac, address } => tables.devices.bind(
                    address.into(),
                    station(mac),
                    expires.min(now.saturating_add(BINDING_LIFE)),
                    now,
                ),
                Claim::Answer { resolver, .. } if settings.resolvers.iter().all(|known| known.address != resolver) => {
                    Err(Refusal::ForgedDns)
                }
                Claim::Answer { asker, address, name, resolver } => {
                    let answer = Answer { asker: asker.into(), address: address.into(), name: Some(text(name)?) };
                    let holder = Holder { port, host: answer.asker.bits() };
                    tables.lookups.learn(answer, Entry { holder, expires, value: resolver.into() }, now);
                    Ok(())
                }
            }
        };
        saved.into_iter().filter(|identity| identity.expires > now).filter_map(|identity| take(identity).ok()).count()
    }
}
