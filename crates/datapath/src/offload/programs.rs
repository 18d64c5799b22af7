//! Loads the eBPF programs, with new maps or with those that an earlier daemon left.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};
use libbpf_rs::{MapCore, MapFlags, MapHandle, Object, ObjectBuilder};

use super::layout::{Config, Exits, Key, Pair, Slot, is_adoptable};

/// libbpf reads the words of an object file where they lie.
#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static TC: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/tc.o")));
static XDP: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/xdp.o")));
static HOST: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/host.o")));

pub struct Maps {
    pub index: MapHandle,
    pub slots: MapHandle,
    pub used: MapHandle,
    pub config: MapHandle,
    pub peers: MapHandle,
    verdict: MapHandle,
    stations: MapHandle,
}

impl Maps {
    /// Those of the program with this id, if they are laid out as this daemon's are.
    pub fn of_program(id: u32) -> io::Result<Self> {
        let mut programs = ProgInfoIter::with_query_opts(ProgInfoQueryOptions::default().include_map_ids(true));
        let program = programs.find(|program| program.id == id);
        let ids = program.ok_or_else(|| io::Error::other("reading it needs CAP_SYS_ADMIN"))?.map_ids;
        let maps = Self::pick(ids.into_iter().map(MapHandle::from_map_id))?;
        let config = maps.config.lookup(&[0; 4], MapFlags::ANY).map_err(failure)?.unwrap_or_default();
        let version = config.first_chunk().copied().map(u32::from_ne_bytes);
        if version.is_some_and(is_adoptable) { Ok(maps) } else { Err(foreign()) }
    }

    fn pick(all: impl Iterator<Item = libbpf_rs::Result<MapHandle>>) -> io::Result<Self> {
        let mut all = all.collect::<Result<Vec<_>, _>>().map_err(failure)?;
        let mut take = |name: &str| all.extract_if(.., |map| map.name() == name).next().ok_or_else(foreign);
        let maps = Self {
            index: take("weir_index")?,
            slots: take("weir_slots")?,
            used: take("weir_used")?,
            config: take("weir_config")?,
            peers: take("weir_peers")?,
            verdict: take("weir_verdict")?,
            stations: take("weir_stations")?,
        };
        let Self { index, slots, config, peers, .. } = &maps;
        let sizes = [index.key_size(), slots.value_size(), config.value_size(), peers.key_size(), peers.value_size()];
        let expected =
            [size_of::<Key>(), size_of::<Slot>(), size_of::<Config>(), size_of::<Pair>(), size_of::<Exits>()];
        if sizes.map(|size| size as usize) == expected { Ok(maps) } else { Err(foreign()) }
    }

    /// Whether this process could find them again, which takes more privileges than making them.
    pub fn can_be_found(&self) -> bool {
        self.config.info().is_ok_and(|about| MapHandle::from_map_id(about.info.id).is_ok())
    }

    pub fn places(&self) -> u32 {
        self.slots.max_entries()
    }

    fn named(&self, name: &str) -> Option<&MapHandle> {
        let all = [&self.index, &self.slots, &self.used, &self.config, &self.peers, &self.verdict, &self.stations];
        all.into_iter().find(|map| map.name() == name)
    }
}

pub struct Programs {
    pub gatekeeper: OwnedFd,
    pub forwarder: OwnedFd,
}

impl Programs {
    pub fn load(places: u32, adopted: Option<&Maps>) -> io::Result<(Self, Maps)> {
        let object = load_tc(places, adopted, &["weir_gatekeeper", "weir_forwarder"])?;
        let program = |name| program_in(&object, name);
        let programs = Self { gatekeeper: program("weir_gatekeeper")?, forwarder: program("weir_forwarder")? };
        Ok((programs, Maps::pick(object.maps().map(|map| MapHandle::try_from(&map)))?))
    }
}

pub(super) fn load_tc(places: u32, maps: Option<&Maps>, programs: &[&str]) -> io::Result<Object> {
    load(&TC.0, maps, programs, |map| match map {
        "weir_index" => Some(2 * places),
        "weir_slots" => Some(places),
        "weir_used" => Some(places.div_ceil(8)),
        // Each side may bring a pair and a station, for both directions.
        "weir_peers" => Some(4 * places),
        _ => None,
    })
}

/// Without `maps`, the program finds no connection.
pub fn load_xdp(queues: u32, maps: Option<&Maps>) -> io::Result<Object> {
    load(&XDP.0, maps, &["weir_xdp"], |map| Some(if matches!(map, "weir_sockets" | "weir_given") { queues } else { 1 }))
}

/// The programs that join the [machine itself](crate::host) to the switch. They use none of the connections' maps.
pub fn load_host(posts: u32, blocks: u32) -> io::Result<Object> {
    load(&HOST.0, None, &["weir_doorkeeper", "weir_door_in", "weir_door_out"], |map| match map {
        "weir_posts" => Some(posts),
        "weir_sets" => Some(blocks),
        "weir_calls" => None,
        _ => Some(1),
    })
}

/// `entries` gives the size of each map that is not among `maps` and has none of its own.
fn load(
    file: &[u8],
    maps: Option<&Maps>,
    programs: &[&str],
    entries: impl Fn(&str) -> Option<u32>,
) -> io::Result<Object> {
    let mut object = ObjectBuilder::default().open_memory(file).map_err(failure)?;
    for mut map in object.maps_mut() {
        let name = map.name().to_str().unwrap_or_default();
        match (maps.and_then(|maps| maps.named(name)), entries(name)) {
            (Some(existing), _) => map.reuse_fd(existing.as_fd()).map_err(failure)?,
            (None, Some(entries)) => map.set_max_entries(entries).map_err(failure)?,
            (None, None) => {}
        }
    }
    for mut program in object.progs_mut() {
        program.set_autoload(programs.iter().any(|&name| program.name() == name));
    }
    object.load().map_err(failure)
}

pub fn program_in(object: &Object, name: &str) -> io::Result<OwnedFd> {
    object.progs().find(|program| program.name() == name).ok_or(io::ErrorKind::NotFound)?.as_fd().try_clone_to_owned()
}

pub fn map_in(object: &Object, name: &str) -> io::Result<MapHandle> {
    MapHandle::try_from(&object.maps().find(|map| map.name() == name).ok_or(io::ErrorKind::NotFound)?).map_err(failure)
}

fn foreign() -> io::Error {
    io::Error::other("it is laid out for another version of weir")
}

pub fn failure(error: libbpf_rs::Error) -> io::Error {
    let is_denied = error.kind() == libbpf_rs::ErrorKind::PermissionDenied;
    io::Error::other(format!("{error:#}{}", if is_denied { "; eBPF needs CAP_BPF and CAP_PERFMON" } else { "" }))
}
