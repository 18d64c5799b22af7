//! Finds out a connection's application, and has its messages read.

mod dns;
mod http;
mod mail;
mod ssh;
mod tls;

use weir_protocols::apps::{App, Carrier, MAX_HEAD, Recogniser};
use weir_protocols::{Footprint, footprint};

use super::Scene;
use super::stream::Stream;
use crate::rule::{Apps, Family};
use crate::{Direction, Limit};

/// A connection that has sent more is of an unknown application.
const MAX_UNDECIDED: usize = 8 << 10;
/// Within one another. One segment can open them all, and each takes a level of the stack.
const MAX_TUNNELS: u8 = 16;
const DNS_PORT: u16 = 53;
/// Those that may go on in TLS.
const UPGRADING: Apps = Apps::of(App::Smtp)
    .with(App::Imap)
    .with(App::Pop3)
    .with(App::Ftp)
    .with(App::Ldap)
    .with(App::Postgres)
    .with(App::Rdp);

#[derive(Default)]
enum Reader {
    #[default]
    None,
    Http(Box<http::Http>),
    Dns(Box<dns::Streams>),
    Ssh(Box<ssh::Banners>),
    Mail(Box<mail::Mail>),
    Quic(Box<tls::Quic>),
}

impl Footprint for Reader {
    fn footprint(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Http(http) => http.footprint(),
            Self::Dns(dns) => dns.footprint(),
            Self::Ssh(ssh) => ssh.footprint(),
            Self::Mail(mail) => mail.footprint(),
            Self::Quic(quic) => quic.footprint(),
        }
    }
}

#[derive(Default)]
pub struct Application {
    apps: Apps,
    recogniser: Option<Box<Recogniser>>,
    /// The start of the connection has been seen.
    pub is_from_start: bool,
    /// How many bytes the recogniser has had, by direction.
    shown: [usize; 2],
    reader: Reader,
    tls: Option<Box<tls::Handshake>>,
    is_encrypted: bool,
    /// How many tunnels it is inside.
    tunnels: u8,
}

footprint!(Application: recogniser, reader, tls);

/// The direction in which bytes go, if they show it.
pub fn evident_direction(bytes: &[u8]) -> Option<Direction> {
    let is_request = [&b"GET /"[..], b"POST /", b"HEAD /", b"PUT /"].iter().any(|start| bytes.starts_with(start));
    is_request.then_some(Direction::ToServer).or(bytes.starts_with(b"HTTP/1.").then_some(Direction::ToClient))
}

/// A first line whose end the recogniser cannot see must not hide a request from the rules.
fn is_endless_request(opening: &[u8]) -> bool {
    let Some(line) = opening.get(..MAX_HEAD).map(<[u8]>::trim_ascii_start) else { return false };
    let after_method = line.iter().find(|byte| !byte.is_ascii_alphabetic() && !b"-_".contains(byte));
    !line.contains(&b'\n') && after_method.is_none_or(u8::is_ascii_whitespace)
}

impl Application {
    #[inline]
    pub fn apps(&self) -> Apps {
        self.apps
    }

    /// Both sides have done a TLS handshake, and nothing more can be read.
    #[inline]
    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }

    /// Takes bytes that have just been added to their stream.
    #[inline]
    pub fn stream<'a>(&mut self, mut scene: Scene<'a>, streams: &'a [Stream; 2], bytes: &[u8]) {
        if self.apps == Apps::NONE {
            self.begin(&mut scene, streams, bytes)
        } else {
            self.read(&mut scene, streams, bytes)
        }
    }

    /// Once the application is known, its reader is shown the bytes that led up to that.
    fn begin<'a>(&mut self, scene: &mut Scene<'a>, streams: &'a [Stream; 2], bytes: &[u8]) {
        let (sender, shown) = (scene.direction, self.shown[scene.direction as usize] + bytes.len());
        let window = streams[sender as usize].window.bytes();
        let opening = window.len().checked_sub(shown).map(|start| &window[start..]);
        let endless = opening
            .filter(|opening| sender == Direction::ToServer && self.is_from_start && is_endless_request(opening));
        let Some((app, recogniser)) = self.recognise(scene, Carrier::Tcp, bytes, endless.map(|_| App::Http)) else {
            return;
        };
        self.reader = match app {
            App::Http => Reader::Http(Box::default()),
            App::Ssh => Reader::Ssh(Box::default()),
            App::Smtp if !scene.set.plan(Family::Mail, Direction::ToServer).is_empty() => Reader::Mail(Box::default()),
            App::Dns => Reader::Dns(Box::default()),
            _ => Reader::None,
        };
        self.tls = (app == App::Tls).then(Box::default);
        let own = endless.map_or([recogniser.held(sender), bytes], |opening| [opening, &[]]);
        for (direction, bytes) in
            [(sender.other(), recogniser.held(sender.other())), (sender, own[0]), (sender, own[1])]
        {
            scene.direction = direction;
            if !bytes.is_empty() {
                self.read(scene, streams, bytes);
            }
        }
    }

    fn recognise(
        &mut self,
        scene: &Scene,
        carrier: Carrier,
        bytes: &[u8],
        guess: Option<App>,
    ) -> Option<(App, Box<Recogniser>)> {
        let recogniser = self.recogniser.get_or_insert_with(|| {
            let mut recogniser = Recogniser::new(carrier, [scene.to_server.src_port, scene.to_server.dst_port]);
            if !self.is_from_start {
                Direction::BOTH.into_iter().for_each(|direction| recogniser.gap(direction));
            }
            recogniser.into()
        });
        self.shown[scene.direction as usize] += bytes.len();
        let is_too_late = self.shown[0] + self.shown[1] > MAX_UNDECIDED;
        let app = recogniser.feed(scene.direction, bytes, 0).or(guess).or(is_too_late.then_some(App::Unknown))?;
        self.apps = Apps::of(app);
        Some((app, self.recogniser.take()?))
    }

    #[inline]
    fn read<'a>(&mut self, scene: &mut Scene<'a>, streams: &'a [Stream; 2], bytes: &[u8]) {
        let stream = &streams[scene.direction as usize];
        (scene.window, scene.turn) = (Some(&stream.window), stream.turn);
        match &mut self.reader {
            Reader::Http(http) => {
                if let Some(rest) = http.feed(scene, bytes) {
                    return self.enter_tunnel(scene, streams, &bytes[bytes.len().saturating_sub(rest)..]);
                }
            }
            Reader::Dns(dns) => dns.feed(scene, bytes),
            Reader::Ssh(ssh) => ssh.feed(scene, bytes),
            Reader::Mail(mail) => mail.feed(scene, bytes),
            Reader::Quic(_) | Reader::None => {}
        }
        let mut bytes = bytes;
        if self.tls.is_none() && scene.direction == Direction::ToServer && self.apps.meets(UPGRADING) {
            let turn = stream.window.text(stream.turn, stream.turn);
            if turn.base == 0 && turn.bytes.starts_with(&[0x16, 3]) {
                (self.apps, self.tls, bytes) = (self.apps.with(App::Tls), Some(Box::default()), turn.bytes);
            }
        }
        if self.tls.as_mut().is_some_and(|tls| tls.feed(scene, bytes)) {
            (self.is_encrypted, self.tls, self.reader) = (true, None, Reader::None);
        }
    }

    /// What follows CONNECT or Upgrade is recognised anew.
    fn enter_tunnel<'a>(&mut self, scene: &mut Scene<'a>, streams: &'a [Stream; 2], bytes: &[u8]) {
        *self = Self { is_from_start: true, tunnels: self.tunnels + 1, ..Self::default() };
        if self.tunnels > MAX_TUNNELS {
            self.apps = Apps::of(App::Unknown);
            scene.findings.meet(Limit::Buffer);
        } else {
            self.begin(scene, streams, bytes);
        }
    }

    #[inline]
    pub fn datagram(&mut self, scene: &mut Scene) {
        if self.apps == Apps::NONE
            && matches!(self.recognise(scene, Carrier::Udp, scene.datagram, None), Some((App::Quic, _)))
            && !scene.set.plan(Family::Quic, Direction::ToServer).is_empty()
        {
            self.reader = Reader::Quic(Box::default());
        }
        if self.apps.meets(Family::Dns.apps()) {
            dns::read(scene, self.apps, scene.datagram);
        } else if scene.tuple().dst_port == DNS_PORT {
            // A server answers a query whatever came before it.
            dns::read(scene, Apps::of(App::Dns), scene.datagram);
        } else if let Reader::Quic(quic) = &mut self.reader
            && quic.feed(scene)
        {
            self.reader = Reader::None;
        }
    }

    pub fn gap(&mut self, direction: Direction) {
        match &mut self.reader {
            Reader::Http(http) => http.gap(direction),
            Reader::Dns(dns) => dns.gap(direction),
            Reader::Ssh(_) | Reader::Mail(_) | Reader::Quic(_) | Reader::None => {}
        }
        self.recogniser.iter_mut().for_each(|recogniser| recogniser.gap(direction));
        self.tls.iter_mut().for_each(|tls| tls.gap(direction));
    }

    pub fn close(&mut self, scene: &mut Scene) {
        if let Reader::Http(http) = &mut self.reader {
            http.close(scene);
        }
    }
}
