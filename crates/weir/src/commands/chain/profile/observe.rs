//! Plays conversations through the function, and pairs what comes out with what went in.
//!
//! Nothing is known of what the function leaves alone, so a packet that comes out belongs to the recent one from which
//! it differs in the fewest fields. Conversations go on side by side, a packet of each at a time, so that their drops
//! share one timeout. Replies answer the request as it came out, as a server's would.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use weir_chain::packet::route::{self, Envelope, HOP};
use weir_chain::{Fields, Scope};
use weir_wire::numbers::ip;
use weir_wire::{Editor, Frame, Headers, Meta, Tuple};

use super::rig::{Arrival, Rig, Specimen};
use super::traffic::{Script, Step};

const SIDE_BY_SIDE: usize = 64;
/// The probes among which an arrival's original is sought.
const RECENT: usize = 3 * SIDE_BY_SIDE;
/// A conversation that has lost so many is given up.
const MOST_LOST: usize = 3;
/// An arrival that differs from a probe in no more fields is that probe, even if it looks like an answer to another.
const NEAR: usize = 2;
const MOST_STRAYS: usize = 4;
const MOST_SAMPLES: usize = 64;
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The wait at the end for packets that nothing is owed for.
const LINGER: Duration = Duration::from_millis(20);

pub struct Probe {
    pub side: usize,
    pub frame: Specimen,
    /// As its client has it.
    pub connection: Tuple,
    pub result: Option<Specimen>,
    pub is_late: bool,
    /// For a reply that nobody has asked for, the real reply of which it is a copy but for the client's port.
    pub stray_of: Option<usize>,
}

#[derive(Default)]
pub struct Log {
    pub probes: Vec<Probe>,
    /// Packets that came out beyond one for each that went in, or that resemble none.
    pub added: u64,
    /// Resets and ICMP errors that it sent back to the sender.
    pub answers: u64,
    pub left_out: u64,
    /// The first probe that a router has sent back by the link that it came in by.
    misrouted: Option<usize>,
}

struct Conversation {
    steps: VecDeque<Step>,
    connection: Tuple,
    /// As the server has it. None until a packet has got there.
    translated: Option<Tuple>,
    lost: usize,
}

pub fn play(rig: &mut Rig, script: Script) -> Result<Log> {
    let mut log = Log { left_out: script.left_out, ..Log::default() };
    let (longest, end) = (rig.ports.mtu() + 14, Instant::now() + TIME_LIMIT);
    let (mut waiting, mut going) = (script.conversations.into_iter(), Vec::new());
    loop {
        while going.len() < SIDE_BY_SIDE
            && let Some(steps) = waiting.next()
        {
            let (fitting, others): (Vec<_>, _) = steps.into_iter().partition(|step| step.frame.bytes.len() <= longest);
            log.left_out += others.len() as u64;
            going.extend(Conversation::new(fitting));
        }
        if going.is_empty() || Instant::now() > end {
            break;
        }
        let first = log.probes.len();
        log.round(rig, going.iter_mut().filter_map(Conversation::next_probe).collect())?;
        if let Some(&Probe { side, connection, .. }) = log.misrouted.map(|at| &log.probes[at]) {
            let (address, link) = [(connection.dst_ip(), "second"), (connection.src_ip(), "first")][side];
            bail!(
                "the function sends packets for {address} back the way they came: \
                 give it a route there by its {link} link, or choose other addresses with --between"
            );
        }
        let mut probes = log.probes[first..].iter();
        going.retain_mut(|conversation| probes.next().is_some_and(|probe| conversation.goes_on_after(probe)));
    }
    log.left_out +=
        going.iter().map(|going| going.steps.len()).chain(waiting.map(|steps| steps.len())).sum::<usize>() as u64;
    let strays = log.strays();
    log.round(rig, strays)?;
    log.listen(rig, Instant::now() + LINGER, log.probes.len(), |_| false)?;
    Ok(log)
}

impl Conversation {
    fn new(steps: Vec<Step>) -> Option<Self> {
        let first = steps.first()?;
        let tuple = first.frame.anatomy.connection()?;
        let connection = if first.side == 0 { tuple } else { tuple.reversed() };
        Some(Self { steps: steps.into(), connection, translated: None, lost: 0 })
    }

    fn next_probe(&mut self) -> Option<Probe> {
        let Step { side, mut frame } = self.steps.pop_front()?;
        if let Some(translated) = self.translated.filter(|&translated| side == 1 && translated != self.connection) {
            frame = reply_to(&translated, &frame);
        }
        Some(Probe { side, frame, connection: self.connection, result: None, is_late: false, stray_of: None })
    }

    fn goes_on_after(&mut self, probe: &Probe) -> bool {
        match &probe.result {
            Some(result) if probe.side == 0 => self.translated = result.anatomy.connection(),
            Some(_) => {}
            None => self.lost += 1,
        }
        self.translated.is_some() && self.lost < MOST_LOST && !self.steps.is_empty()
    }
}

/// The same reply, to a request of this connection.
fn reply_to(request: &Tuple, reply: &Specimen) -> Specimen {
    let mut bytes = reply.bytes.clone();
    let mut frame = Frame::new(&mut bytes, 0, Meta::default());
    let mut headers = Headers::of(&frame);
    let mut editor = Editor { frame: &mut frame, headers: &mut headers };
    if reply.anatomy.is_icmp_error() {
        editor.translate_quote(request, Some(request.src_port));
        editor.translate(&Tuple { protocol: ip::icmp(request.v6), ..request.reversed() }, None);
    } else {
        editor.translate(&request.reversed(), Some(request.src_port));
    }
    Specimen::new(bytes)
}

impl Probe {
    /// None if it did not come out.
    pub fn changes(&self) -> Option<Fields> {
        self.result.as_ref().map(|result| self.frame.view().differences(result.view()))
    }
}

impl Log {
    /// Packets that the function will pass again and again: UDP, or else the first of connections. Those that it
    /// takes notice of come before all others.
    pub fn samples(&self, side: usize, scope: &Scope) -> Vec<&Specimen> {
        // Nothing can be paired with what a tunnel makes, so there any packet is as good as another.
        let passed = self.probes.iter().filter(|probe| probe.result.is_some() || self.added > 0 && !self.has_pairs());
        let usable =
            |probe: &&Probe| probe.side == side && probe.stray_of.is_none() && !probe.frame.anatomy.is_icmp_error();
        let candidates: Vec<_> = passed.filter(usable).collect();
        // A bridge's firewall lets tagged packets by unseen.
        let rank = |Probe { connection, frame, .. }: &Probe| {
            (scope.may_contain(connection), !frame.anatomy.is_tagged(), connection.protocol == ip::UDP)
        };
        let best = candidates.iter().map(|probe| rank(probe)).max();
        let mut chosen: Vec<&Probe> = Vec::new();
        for probe in candidates.into_iter().filter(|probe| Some(rank(probe)) == best) {
            if chosen.len() < MOST_SAMPLES && chosen.iter().all(|earlier| earlier.connection != probe.connection) {
                chosen.push(probe);
            }
        }
        chosen.into_iter().map(|probe| &probe.frame).collect()
    }

    fn has_pairs(&self) -> bool {
        self.probes.iter().any(|probe| probe.result.is_some())
    }

    /// Copies of replies that have passed, for a port next to their client's.
    fn strays(&self) -> Vec<Probe> {
        let stray = |(at, real): (usize, &Probe)| {
            let is_usable = real.side == 1 && real.result.is_some() && !real.frame.anatomy.is_icmp_error();
            let mut request = real.frame.anatomy.connection().filter(|_| is_usable)?.reversed();
            request.src_port ^= 1;
            let frame = reply_to(&request, &real.frame);
            let is_new =
                || self.probes.iter().all(|probe| probe.frame.anatomy.connection() != Some(request.reversed()));
            is_new().then_some(Probe { frame, result: None, is_late: false, stray_of: Some(at), ..*real })
        };
        let of_protocol = |protocol| {
            let probes = self.probes.iter().enumerate().filter(move |(_, probe)| probe.connection.protocol == protocol);
            probes.filter_map(stray).take(MOST_STRAYS)
        };
        of_protocol(ip::UDP).chain(of_protocol(ip::TCP)).collect()
    }

    fn round(&mut self, rig: &mut Rig, probes: Vec<Probe>) -> Result<()> {
        let first = self.probes.len();
        for probe in probes {
            rig.send(probe.side, &rig.dressed(probe.side, &probe.frame))?;
            self.probes.push(probe);
        }
        let is_over = |log: &Self| log.probes[first..].iter().all(|probe| probe.result.is_some());
        self.listen(rig, Instant::now() + rig.timeout, first, is_over)
    }

    /// The probes before `first` are overdue.
    fn listen(
        &mut self,
        rig: &mut Rig,
        deadline: Instant,
        first: usize,
        is_over: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        while !is_over(self) && Instant::now() < deadline {
            for arrival in rig.receive(deadline)? {
                self.pair(arrival, rig.routes(), first);
            }
        }
        // What came while this process was not running is not late.
        rig.receive(deadline.min(Instant::now()))?
            .into_iter()
            .for_each(|arrival| self.pair(arrival, rig.routes(), first));
        Ok(())
    }

    fn pair(&mut self, Arrival { side, frame, .. }: Arrival, routes: bool, first: usize) {
        let start = self.probes.len().saturating_sub(RECENT);
        let distance = |probe: &Probe, frame: &Specimen| {
            (probe.frame.view().differences(frame.view()) - if routes { HOP } else { Fields::NONE }).iter().count()
        };
        let recent = || self.probes.iter().enumerate().skip(start);
        let alike =
            || recent().filter(|(_, probe)| probe.side != side && probe.frame.anatomy.merges_with(&frame.anatomy));
        let is_unchanged = |probe: &Probe| probe.result.is_none() && probe.frame.bytes == frame.bytes;
        let nearest = alike().find(|(_, probe)| is_unchanged(probe)).or_else(|| {
            alike().min_by_key(|&(at, probe)| (distance(probe, &frame), probe.result.is_some(), usize::MAX - at))
        });

        let answered = frame.anatomy.connection().map(|connection| connection.reversed());
        let is_answered = |probe: &Probe| {
            probe.side == side && probe.result.is_none() && probe.frame.anatomy.connection() == answered
        };
        let is_forwarded = nearest.is_some_and(|(_, probe)| probe.result.is_none() && distance(probe, &frame) <= NEAR);
        match recent().find(|(_, probe)| !is_forwarded && is_answered(probe)) {
            // A switch gives the function no strays, so what it says to one does not count.
            Some((_, probe)) if probe.stray_of.is_some() => return,
            Some(_) if frame.view().is_refusal() => return self.answers += 1,
            _ => {}
        }
        let is_turned_back =
            |probe: &Probe| probe.side == side && probe.result.is_none() && distance(probe, &frame) <= NEAR;
        if let Some((at, probe)) = recent().find(|(_, probe)| routes && !is_forwarded && is_turned_back(probe)) {
            // A NAT that does not own its address has nowhere else to send a stray.
            self.misrouted = self.misrouted.or(probe.stray_of.is_none().then_some(at));
            return;
        }
        let Some((at, _)) = nearest else { return self.added += 1 };
        let probe = &mut self.probes[at];
        self.added += u64::from(probe.result.is_some());
        if probe.result.as_ref().is_none_or(|earlier| distance(probe, &frame) < distance(probe, earlier)) {
            let mut bytes = Vec::new();
            let is_undressed = routes && route::undress(frame.view(), &Envelope::of(probe.frame.view()), &mut bytes);
            (probe.result, probe.is_late) = (Some(if is_undressed { Specimen::new(bytes) } else { frame }), at < first);
        }
    }
}
