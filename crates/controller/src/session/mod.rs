//! One OpenFlow connection: who the switch is, which role this controller has there, and whether it is still alive.
//!
//! A session changes nothing outside itself. What the rest must know comes out of it as [`News`].

mod channel;
mod mastery;

use weir_engine::SECOND;
use weir_openflow::error::{BadRequest, Code, HelloFailed, Refusal, RoleRequestFailed};
use weir_openflow::message::numbers::{kind, role};
use weir_openflow::message::{
    Alert, Body, Description, ErrorMessage, Extension, FlowRemoved, FlowStats, Header, Hello, Message, PacketIn, Part,
    Reply, Request, Role, VERSION,
};

pub use self::channel::{Channel, xid};
pub use self::mastery::Mastery;
use crate::note::Note;
use crate::reconcile::Shelf;
use crate::{Caller, Dpid, Tally};

/// For the hellos and what follows them, and again for a role.
const GREETING_TIME: u64 = 10 * SECOND;
/// The silence after which a switch gets an echo request, and the time that it then has, unless it is busy.
const PROBE_AFTER: u64 = SECOND;
const PATIENCE: u64 = 3 * SECOND;
/// Beyond this, its echo requests are not answered.
const MAX_UNREAD_BYTES: usize = 128 << 10;

pub struct Session {
    pub caller: Caller,
    pub dpid: Option<Dpid>,
    description: Option<Description>,
    pub channel: Channel,
    pub tally: Tally,
    pub ending: Option<String>,
    stage: Stage,
    /// When the stage began.
    since: u64,
    /// Only the answer to the last of them counts.
    open_role_requests: u32,
    heard: u64,
    probed: Option<u64>,
}

enum Stage {
    Hello,
    Introduction,
    Standby,
    Claiming,
    Master(Box<Mastery>),
    /// The switch has another master, and is asked for that one's generation.
    Refuted,
}

pub enum News {
    /// Its datapath id and description are known.
    Introduced,
    Generation(u64),
    Deposed(u64),
    /// Its ports and tables have been read. These are its fleeting flows.
    Ready(Vec<FlowStats>),
    PortChanged(u32),
    Packet(PacketIn),
    FlowRemoved(FlowRemoved),
    Reply(Reply),
    Refused(ErrorMessage),
    Alert(Box<Alert>),
    Note(Note),
    /// It has answered a barrier that was ordered.
    Confirmed,
    /// Why its tables are not its program.
    OutOfStep(String),
}

impl Session {
    pub fn new(caller: Caller, now: u64) -> Self {
        let (dpid, description, mut channel, tally, ending): (_, _, Channel, _, _) = Default::default();
        channel.send(xid::GREETING, Body::Hello(Hello::ours()));
        let (stage, since, heard) = (Stage::Hello, now, now);
        Self {
            caller,
            dpid,
            description,
            channel,
            tally,
            ending,
            stage,
            since,
            open_role_requests: 0,
            heard,
            probed: None,
        }
    }

    pub fn is_introduced(&self) -> bool {
        self.dpid.is_some() && self.description.is_some()
    }

    pub fn is_weir(&self) -> bool {
        self.description.as_ref().is_some_and(|description| description.maker.text() == "weir")
    }

    /// As the switch gives it.
    pub fn software(&self) -> Option<String> {
        self.description.as_ref().map(|it| format!("{} {}", it.hardware.text(), it.software.text()))
    }

    pub fn mastery(&self) -> Option<&Mastery> {
        if let Stage::Master(mastery) = &self.stage { Some(mastery) } else { None }
    }

    pub fn as_master(&mut self) -> Option<(&mut Mastery, &mut Channel, &mut Tally)> {
        if let Stage::Master(it) = &mut self.stage { Some((it, &mut self.channel, &mut self.tally)) } else { None }
    }

    /// As the master of a generation, or else as a slave.
    pub fn take_role(&mut self, term: Option<u64>, now: u64) {
        self.since = now;
        match term {
            Some(generation) => self.ask_role(Stage::Claiming, role::MASTER, generation),
            None => self.ask_role(Stage::Standby, role::NO_CHANGE, 0),
        }
    }

    /// `bytes` are one message.
    pub fn hear(&mut self, header: Header, bytes: &[u8], shelf: &mut Shelf, now: u64) -> Option<News> {
        (self.heard, self.probed) = (now, None);
        if let (Stage::Master(mastery), xid::READ_GROUPS | xid::READ_FLOWS) = (&mut self.stage, header.xid)
            && [kind::ERROR, kind::MULTIPART_REPLY].contains(&header.kind)
        {
            return mastery.reconciler.hear_listing(header.xid, bytes, shelf, now);
        }
        let body = match (Message::decode(bytes), &self.stage) {
            (Ok(message), _) => message.body,
            (Err(_), Stage::Hello) => return self.end("it did not begin with an OpenFlow hello"),
            (Err(_), _) => return None,
        };
        let is_master = self.mastery().is_some();
        match body {
            body if matches!(self.stage, Stage::Hello) => self.greet(header, &body),
            // It has enough to read, which will show it that this end is alive.
            Body::EchoRequest(_) if self.channel.output().len() > MAX_UNREAD_BYTES => None,
            Body::EchoRequest(data) => {
                self.channel.send(header.xid, Body::EchoReply(data));
                None
            }
            body if matches!(self.stage, Stage::Introduction) => self.learn(body),
            Body::RoleReply(role) if header.xid == xid::ROLE => self.hear_role(Ok(role), now),
            Body::Error(error) if header.xid == xid::ROLE => self.hear_role(Err(error.code), now),
            Body::Error(error) if is_master && error.code == Refusal::from(BadRequest::IsSlave).code => self.doubt(now),
            Body::Experimenter(message) if is_master => match message.extension().ok()? {
                Extension::RoleStatus(status) if status.role != role::MASTER => Some(News::Deposed(status.generation)),
                other => self.as_master().and_then(|(it, channel, _)| it.hear_extension(header.xid, other, channel)),
            },
            body => self.as_master().and_then(|(it, channel, tally)| it.hear(header.xid, body, channel, tally, now)),
        }
    }

    /// Probes a switch that is silent, and gives up on one that is dead.
    pub fn keep_time(&mut self, now: u64) {
        let is_waited_for = !matches!(self.stage, Stage::Standby | Stage::Master(_));
        let patience = PATIENCE + self.mastery().map_or(0, |mastery| mastery.reconciler.allowance());
        if is_waited_for && now >= self.since + GREETING_TIME {
            self.end(format!("it has not answered within {} s", GREETING_TIME / SECOND));
        } else if self.mastery().is_some_and(|mastery| mastery.reconciler.is_stuck(now)) {
            self.end("it does not finish reporting or changing its tables");
        } else if !is_waited_for && self.probed.is_some_and(|probed| now >= probed + patience) {
            self.end(format!("it has not answered an echo request within {} s", patience / SECOND));
        } else if !is_waited_for && self.probed.is_none() && now >= self.heard + PROBE_AFTER {
            self.probed = Some(now);
            self.channel.send(xid::IGNORED, Body::EchoRequest(Vec::new()));
        }
    }

    /// Goes on with the work on its tables, as far as there is room.
    pub fn pump(&mut self, now: u64) {
        let outcome = self.as_master().map_or(Ok(()), |(mastery, channel, tally)| mastery.pump(channel, tally, now));
        if let Err(why) = outcome {
            self.end(why);
        }
    }

    pub fn end(&mut self, why: impl Into<String>) -> Option<News> {
        self.ending.get_or_insert_with(|| why.into());
        None
    }

    fn greet(&mut self, header: Header, body: &Body) -> Option<News> {
        let Body::Hello(hello) = body else { return self.end("it did not begin with an OpenFlow hello") };
        if !hello.versions().map_or(header.version >= VERSION, |versions| versions.contains(&VERSION)) {
            let why = "it does not speak OpenFlow 1.3";
            let error = ErrorMessage { code: Refusal::from(HelloFailed::Incompatible).code, data: why.into() };
            self.channel.send(header.xid, Body::Error(error));
            return self.end(why);
        }
        self.stage = Stage::Introduction;
        self.channel.send(xid::GREETING, Body::FeaturesRequest);
        self.channel.send(xid::GREETING, Request::Description);
        None
    }

    fn learn(&mut self, body: Body) -> Option<News> {
        match body {
            Body::FeaturesReply(features) if features.auxiliary_id != 0 => self.end("it is an auxiliary connection"),
            Body::FeaturesReply(features) => self.know(Some(features.dpid), None),
            Body::MultipartReply(Part { body: Reply::Description(it), .. }) => self.know(None, Some(it)),
            Body::Error(error) => self.end(format!("it does not say who it is ({})", error.code)),
            _ => None,
        }
    }

    fn know(&mut self, dpid: Option<Dpid>, description: Option<Description>) -> Option<News> {
        (self.dpid, self.description) = (self.dpid.or(dpid), self.description.take().or(description));
        self.is_introduced().then_some(News::Introduced)
    }

    fn ask_role(&mut self, stage: Stage, role: u32, generation: u64) {
        (self.stage, self.open_role_requests) = (stage, self.open_role_requests + 1);
        self.channel.send(xid::ROLE, Body::RoleRequest(Role { role, generation }));
    }

    fn doubt(&mut self, now: u64) -> Option<News> {
        self.since = now;
        self.ask_role(Stage::Refuted, role::NO_CHANGE, 0);
        None
    }

    fn hear_role(&mut self, answer: Result<Role, Code>, now: u64) -> Option<News> {
        self.open_role_requests = self.open_role_requests.checked_sub(1)?;
        match (&self.stage, answer) {
            _ if self.open_role_requests > 0 => None,
            (_, Err(code)) if code != Refusal::from(RoleRequestFailed::Stale).code => {
                self.end(format!("it knows no master and slaves ({code})"))
            }
            (Stage::Standby, Err(_)) => {
                self.take_role(None, now);
                None
            }
            (Stage::Standby, Ok(Role { role, generation })) => {
                if role != role::SLAVE {
                    // A slave's request also sets the generation, so it repeats the switch's own. All ones is none yet.
                    self.ask_role(Stage::Standby, role::SLAVE, if generation == u64::MAX { 0 } else { generation });
                }
                Some(News::Generation(generation))
            }
            (Stage::Claiming, Ok(Role { role: role::MASTER, generation })) => {
                self.stage = Stage::Master(Box::new(Mastery::begin(self.is_weir(), &mut self.channel, now)));
                Some(News::Generation(generation))
            }
            (_, Ok(Role { generation, .. })) => Some(News::Deposed(generation)),
            (_, Err(_)) => self.doubt(now),
        }
    }
}
