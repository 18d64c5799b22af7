//! `sec_dpi`: looks for patterns in TCP streams and in datagrams.
//!
//! Feeding a packet does all the work, once for the cluster: a [`session`] hands its data to a [`stream`], which shows
//! it to a [`search`] for each of the cluster's pattern files. What came of that is left in a [`Report`], and each
//! member judges by the part about its own file.
//!
//! [`Patterns::scanner`] is the matcher by itself.

mod cluster;
mod hyperscan;
mod patterns;
mod search;
mod session;
mod stream;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use weir_engine::Side::{First, Second};
use weir_engine::security::{
    By, Detector, Effects, Files, Member, ParameterError, Parameters, Policy, Revisit, Seat, Subject,
};
use weir_engine::{Connection, NEVER, Reason};
use weir_wire::numbers::tcp::{RST, SYN, URG};
use weir_wire::numbers::{ether, ip};
use weir_wire::{Layer, Segment};

pub use hyperscan::{Scan, ScanError, Scanner};
pub use patterns::{PatternError, Patterns, doubtful_patterns};

use cluster::{Cluster, Doubts, Judge, Settings};
use search::{Finding, Matcher};
use session::{Data, Session, Tools};
use stream::Budget;
use watch::{Shared, Watch};

/// What came of feeding a packet.
#[derive(Default)]
struct Report {
    /// For each pattern file.
    findings: Vec<Finding>,
    /// The findings are those of the packet's session, not of the packet alone.
    of_session: bool,
    verdict: Policy,
    doubts: Doubts,
    blind: Option<Reason>,
}

pub(crate) struct Dpi {
    tools: Tools,
    watch: Watch,
    report: Report,
}

impl Detector for Dpi {
    const NAME: &'static str = "sec_dpi";
    const PARAMETERS: &'static [&'static str] = &["patterns", "rules", "midstream", "checksums"];
    const SPANS_CONNECTIONS: bool = false;

    type Settings = Settings;
    type Cluster = Cluster;

    fn settings(parameters: &Parameters, files: &mut Files) -> Result<Settings, ParameterError> {
        Settings::new(parameters, files)
    }

    fn effects(settings: &Settings, _by: By) -> Effects {
        let tolerates_bad_checksums = settings.tolerance.bad_checksums;
        Effects { reads: Some(Layer::Payload), tracks: true, tolerates_bad_checksums, counters_suffice: false }
    }

    fn cluster(members: &[Member<Settings>], _previous: Option<&Cluster>) -> Result<Cluster, String> {
        Ok(Cluster::new(members))
    }

    fn start(cluster: Arc<Cluster>, _seat: Seat, previous: Option<Self>) -> Self {
        let (budget, watch) = match previous {
            Some(previous) => (previous.tools.budget, previous.watch),
            None => (Budget::of_this_worker(), Watch::default()),
        };
        let matchers = cluster.files.iter().cloned().map(Matcher::new).collect();
        let report = Report { findings: vec![Finding::default(); cluster.files.len()], ..Report::default() };
        Self { tools: Tools { cluster, matchers, budget }, watch, report }
    }

    #[inline]
    fn feed(&mut self, subject: &mut Subject) {
        self.report.begin(subject);
        match subject.packet.tcp() {
            Some(segment) => self.feed_segment(subject, &segment),
            None => self.feed_alone(subject),
        }
    }

    #[inline]
    fn judge(&mut self, member: usize, subject: &mut Subject) {
        if subject.is_trace {
            self.report.begin(subject);
            self.feed_alone(subject);
        }
        let (report, Judge { file, policy, tolerance }) = (&self.report, self.tools.cluster.members[member]);
        let (finding, objection) = (report.findings[file], tolerance.objection(report.doubts));
        if let Some(reason) = objection.or(report.blind).or(finding.failed.then_some(Reason::MatcherFailed)) {
            subject.blind(reason);
        }
        if report.verdict == policy && policy != Policy::Alert {
            subject.enforce();
        }
        if let (Some(pattern), None) = (finding.pattern, objection) {
            self.convict(subject, file, pattern, policy);
        }
    }

    fn tick(&mut self, now: u64, connections: &dyn Revisit) -> u64 {
        self.watch.visit(&mut self.tools, now, connections)
    }
}

impl Report {
    #[inline]
    fn begin(&mut self, subject: &Subject) {
        let Subject { packet, tracking, .. } = subject;
        let has_data = !packet.payload().is_empty();
        self.findings.fill(Finding::default());
        (self.of_session, self.verdict) = (false, Policy::Alert);
        self.doubts =
            Doubts { bad_checksum: has_data && tracking.invalid == Some(Reason::BadChecksum), no_handshake: None };
        self.blind = match packet.key.eth_type() {
            ether::MPLS | ether::MPLS_MULTICAST => Some(Reason::Untrackable),
            _ if packet.is_cut_short() && packet.layout.end > packet.layout.payload.into() => Some(Reason::Truncated),
            _ => None,
        };
    }
}

impl Dpi {
    /// Scans a payload by itself.
    #[inline]
    fn feed_alone(&mut self, subject: &Subject) {
        let (packet, payload) = (&subject.packet, subject.packet.payload());
        if payload.is_empty() || self.tools.cluster.tolerance.objection(self.report.doubts).is_some() {
            return;
        }
        // An offloaded UDP frame is several datagrams.
        let several = packet.meta.segment_size > 0 && packet.key.protocol() == ip::UDP;
        for datagram in payload.chunks(if several { packet.meta.segment_size.into() } else { payload.len() }) {
            for (matcher, finding) in self.tools.matchers.iter_mut().zip(&mut self.report.findings) {
                finding.note(matcher.first(datagram, 0..datagram.len(), None));
            }
        }
    }

    #[inline]
    fn feed_segment(&mut self, subject: &mut Subject, segment: &Segment) {
        let (tracking, bytes, report) = (subject.tracking, subject.packet.payload(), &mut self.report);
        if segment.has(URG) {
            report.blind = Some(Reason::UrgentData);
        }
        if subject.data::<Shared>().is_none() {
            let Some(connection) = subject.connection() else {
                report.blind = tracking.refused.or(tracking.invalid).filter(|_| !bytes.is_empty()).or(report.blind);
                return self.feed_alone(subject);
            };
            subject.set_data(Shared::new(Session::new(connection, tracking.side, segment)));
            subject.follow_acknowledgements();
        }
        let Some((connection, shared)) = subject.connection_and_data::<Shared>() else { return };
        let (mut session, tools) = (shared.lock(), &mut self.tools);
        session.update(tools, connection);
        let is_settled = session.verdict != Policy::Alert && tools.cluster.only_policy == Some(session.verdict);
        // The data on a reset is a remark, and no part of the stream.
        let is_remark = segment.has(RST) && !bytes.is_empty();
        if is_settled {
            session.close();
        } else if let Some(tuple) = subject.tuple.as_ref().filter(|_| !bytes.is_empty() && !is_remark) {
            report.doubts.no_handshake = missing_handshake(connection, segment, tracking.invalid);
            let outcome = match tracking.invalid {
                _ if tools.cluster.tolerance.objection(report.doubts).is_some() => Ok(()),
                // Whoever cannot see a connection must not be able to put bytes into its stream. Where nothing is
                // dropped, though, it may be the tracker that has missed packets.
                Some(reason @ (Reason::TcpFlags | Reason::TcpState | Reason::TcpWindow)) if tools.cluster.guards => {
                    Err(reason)
                }
                _ => session.accept(tools, connection, tracking.side, &Data { source: tuple.src, segment, bytes }),
            };
            report.blind = report.blind.or(outcome.err());
            session.last_data = subject.now;
        }
        if session.end_segment(tracking.side, segment) {
            report.blind = report.blind.or(Some(Reason::StreamGap));
        }
        report.verdict = session.verdict;
        report.of_session = !is_remark;
        if report.of_session {
            report.findings.iter_mut().zip(&session.searches).for_each(|(copy, search)| *copy = search.finding);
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
        if is_remark {
            self.feed_alone(subject);
        }
    }

    /// Applies a member's policy for a match in its file, and makes that the verdict on a TCP connection.
    #[cold]
    fn convict(&self, subject: &mut Subject, file: usize, pattern: u32, policy: Policy) {
        subject.enforce();
        if self.report.findings[file].is_news {
            let (signature, line) = self.tools.matchers[file].patterns.describe(pattern);
            subject.fire(&signature, line.into());
        }
        if let Some(shared) = subject.data::<Shared>().filter(|_| self.report.of_session) {
            let mut session = shared.lock();
            session.searches[file].finding.is_news = false;
            if session.verdict == Policy::Alert {
                session.verdict = policy;
            }
        }
        if self.report.of_session && policy != Policy::Alert {
            subject.condemn();
        }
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
