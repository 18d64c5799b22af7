//! Takes a packet into its cluster's inquiries, and reports what came of that.

use weir_engine::Side::{First, Second};
use weir_engine::security::{Policy, Subject};
use weir_engine::{Connection, Holder, NEVER, Phase, Reason};
use weir_signatures::{Context, Outcome};
use weir_wire::numbers::tcp::{FIN, RST, SYN, URG};
use weir_wire::numbers::{ether, ip};
use weir_wire::{Segment, Tuple};

use super::Dpi;
use super::cluster::Cluster;
use super::inquiry::Searcher;
use super::search::Finding;
use super::session::{Data, Open, Session};
use super::settings::Doubts;
use super::watch::Shared;

/// How many hits wait for an action that does not see every packet of its cluster.
const MAX_UNJUDGED: usize = 256;

/// What came of feeding a packet.
#[derive(Default)]
pub struct Report {
    /// For each pattern file.
    pub findings: Vec<Finding>,
    /// The findings are those of the packet's session, not of the packet alone.
    pub of_session: bool,
    pub outcome: Outcome,
    pub verdict: Policy,
    pub doubts: Doubts,
    pub blind: Option<Reason>,
}

impl Report {
    pub fn new(cluster: &Cluster) -> Self {
        Self { findings: vec![Finding::default(); cluster.files.len()], ..Self::default() }
    }

    #[inline]
    pub fn has_outcome(&self) -> bool {
        !self.outcome.hits.is_empty() || !self.outcome.limits.is_empty()
    }

    #[inline]
    fn clear(&mut self) {
        self.findings.fill(Finding::default());
        self.outcome.hits.clear();
        self.outcome.limits.clear();
        (self.of_session, self.verdict, self.doubts, self.blind) = (false, Policy::Alert, Doubts::default(), None);
    }

    #[inline]
    fn examine(&mut self, Subject { packet, tracking, .. }: &Subject) {
        self.doubts.bad_checksum = !packet.payload().is_empty() && tracking.invalid == Some(Reason::BadChecksum);
        self.blind = match packet.key.eth_type() {
            ether::MPLS | ether::MPLS_MULTICAST => Some(Reason::Untrackable),
            _ if packet.is_cut_short() && packet.layout.end > packet.layout.payload.into() => Some(Reason::Truncated),
            _ => None,
        };
    }

    /// Shows a packet to the signatures, with its conversation.
    #[inline]
    fn match_signatures(
        &mut self,
        Searcher { tools, inquiry, .. }: &mut Searcher,
        connection: &Connection,
        context: &Context,
    ) {
        if let Some((matcher, flow)) = tools.signatures.as_mut().zip(inquiry.flow.as_deref_mut()) {
            let Outcome { hits, limits } = &mut inquiry.unjudged;
            hits.truncate(MAX_UNJUDGED);
            limits.truncate(MAX_UNJUDGED);
            matcher.packet(Some(flow), context, &mut inquiry.unjudged);
            inquiry.weigh(connection);
            self.outcome.hits.extend(&inquiry.unjudged.hits);
            self.outcome.limits.extend(&inquiry.unjudged.limits);
        }
    }
}

impl Dpi {
    #[inline]
    pub(super) fn take_in(&mut self, subject: &mut Subject) {
        let cluster = &self.tools.cluster;
        self.report.clear();
        if cluster.depth.is_some() && subject.is_finished() {
            return;
        }
        self.report.examine(subject);
        let (segment, tracking) = (subject.packet.tcp(), subject.tracking);
        if segment.is_some_and(|segment| segment.has(URG)) {
            self.report.blind = Some(Reason::UrgentData);
        }
        let wants_session = segment.is_some() || cluster.signatures.is_some() || cluster.depth.is_some();
        let has_session =
            wants_session && !subject.is_trace && !tracking.related && begin_session(subject, segment.as_ref());
        match (subject.tuple.filter(|_| has_session), &segment) {
            (Some(tuple), Some(segment)) => self.take_segment(subject, tuple, segment),
            (Some(tuple), None) => self.take_datagram(subject, tuple),
            (None, _) => {
                if segment.is_some_and(|segment| segment.data_len > 0) && !subject.is_trace {
                    self.report.blind = tracking.refused.or(tracking.invalid).or(self.report.blind);
                }
                self.search_alone(subject);
                if let Some((matcher, tuple)) = self.tools.signatures.as_mut().zip(subject.tuple) {
                    matcher.packet(None, &context(subject, tuple, &self.tools.cluster), &mut self.report.outcome);
                }
            }
        }
    }

    /// Looks for patterns in a payload by itself.
    #[inline]
    fn search_alone(&mut self, subject: &Subject) {
        let (packet, payload) = (&subject.packet, subject.packet.payload());
        if payload.is_empty() || self.tools.cluster.tolerance.objection(self.report.doubts).is_some() {
            return;
        }
        let search = |datagram: &[u8]| {
            for (matcher, finding) in self.tools.matchers.iter_mut().zip(&mut self.report.findings) {
                finding.note(matcher.first(datagram, 0..datagram.len(), None));
            }
        };
        // An offloaded UDP frame is several datagrams.
        if packet.key.protocol() == ip::UDP {
            packet.payloads().for_each(search)
        } else {
            [payload].into_iter().for_each(search)
        }
    }

    fn take_datagram(&mut self, subject: &mut Subject, tuple: Tuple) {
        self.search_alone(subject);
        let Some((connection, shared)) = subject.connection_and_data::<Shared>() else { return };
        let (mut session, context) = (shared.lock(), context(subject, tuple, &self.tools.cluster));
        let is_deep_enough = self.tools.cluster.depth.is_some_and(|depth| session.datagram_bytes >= depth);
        session.datagram_bytes += subject.packet.payload().len() as u64;
        session.open(&mut self.tools, connection, |open| {
            self.report.match_signatures(&mut open.reader.searcher, connection, &context);
            if is_deep_enough {
                open.close();
            }
        });
        drop(session);
        if is_deep_enough {
            subject.finish();
        }
    }

    #[inline]
    fn take_segment(&mut self, subject: &mut Subject, tuple: Tuple, segment: &Segment) {
        let Some((connection, shared)) = subject.connection_and_data::<Shared>() else { return };
        let (mut session, report, has_data) = (shared.lock(), &mut self.report, segment.data_len > 0);
        if is_credible(subject, &self.tools.cluster) {
            session.recognise(&self.tools, connection, subject.tracking.side, segment);
        }
        report.blind = report.blind.or(session.multipath.objection().filter(|_| has_data));
        let is_deep_enough = session.open(&mut self.tools, connection, |open| {
            let (cluster, verdict) = (&open.reader.searcher.tools.cluster, open.reader.searcher.inquiry.verdict);
            let is_settled = verdict != Policy::Alert && cluster.only_policy == Some(verdict);
            let is_deep_enough =
                verdict == Policy::Alert && cluster.depth.is_some_and(|depth| open.delivered() >= depth);
            report.verdict = verdict;
            if is_settled || is_deep_enough {
                open.close();
            } else {
                read_segment(open, report, subject, (connection, tuple), segment);
            }
            is_deep_enough
        });
        if has_data {
            session.last_data = subject.now;
        }
        let mut due = NEVER;
        if let Some(handle) = (!session.is_watched && session.is_holding()).then(|| subject.handle()).flatten() {
            session.is_watched = true;
            due = self.watch.add(handle, shared, subject.now);
        }
        drop(session);
        if due != NEVER {
            subject.wake_at(due);
        }
        if is_deep_enough {
            subject.finish();
        } else if is_remark(segment) {
            self.search_alone(subject);
        }
    }
}

/// False if the packet has no connection.
#[inline]
fn begin_session(subject: &mut Subject, segment: Option<&Segment>) -> bool {
    if subject.data::<Shared>().is_none() {
        let (Some(connection), Some(tuple), Some(account)) = (subject.connection(), subject.tuple, subject.account())
        else {
            return false;
        };
        subject.set_data(Shared::new(Session::new(connection, subject.tracking.side, tuple, segment, account)));
        if segment.is_some() {
            subject.follow_acknowledgements();
        }
    }
    true
}

#[inline]
fn read_segment(
    open: &mut Open,
    report: &mut Report,
    subject: &Subject,
    (connection, tuple): (&Connection, Tuple),
    segment: &Segment,
) {
    let (side, bytes, reader) = (subject.tracking.side, subject.packet.payload(), &mut open.reader);
    let (is_credible, tolerance) =
        (is_credible(subject, &reader.searcher.tools.cluster), reader.searcher.tools.cluster.tolerance);
    let source = Holder::new(subject.packet.meta.in_port, tuple.src);
    let mut outcome = match &mut reader.detour {
        Some(detour) if is_credible => {
            detour.note(&mut reader.searcher, connection, (side, source, subject.now), segment)
        }
        _ => Ok(()),
    };
    let mut is_in_stream = false;
    if !bytes.is_empty() && !is_remark(segment) {
        report.doubts.no_handshake = missing_handshake(connection, segment, subject.tracking.invalid);
        let may_go_on = outcome.is_ok() || !reader.searcher.tools.cluster.guards;
        match subject.tracking.invalid {
            _ if tolerance.objection(report.doubts).is_some() || !may_go_on => {}
            Some(reason) if !is_credible => outcome = Err(reason),
            _ => {
                let accepted = open.accept(connection, side, &Data { source, segment, bytes });
                (is_in_stream, outcome) = (accepted.is_ok(), outcome.and(accepted));
            }
        }
    }
    report.blind = report.blind.or(outcome.err()).or(open.end_segment(side, segment));
    if open.reader.searcher.inquiry.flow.is_some() {
        let is_reset = segment.has(RST) && connection.phase() == Phase::Reset && open.reader.detour.is_none();
        let ends_stream =
            is_reset || (segment.has(FIN) || open.reader.detour.is_some() || is_in_stream) && open.is_complete(side);
        let plain = context(subject, tuple, &open.reader.searcher.tools.cluster);
        let context = Context { direction: open.side_of(side).direction(), is_in_stream, ends_stream, ..plain };
        report.match_signatures(&mut open.reader.searcher, connection, &context);
    }
    report.of_session = !is_remark(segment);
    if report.of_session {
        let searches = &open.reader.searcher.inquiry.searches;
        report.findings.iter_mut().zip(searches).for_each(|(copy, search)| *copy = search.finding);
    }
}

/// The data on a reset is a remark, and no part of the stream.
#[inline]
fn is_remark(segment: &Segment) -> bool {
    segment.has(RST) && segment.data_len > 0
}

/// Whoever cannot see a connection must not be able to put bytes into its stream. Where nothing is dropped, though, it
/// may be the tracker that has missed packets.
#[inline]
fn is_credible(subject: &Subject, cluster: &Cluster) -> bool {
    match subject.tracking.invalid {
        Some(Reason::TcpFlags | Reason::TcpState | Reason::TcpWindow) => !cluster.guards,
        Some(Reason::BadChecksum) => cluster.tolerance.bad_checksums,
        _ => true,
    }
}

/// Both SYNs must have been seen: with one alone, a sender could make its old connection look like a new one.
#[inline]
fn missing_handshake(connection: &Connection, segment: &Segment, invalid: Option<Reason>) -> Option<Reason> {
    match invalid {
        _ if segment.has(SYN) || connection.initial_seq(First).and(connection.initial_seq(Second)).is_some() => None,
        Some(Reason::OneWay) => Some(Reason::OneWay),
        _ => Some(Reason::NoHandshake),
    }
}

/// For a packet whose data is in no stream.
fn context<'a>(subject: &Subject<'a>, tuple: Tuple, cluster: &Cluster) -> Context<'a> {
    let is_established = subject.connection().is_some_and(|connection| match subject.packet.tcp() {
        Some(segment) if segment.has(SYN) => false,
        Some(segment) => match missing_handshake(connection, &segment, None) {
            None => !matches!(connection.phase(), Phase::Stray | Phase::Opening) || segment.data_len > 0,
            Some(_) => cluster.tolerance.midstream,
        },
        None => connection.phase() == Phase::Established,
    });
    let (packet, now, direction) = (subject.packet, subject.now, subject.tracking.side.direction());
    let (is_in_stream, ends_stream, is_rehearsal) = (false, false, subject.is_trace);
    Context { packet, tuple, now, direction, is_established, is_in_stream, ends_stream, is_rehearsal }
}
