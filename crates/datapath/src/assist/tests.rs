//! Real workers behind a model of a NIC.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;

use proptest::prelude::*;
use weir_engine::security::Files;
use weir_engine::{Destination, Outbox, Pipeline, SECOND, Settings, Switch};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, RST, SYN};
use weir_wire::{Frame, Headers, Meta, Packet, Tuple};

use super::*;

const RULES: &str = "
    ip,actions=ct(nat,table=1)
    ipv6,actions=ct(nat,table=1)
    table=1,ct_state=+trk+new-dnat,tcp,actions=ct(commit,balance(backend=10.0.1.1:81,backend=10.0.1.2:82)),2
    table=1,ct_state=+trk+new-dnat,tcp6,actions=ct(commit,balance(backend=[fd00::1]:81,backend=[fd00::2]:82)),2
    table=1,ct_state=+trk+est-rpl,tcp,actions=sec_dpi(patterns=p,policy=discard),2
    table=1,ct_state=+trk+est-rpl,tcp6,actions=sec_dpi(patterns=p,policy=discard),2
    table=1,ct_state=+trk+est+rpl,actions=1";

#[derive(Default)]
struct Table {
    size: u32,
    chooses_places: bool,
    is_jammed: bool,
    rules: BTreeMap<u32, Steer>,
}

/// With a size of 0 it lacks the feature.
#[derive(Clone)]
struct Model(Rc<RefCell<Table>>);

impl Nic for Model {
    fn survey(&mut self) -> io::Result<Survey> {
        let Table { size, chooses_places, ref rules, .. } = *self.0.borrow();
        let survey = Survey { size, chooses_places, taken: rules.keys().copied().collect() };
        if size == 0 { Err(io::ErrorKind::Unsupported.into()) } else { Ok(survey) }
    }

    fn insert(&mut self, place: Option<u32>, rule: &Steer) -> io::Result<u32> {
        let table = &mut *self.0.borrow_mut();
        assert_eq!(place.is_none(), table.chooses_places);
        let place = place.or_else(|| (0..table.size).find(|place| !table.rules.contains_key(place)));
        let place = place.filter(|&place| place < table.size).ok_or(io::ErrorKind::StorageFull)?;
        table.rules.insert(place, *rule);
        Ok(place)
    }

    fn holds(&mut self, place: u32, rule: &Steer) -> bool {
        self.0.borrow().rules.get(&place) == Some(rule)
    }

    fn remove(&mut self, place: u32) -> io::Result<()> {
        let table = &mut *self.0.borrow_mut();
        if table.is_jammed { Err(io::ErrorKind::ResourceBusy.into()) } else { Ok(_ = table.rules.remove(&place)) }
    }
}

impl Workers for Vec<Worker> {
    fn ask<T: Send + 'static>(&mut self, worker: usize, job: impl FnOnce(&mut Worker) -> T + Send + 'static) -> T {
        job(&mut self[worker])
    }
}

/// Two workers, with the NIC on port 1.
struct Bench {
    workers: Vec<Worker>,
    nic: Model,
    queues: u32,
    now: u64,
}

struct Client {
    address: SocketAddr,
    service: SocketAddr,
    backend: SocketAddr,
    seq: u32,
}

fn pipeline(rules: &str) -> Arc<Pipeline> {
    let mut files = Files::new(|_| Ok(b"attack\n".into()));
    let rules = weir_openflow::parse_flows("f", rules, weir_inspect::ACTIONS, &mut files, &Default::default()).unwrap();
    Arc::new(Pipeline::build(rules, None).unwrap())
}

fn tuple_of(bytes: &[u8]) -> Tuple {
    let mut storage = Vec::new();
    let frame = Frame::copy_into(&mut storage, bytes, Meta::default());
    Packet::new(&frame, &Headers::of(&frame)).tuple().unwrap()
}

impl Client {
    fn segment(&self, flags: u8) -> Draft {
        Draft::tcp(self.address, self.service).flags(flags).seq(self.seq).ack(5001)
    }
}

impl Bench {
    fn new(size: u32, queues: u32) -> Self {
        let (switch, rules) = (Switch::new(Settings { workers: 2, seed: 1, ..Settings::default() }), pipeline(RULES));
        let workers = (0..2).map(|index| Worker::new(&switch, index, rules.clone())).collect();
        Self { workers, nic: Model(Rc::new(Table { size, ..Table::default() }.into())), queues, now: SECOND }
    }

    fn assist(&mut self) -> io::Result<Steering<Model>> {
        let queues = [0, 1].map(|worker| (worker..self.queues).step_by(2).collect());
        Steering::open(self.nic.clone(), 1, &queues, &mut self.workers)
    }

    fn rules(&self) -> Vec<Steer> {
        self.nic.0.borrow().rules.values().copied().collect()
    }

    /// Through the NIC, whose RSS spreads over all queues.
    fn receive(&mut self, draft: &Draft) -> Option<Vec<u8>> {
        let tuple = tuple_of(&draft.finish());
        let steered = self.rules().into_iter().find(|rule| rule.tuple == tuple).map(|rule| rule.queue);
        self.deliver(1, steered.unwrap_or(u32::from(tuple.src_port) % self.queues), draft)
    }

    fn deliver(&mut self, in_port: u32, queue: u32, draft: &Draft) -> Option<Vec<u8>> {
        self.now += 1000;
        let (mut worker, mut storage, mut outbox) = (queue as usize % 2, Vec::new(), Outbox::default());
        self.workers[worker].expect_from(in_port, queue);
        loop {
            let meta = Meta { time: self.now, in_port, ..Meta::default() };
            let mut frames = [Frame::copy_into(&mut storage, &draft.finish(), meta)];
            self.workers[worker].process(&mut frames, &mut outbox);
            let parcel = outbox.parcels(&frames).next()?;
            match parcel.to {
                Destination::Worker(owner) => worker = owner as usize,
                Destination::Port(_) => return Some(parcel.bytes.to_vec()),
            }
        }
    }

    /// Connections of both IP versions, busy enough to deserve rules.
    fn connect(&mut self, count: u16) -> Vec<Client> {
        let connect = |number: u16| {
            let [address, service] = [["10.0.0.9:0", "10.0.0.100:80"], ["[fd00::9]:0", "[fd00::100]:80"]]
                [usize::from(number % 2)]
            .map(|text| text.parse::<SocketAddr>().unwrap());
            let address = SocketAddr::new(address.ip(), 2000 + number);
            let sent = tuple_of(&self.receive(&Draft::tcp(address, service).seq(1000)).unwrap());
            let client = Client { address, service, backend: (sent.dst_ip(), sent.dst_port).into(), seq: 1001 };
            self.deliver(2, 0, &Draft::tcp(client.backend, address).flags(SYN | ACK).seq(5000).ack(1001)).unwrap();
            client
        };
        let clients: Vec<_> = (0..count).map(connect).collect();
        (0..20).for_each(|_| self.all_reach_their_backends(&clients));
        clients
    }

    fn all_reach_their_backends(&mut self, clients: &[Client]) {
        for client in clients {
            let sent = tuple_of(&self.receive(&client.segment(ACK)).unwrap());
            assert_eq!(SocketAddr::from((sent.dst_ip(), sent.dst_port)), client.backend);
        }
    }

    /// Enough rounds, with traffic, for all that can be steered to be.
    fn settle(&mut self, steering: &mut Steering<Model>, clients: &[Client]) {
        for _ in 0..8 {
            self.all_reach_their_backends(clients);
            steering.round(&mut self.workers);
        }
    }

    fn handed_over(&self) -> u64 {
        self.workers.iter().map(|worker| worker.stats().handed_over).sum()
    }
}

/// A connection whose seat another has goes without a rule. Seats depend on a random key, so tests allow for a few.
const UNSEATED: usize = 3;

#[test]
fn each_queue_stands_for_one_backend_and_leads_to_the_connection() {
    let mut bench = Bench::new(100, 10);
    let mut steering = bench.assist().unwrap();
    let mut clients = bench.connect(24);
    bench.settle(&mut steering, &clients);
    let rules = bench.rules();
    let queue_of =
        |client: &Client| rules.iter().find(|rule| rule.tuple.src_port == client.address.port()).map(|rule| rule.queue);
    clients.retain(|client| queue_of(client).is_some());
    assert!(clients.len() == rules.len() && rules.len() >= 24 - UNSEATED);
    let pairs: BTreeSet<_> = clients.iter().map(|client| (queue_of(client), client.backend)).collect();
    assert_eq!(pairs.len(), rules.iter().map(|rule| rule.queue).collect::<BTreeSet<_>>().len());

    let (hits, handed_over) = (steering.report().hits, bench.handed_over());
    bench.all_reach_their_backends(&clients);
    steering.round(&mut bench.workers);
    assert_eq!((steering.report().hits - hits, bench.handed_over()), (clients.len() as u64, handed_over));
    assert_eq!((steering.report().rules, steering.report().fallback), (rules.len(), None));
}

#[test]
fn a_full_table_takes_others_when_connections_end() {
    for chooses_places in [false, true] {
        let mut bench = Bench::new(4, 10);
        bench.nic.0.borrow_mut().chooses_places = chooses_places;
        let mut steering = bench.assist().unwrap();
        let clients = bench.connect(16);
        bench.settle(&mut steering, &clients);
        let first: Vec<_> = bench.rules().iter().map(|rule| rule.tuple.src_port).collect();
        assert!(first.len() == 4 && steering.report().fallback.is_some());

        let (ending, staying): (Vec<_>, _) = clients.into_iter().partition(|one| first.contains(&one.address.port()));
        ending.iter().for_each(|client| _ = bench.receive(&client.segment(RST | ACK)).unwrap());
        bench.settle(&mut steering, &staying);
        assert_eq!(bench.rules().iter().filter(|rule| !first.contains(&rule.tuple.src_port)).count(), 4);
    }
}

#[test]
fn what_a_nic_lacks_is_named_and_traffic_goes_on() {
    for (size, queues, said) in [(0, 10, "unsupported"), (100, 2, "more receive queues"), (100, 4, "too few receive")] {
        let mut bench = Bench::new(size, queues);
        let (steering, clients) = (bench.assist(), bench.connect(16));
        let why = steering.map_or_else(
            |error| error.to_string(),
            |mut steering| {
                bench.settle(&mut steering, &clients);
                steering.report().fallback.unwrap()
            },
        );
        assert!(why.contains(said) && bench.rules().len() < 16, "{why}");
    }
}

#[test]
fn idle_connections_lose_their_rules_even_if_the_nic_refuses_at_first() {
    let mut bench = Bench::new(100, 10);
    let mut steering = bench.assist().unwrap();
    let clients = bench.connect(4);
    bench.settle(&mut steering, &clients);
    bench.now += 11 * SECOND;
    bench.workers.iter_mut().for_each(|worker| worker.advance(bench.now, &mut Outbox::default()));
    for is_jammed in [true, false] {
        bench.nic.0.borrow_mut().is_jammed = is_jammed;
        steering.round(&mut bench.workers);
        assert_eq!((bench.rules().is_empty(), steering.report().rules), (!is_jammed, bench.rules().len()));
    }
    bench.settle(&mut steering, &clients);
    assert!(!bench.rules().is_empty());
}

#[test]
fn closing_leaves_just_the_rules_of_others() {
    let mut bench = Bench::new(100, 10);
    let mut steering = bench.assist().unwrap();
    let foreign = Steer { tuple: Tuple::default(), queue: 0 };
    bench.nic.0.borrow_mut().rules.insert(99, foreign);
    let clients = bench.connect(8);
    bench.settle(&mut steering, &clients);
    assert!(bench.rules().len() > 8 - UNSEATED);
    assert!(bench.nic.0.borrow_mut().rules.insert(98, foreign).is_some());
    steering.close(&mut bench.workers);
    assert_eq!(bench.rules(), [foreign; 2]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, failure_persistence: None, ..ProptestConfig::default() })]

    /// No round runs meanwhile, so rules and seats go stale as connections end and their slots are used again.
    #[test]
    fn no_queue_changes_the_fate_of_a_packet(steps in prop::collection::vec((0..6usize, 0..20, 0..20u32), 150)) {
        let (mut assisted, mut plain) = (Bench::new(100, 10), Bench::new(0, 10));
        let mut steering = assisted.assist().unwrap();
        let (mut clients, _) = (assisted.connect(6), plain.connect(6));
        assisted.settle(&mut steering, &clients);
        for (number, (client, kind, queue)) in steps.into_iter().enumerate() {
            if number == 100 {
                let rules = pipeline(&format!("{RULES}\ntable=1,priority=60000,tcp,tp_dst=81,actions=drop"));
                assisted.workers.iter_mut().chain(&mut plain.workers).for_each(|one| _ = one.install(rules.clone()));
            }
            let client = &mut clients[client];
            let draft = match kind {
                0 => client.segment(RST | ACK),
                1 => client.segment(SYN).seq(1 << 30).ack(0),
                2 => client.segment(ACK).payload(b"attack"),
                3 | 4 => client.segment(ACK).seq(1 << 31).payload(b"beyond"),
                5 => Draft::tcp((client.address.ip(), 3000 + number as u16).into(), client.service),
                _ => client.segment(ACK).payload(b"benign"),
            };
            client.seq += if kind == 2 || kind > 5 { 6 } else { 0 };
            let sent = if queue < 10 { assisted.deliver(1, queue, &draft) } else { assisted.receive(&draft) };
            prop_assert!(sent.is_none() || !(2..=4).contains(&kind));
            prop_assert_eq!(sent, plain.receive(&draft));
        }
    }
}
