//! `sec_dpi`: looks for patterns and signatures in TCP streams, Multipath sessions and datagrams.
//!
//! [Feeding](feed) a packet does all the work, once for the cluster: a [`session`] hands its data to a [`stream`], which
//! shows it to an [`inquiry`]. What came of that is left in a [`Report`], and each member judges by the part about its
//! own file.
//!
//! [`Patterns::scanner`] is the matcher by itself.

mod cluster;
mod feed;
mod inquiry;
mod multipath;
mod patterns;
mod search;
mod session;
mod settings;
mod signatures;
mod stream;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use weir_engine::Reason;
use weir_engine::security::{
    By, Detector, Effects, Files, Member, ParameterError, Parameters, Policy, Registration, Revisit, Seat, Subject,
};
use weir_signatures::{Action, Limit, Outcome};
use weir_wire::Layer;
use weir_wire::numbers::ip;

pub use patterns::{PatternError, Patterns, doubtful_patterns};
pub use signatures::Signatures;
pub use weir_signatures::hyperscan::{Scan, ScanError, Scanner};

use cluster::{Cluster, Judge};
use feed::Report;
use inquiry::{Inquiry, Tools};
use settings::Settings;
use stream::Budget;
use watch::{Shared, Watch};

pub const ACTION: Registration = Registration::of::<Dpi>();

struct Dpi {
    tools: Tools,
    watch: Watch,
    report: Report,
}

impl Detector for Dpi {
    const NAME: &'static str = "sec_dpi";
    const PARAMETERS: &'static [&'static str] = settings::PARAMETERS;
    const SPANS_CONNECTIONS: bool = false;

    type Settings = Settings;
    type Cluster = Cluster;

    fn settings(parameters: &Parameters, files: &mut Files) -> Result<Settings, ParameterError> {
        Settings::new(parameters, files)
    }

    fn effects(settings: &Settings, _by: By) -> Effects {
        let tolerates_bad_checksums = settings.manner.tolerance.bad_checksums;
        Effects { reads: Some(Layer::Payload), tracks: true, tolerates_bad_checksums, counters_suffice: false }
    }

    fn default_policy(settings: &Settings) -> Policy {
        if settings.sought.can_block() { Policy::Discard } else { Policy::Alert }
    }

    fn cluster(members: &[Member<Settings>], previous: Option<&Cluster>) -> Result<Cluster, String> {
        Cluster::new(members, previous)
    }

    fn start(cluster: Arc<Cluster>, _seat: Seat, previous: Option<Self>) -> Self {
        let (budget, watch) = match previous {
            Some(previous) => (previous.tools.budget, previous.watch),
            None => (Budget::of_this_worker(), Watch::default()),
        };
        Self { report: Report::new(&cluster), tools: Tools::new(cluster, budget), watch }
    }

    #[inline]
    fn feed(&mut self, subject: &mut Subject) {
        self.take_in(subject);
    }

    #[inline]
    fn judge(&mut self, member: usize, subject: &mut Subject) {
        if subject.is_trace {
            self.take_in(subject);
        }
        let (report, judge) = (&self.report, self.tools.cluster.members[member]);
        let objection = judge.manner.tolerance.objection(report.doubts);
        let finding = judge.file.map(|file| report.findings[file]);
        let has_failed = finding.map_or(self.tools.signatures.is_none(), |finding| finding.failed);
        if report.verdict == judge.policy && judge.policy != Policy::Alert {
            subject.enforce();
            subject.condemn();
        }
        match objection.or(report.blind).or(has_failed.then_some(Reason::MatcherFailed)) {
            Some(Reason::StreamLimit) => meet_limit(subject, &judge, Limit::Buffer, Reason::StreamLimit),
            Some(reason) => subject.blind(reason),
            None => {}
        }
        match judge.file.zip(finding.and_then(|finding| finding.pattern)) {
            Some((file, pattern)) if objection.is_none() => self.convict_by_pattern(subject, &judge, file, pattern),
            None if judge.file.is_none() && report.has_outcome() => self.convict_by_signatures(subject, &judge),
            _ => {}
        }
    }

    fn tick(&mut self, now: u64, connections: &dyn Revisit) -> u64 {
        self.watch.visit(&mut self.tools, now, connections)
    }
}

impl Dpi {
    #[cold]
    fn convict_by_pattern(&mut self, subject: &mut Subject, judge: &Judge, file: usize, pattern: u32) {
        subject.enforce();
        if self.report.findings[file].is_news {
            let (signature, line) = self.tools.matchers[file].patterns.describe(pattern);
            raise(subject, judge, &signature, line.into());
        }
        if self.report.of_session {
            self.conclude(subject, judge.policy, |inquiry| inquiry.searches[file].finding.is_news = false);
        }
    }

    #[cold]
    fn convict_by_signatures(&mut self, subject: &mut Subject, judge: &Judge) {
        let (Outcome { hits, limits }, mut lasts) = (&self.report.outcome, false);
        let Some(signatures) = &self.tools.cluster.signatures else { return };
        for hit in hits {
            if let Some(signature) = signatures.describe(hit.rule).filter(|_| hit.alerts) {
                raise(subject, judge, signature, 1.0);
            }
            match hit.action {
                Action::Reject if judge.manner.obeys_signatures => subject.reject(),
                Action::Alert | Action::Pass if judge.manner.obeys_signatures || !hit.alerts => continue,
                _ => subject.enforce(),
            }
            lasts |= hit.is_lasting;
        }
        for &limit in limits {
            meet_limit(subject, judge, limit, Reason::InspectionLimit);
            // The stream has taken the bytes, and would let them pass if they were sent again.
            lasts |= !judge.manner.passes_at_limit;
        }
        let verdict = if lasts && subject.packet.key.protocol() == ip::TCP { judge.policy } else { Policy::Alert };
        self.conclude(subject, verdict, |inquiry| inquiry.unjudged = Outcome::default());
    }

    /// Makes a policy the verdict on the packet's conversation, unless it has one.
    fn conclude(&mut self, subject: &mut Subject, verdict: Policy, note: impl FnOnce(&mut Inquiry)) {
        let Some((connection, shared)) = subject.connection_and_data::<Shared>() else { return };
        shared.lock().open(&mut self.tools, connection, |open| {
            let inquiry = &mut *open.reader.searcher.inquiry;
            note(inquiry);
            if inquiry.verdict == Policy::Alert {
                inquiry.verdict = verdict;
            }
        });
        if verdict != Policy::Alert {
            subject.condemn();
        }
    }
}

fn raise(subject: &mut Subject, judge: &Judge, signature: &Arc<weir_engine::Signature>, value: f64) {
    subject.alert(signature, value);
    if judge.manner.saves_packets {
        subject.keep_packet();
    }
}

#[cold]
fn meet_limit(subject: &mut Subject, judge: &Judge, limit: Limit, reason: Reason) {
    raise(subject, judge, signatures::describe_limit(limit), 1.0);
    if judge.manner.passes_at_limit { subject.overlook(reason) } else { subject.blind(reason) }
}
