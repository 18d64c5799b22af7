//! While one host floods, another's transfer goes on, and it can open connections. `table_full` has plain SYN floods.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use weir_lab::traffic::{Conversation, Datagrams, Session, expect};
use weir_lab::{Host, Weir, eventually, wait_until};
use weir_wire::build::Draft;
use weir_wire::fragment::split;

use crate::family::Family;
use crate::rig::{CLIENT, PUBLIC, Path, Rig, SERVER, alongside};
use crate::tier::Tier;

const BYSTANDER: u16 = 3;
/// No host has this address, so only a test answers for it.
const NOBODY: u16 = 99;

for_both_families!(
    syns_that_take_every_port_of_nat,
    answered_connections_from_many_addresses,
    tuples_that_all_hash_to_one_worker,
    fragments_from_forged_sources,
    requests_that_never_end
);

/// The client floods, and the bystander is on port 3. All goes through the engine.
struct Scene {
    rig: Rig,
    bystander: Host,
    weir: Weir,
    family: Family,
}

impl Scene {
    /// Without pickup in mid-stream, a session that lost its entry is dead.
    fn new(family: Family, nat: &str, inspection: &str, arguments: &str) -> Result<Self> {
        let (rig, Family { ip, tcp, udp, .. }) = (Rig::on(Tier::Engine)?, family);
        let bystander = rig.lab.host(BYSTANDER as u8)?;
        let commit = format!("{inspection}ct(commit{nat}),output:2");
        let flows = format!(
            "priority=1,{ip},actions=ct(table=1,nat)
             table=1,priority=3,{ip},ct_state=+trk+est,actions={inspection}normal
             table=1,priority=2,in_port=2,actions=drop
             table=1,priority=1,{tcp},ct_state=+trk+new,tcp_flags=+syn-ack,actions={commit}
             table=1,priority=1,{udp},ct_state=+trk+new,actions={commit}"
        );
        rig.lab.write("test.rules", "drop http any any -> any any (http.uri; content:\"/forbidden\"; sid:1;)")?;
        let weir = rig.start(&flows, &format!("--port 3=p3 {arguments}"))?;
        Ok(Self { rig, bystander, weir, family })
    }

    fn open(&self, port: u16) -> Result<Session> {
        Session::open(&self.bystander, &self.rig.server, self.family.socket(SERVER, port))
    }

    fn beside_a_transfer(&self, flood: impl FnOnce() -> Result<()>) -> Result<()> {
        let held = self.open(0)?;
        alongside(|| held.copy(10_000), flood)?;
        held.copy(10_000)
    }

    fn dropped(&self, reason: &str) -> Result<u64> {
        self.weir.count(&format!("/drops/{reason}"))
    }

    fn connections(&self, count: &str) -> Result<u64> {
        self.weir.count(&format!("/connections/{count}"))
    }

    /// Has each pair ask and answer, until the table refuses them. With several workers, that may take a few rounds.
    fn fill_table(&self, pairs: &[[SocketAddr; 2]]) -> Result<()> {
        let Rig { client, server, .. } = &self.rig;
        let (up, down) = (Path::new(client, server)?, Path::new(server, client)?);
        let questions: Vec<_> = pairs.iter().map(|&[from, to]| up.frame(Draft::udp(from, to))).collect();
        let answers: Vec<_> = pairs.iter().map(|&[from, to]| down.frame(Draft::udp(to, from))).collect();
        eventually("the table is full", || {
            for (questions, answers) in questions.chunks(100).zip(answers.chunks(100)) {
                up.send(questions).and(down.send(answers))?;
            }
            Ok(self.dropped("table_full")? > 0)
        })
    }
}

fn syns_that_take_every_port_of_nat(family: Family) -> Result<()> {
    const PORT: u16 = 8080;
    let public = family.address(PUBLIC);
    let written = if family.v6 { format!("[{public}]") } else { public.to_string() };
    let scene = Scene::new(family, &format!(",nat(src={written}:20000-20099)"), "", "")?;
    let Rig { client, server, .. } = &scene.rig;
    server.run(&format!("ip neighbour replace {public} lladdr 02:00:00:00:00:03 dev eth0"))?;
    scene.beside_a_transfer(|| {
        // The server takes no notice of frames for another MAC address, so these stay half open.
        let syn =
            |port| Draft::tcp(family.socket(CLIENT, port), family.socket(SERVER, PORT)).macs(client.mac(), [2; 6]);
        Path::new(client, server)?.send(&Vec::from_iter((1000..2000).map(|port| syn(port).finish())))?;
        assert_eq!(scene.dropped("tuple_in_use")?, 900);
        scene.open(PORT)?.talk()?;
        assert_eq!(scene.connections("evicted")?, 1);
        Ok(())
    })
}

/// For IPv6, all are in the client's own /64.
fn answered_connections_from_many_addresses(family: Family) -> Result<()> {
    let scene = Scene::new(family, "", "", "--max-connections 640")?;
    let source = |number: u16| match family.v6 {
        true => IpAddr::from([0xfd00, 0, 0, 0, 0, 0, 1, number]),
        false => family.address(256 + number),
    };
    let pairs = Vec::from_iter((0..900).map(|number| [(source(number), 9).into(), family.socket(NOBODY, 9)]));
    scene.beside_a_transfer(|| {
        scene.fill_table(&pairs)?;
        assert!(scene.connections("open")? >= 620);
        let opened = [scene.open(0)?, scene.open(0)?, scene.open(0)?];
        scene.fill_table(&pairs)?;
        opened.iter().try_for_each(Session::talk)
    })
}

/// The hash that picks a worker sees only the xor of the ports. One address's quota is as large as a worker's part of
/// the table, so only tuples that do collide are refused with `table_full`.
fn tuples_that_all_hash_to_one_worker(family: Family) -> Result<()> {
    let scene = Scene::new(family, "", "", "--workers 4 --max-connections 4096")?;
    let pair = |port: u16| [family.socket(CLIENT, port), family.socket(NOBODY, port ^ 1)];
    scene.beside_a_transfer(|| {
        scene.fill_table(&Vec::from_iter((2000..3100).map(pair)))?;
        assert!((976..1024).contains(&scene.connections("open")?));
        // A quarter of them go to the same worker.
        (0..32).try_for_each(|_| scene.open(0)?.talk())
    })
}

fn fragments_from_forged_sources(family: Family) -> Result<()> {
    const SIZE: usize = 1400;
    let scene = Scene::new(family, "", "", "")?;
    let Rig { client, server, .. } = &scene.rig;
    let (flood, own) = (Path::new(client, server)?, Path::new(&scene.bystander, server)?);
    let (flow, data) = (Datagrams::open(&scene.bystander, server, 0, family.socket(SERVER, 0))?, [7; 2 * SIZE]);
    let ends = [flow.ends()[1].peer_addr()?, flow.ends()[1].local_addr()?];
    let slow = split(&own.frame(Draft::udp(ends[0], ends[1]).payload(&data)), SIZE, 1);
    let unfinished = |source, id: u16| {
        let datagram = Draft::udp(family.socket(source, 9), ends[1]).id(id).payload(&data[..SIZE]);
        split(&flood.frame(datagram), SIZE, id.into()).swap_remove(0)
    };
    scene.beside_a_transfer(|| {
        // More than a source's share under the bystander's own address, and then more than all there is.
        flood.send(&Vec::from_iter((0..2500).map(|id| unfinished(BYSTANDER, id))))?;
        assert!(scene.dropped("fragment_limit")? > 0);
        flow.exchange(&data)?;
        let forged = Vec::from_iter((256..10_000).map(|source| unfinished(source, 1)));
        own.send(&slow[..1])?;
        flood.send(&forged)?;
        assert!(scene.dropped("fragment_limit")? > 3000);
        own.send(&slow[1..])?;
        expect(flow.ends()[1], 0, &data)?;
        flow.exchange(&data)?;
        scene.open(0)?.talk()
    })
}

/// Signatures keep a request until its head is whole.
fn requests_that_never_end(family: Family) -> Result<()> {
    let scene = Scene::new(family, "", "sec_dpi(rules=test.rules),", "--inspection-memory 1M")?;
    let head = format!("GET / HTTP/1.1\r\nCookie: {}", "a".repeat(20_000));
    scene.beside_a_transfer(|| {
        let greedy = |_| {
            let session = Session::open(&scene.rig.client, &scene.rig.server, family.socket(SERVER, 0))?;
            session.ends()[0].write_all(head.as_bytes())?;
            anyhow::Ok(session)
        };
        let _held = (0..30).map(greedy).collect::<Result<Vec<_>>>()?;
        wait_until("the client is refused", || scene.dropped("inspection_limit").is_ok_and(|count| count > 0))?;
        scene.open(0)?.exchange(format!("{head}\r\n\r\n").as_bytes())
    })
}
