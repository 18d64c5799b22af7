//! Which stations have a connection in the kernel, so that ARP and neighbour discovery pass between them in an outage.

use std::collections::{BTreeMap, HashMap};

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use weir_wire::build::BROADCAST;
use zerocopy::{FromBytes, IntoBytes};

use super::layout::{Entry, Exits, Pair};

const PRIORITY_BITS: u32 = 0xf000;

/// For each pair, its exits and how many entries need each.
#[derive(Default)]
pub struct Peers(HashMap<Pair, BTreeMap<[u32; 2], u32>>);

impl Peers {
    pub fn add(&mut self, map: &MapHandle, entry: &Entry) {
        for (pair, exit) in needs(entry) {
            let exits = self.0.entry(pair).or_default();
            if *exits.entry(exit).and_modify(|uses| *uses += 1).or_insert(1) == 1 {
                self.publish(map, pair);
            }
        }
    }

    pub fn remove(&mut self, map: &MapHandle, entry: &Entry) {
        for (pair, exit) in needs(entry) {
            let Some(exits) = self.0.get_mut(&pair) else { continue };
            if *exits.entry(exit).and_modify(|uses| *uses -= 1).or_insert(0) == 0 {
                exits.remove(&exit);
                self.publish(map, pair);
            }
        }
    }

    /// Removes from the map what no entry needs.
    pub fn remove_strangers(&mut self, map: &MapHandle) {
        let pairs: Vec<_> = map.keys().filter_map(|key| Pair::read_from_bytes(&key).ok()).collect();
        pairs.into_iter().for_each(|pair| {
            if !self.0.contains_key(&pair) {
                self.publish(map, pair)
            }
        });
    }

    /// If the kernel has no memory for a pair, the two go without discovery in an outage.
    fn publish(&mut self, map: &MapHandle, pair: Pair) {
        let mut value = Exits::default();
        let exits = self.0.get(&pair).into_iter().flat_map(BTreeMap::keys);
        value.count = value.all.iter_mut().zip(exits).map(|(place, exit)| *place = *exit).count() as u32;
        let _ = if value.count == 0 {
            self.0.remove(&pair);
            map.delete(pair.as_bytes())
        } else {
            map.update(pair.as_bytes(), value.as_bytes(), MapFlags::ANY)
        };
    }
}

/// Both ways, to the peer itself and to all. Stations between which the rules route are not each other's neighbours.
fn needs(Entry { key, treatment }: &Entry) -> impl Iterator<Item = (Pair, [u32; 2])> + use<> {
    let [dst, src] = treatment.macs;
    let (near, far) = ([key.ifindex, key.tag & !PRIORITY_BITS], [treatment.exit, treatment.new_tag & !PRIORITY_BITS]);
    let ways = [
        (near, [dst, src], far),
        (near, [BROADCAST, src], far),
        (far, [src, dst], near),
        (far, [BROADCAST, dst], near),
    ];
    let is_bridged = treatment.macs == treatment.new_macs && (dst[0] | src[0]) & 1 == 0;
    ways.into_iter()
        .filter(move |_| is_bridged)
        .map(|([ifindex, vlan], macs, exit)| (Pair { ifindex, vlan, macs }, exit))
}
