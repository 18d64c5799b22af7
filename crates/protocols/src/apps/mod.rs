//! Recognises an application by what its first packets hold.
//!
//! Each application has a probe: a pure function of a [`View`], which is the start of one side's stream or one
//! datagram, beside a little of what came before. The probes are tried in order on every new view, and the first that
//! holds names the connection.
//!
//! Rules allow traffic by these names, so a probe asks for about 32 bits that other traffic would not have. Where one
//! message has fewer, it asks for the answer or the next message too, or for the protocol's own port. Messages from the
//! middle of a session count only if the start of the stream was missed.

mod app;
mod bittorrent;
mod databases;
mod directory;
mod files;
pub mod fuzz;
mod industrial;
mod mail;
mod management;
mod media;
mod messaging;
mod names;
mod quic;
mod remote;
mod stores;
#[cfg(test)]
mod tests;
mod tls;
mod view;
mod vpn;
mod web;

pub use app::App;
pub use quic::google_quic_host;
use view::{Remnant, View};

use crate::Direction;
use crate::footprint;

/// The most that is kept of the start of each side's stream.
pub const MAX_HEAD: usize = 2048;

/// None if the view ends too early to say.
type Probe = fn(&View) -> Option<bool>;

/// The common ones come first, and those with the least evidence last.
const STREAMS: &[(App, Probe)] = &[
    (App::Tls, tls::tls),
    (App::Http, web::http),
    (App::Http2, web::http2),
    (App::Ssh, remote::ssh),
    (App::Smb, files::smb),
    (App::Netbios, names::netbios_session),
    (App::Dns, names::dns_stream),
    (App::Smtp, mail::smtp),
    (App::Ftp, files::ftp),
    (App::Imap, mail::imap),
    (App::Pop3, mail::pop3),
    (App::Postgres, databases::postgres),
    (App::Mysql, databases::mysql),
    (App::Mssql, databases::mssql),
    (App::Mongodb, stores::mongodb),
    (App::Redis, stores::redis),
    (App::Memcached, stores::memcached_stream),
    (App::Kerberos, directory::kerberos_stream),
    (App::Ldap, directory::ldap),
    (App::Dcerpc, directory::dcerpc),
    (App::Rdp, remote::rdp_stream),
    (App::Vnc, remote::vnc),
    (App::Nfs, files::nfs_stream),
    (App::Git, files::git),
    (App::Amqp, messaging::amqp),
    (App::Mqtt, messaging::mqtt),
    (App::Irc, messaging::irc),
    (App::Sip, media::sip),
    (App::Rtsp, media::rtsp),
    (App::Stun, media::stun_stream),
    (App::Bittorrent, bittorrent::stream),
    (App::Bgp, management::bgp),
    (App::Dnp3, industrial::dnp3),
    (App::Openvpn, vpn::openvpn_stream),
    (App::Syslog, management::syslog_stream),
    (App::Telnet, remote::telnet),
    (App::Openflow, management::openflow),
    (App::Modbus, industrial::modbus),
    (App::Rtp, media::rtp_stream),
    (App::Socks, remote::socks),
    (App::Websocket, web::websocket),
    (App::Whois, names::whois),
];

const DATAGRAMS: &[(App, Probe)] = &[
    (App::Netbios, names::netbios_datagram),
    (App::Mdns, names::mdns),
    (App::Llmnr, names::llmnr),
    (App::Dns, names::dns_datagram),
    (App::Quic, quic::handshake),
    (App::Stun, media::stun_datagram),
    (App::Dtls, tls::dtls),
    (App::Dhcp, management::dhcp),
    (App::Dhcpv6, management::dhcpv6),
    (App::Ssdp, web::ssdp),
    (App::Sip, media::sip),
    (App::Syslog, management::syslog_datagram),
    (App::Snmp, management::snmp),
    (App::Sflow, management::sflow),
    (App::Kerberos, directory::kerberos_datagram),
    (App::Ldap, directory::ldap),
    (App::Radius, directory::radius),
    (App::Nfs, files::nfs_datagram),
    (App::Tftp, files::tftp),
    (App::Wireguard, vpn::wireguard),
    (App::Openvpn, vpn::openvpn_datagram),
    (App::Ike, vpn::ike),
    (App::Bittorrent, bittorrent::datagram),
    (App::Rdp, remote::rdp_datagram),
    (App::Discord, media::discord),
    (App::Memcached, stores::memcached_datagram),
    (App::Dnp3, industrial::dnp3),
    (App::Bacnet, industrial::bacnet),
    (App::Modbus, industrial::modbus),
    (App::Ntp, management::ntp),
    (App::Rtcp, media::rtcp),
    (App::Rtp, media::rtp_datagram),
    (App::Quic, quic::midstream),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Tcp,
    Udp,
}

/// Looks at the start of one connection. It copies nothing if the first data is enough.
#[derive(Debug)]
pub struct Recogniser {
    carrier: Carrier,
    ports: [u16; 2],
    sides: [Side; 2],
    /// Whether it opened with ICE's checks, and so is named by what follows them.
    is_ice: bool,
}

footprint!(Recogniser: sides);

#[derive(Debug, Default)]
struct Side {
    /// The start of the stream, or what follows its last gap.
    head: Vec<u8>,
    /// Whether the stream has gone on beyond `head`.
    overflowed: bool,
    midstream: bool,
    /// The last datagrams, the latest first.
    earlier: [Remnant; 2],
}

footprint!(Side: head);

impl Recogniser {
    /// The two ports may come in either order.
    pub fn new(carrier: Carrier, ports: [u16; 2]) -> Self {
        Self { carrier, ports, sides: Default::default(), is_ice: false }
    }

    /// Takes a direction's next bytes or its next datagram, of which `missing` more bytes were not captured.
    pub fn feed(&mut self, direction: Direction, data: &[u8], missing: usize) -> Option<App> {
        let [client, server] = &mut self.sides;
        let (own, peer) = if direction == Direction::ToServer { (client, server) } else { (server, client) };
        let view = View { data, len: data.len() + missing, ports: self.ports, ..View::default() };
        if self.carrier == Carrier::Udp {
            let [last, before] = &own.earlier;
            let earlier = [last.bytes(), before.bytes()];
            let found = first(DATAGRAMS, &View { earlier, peer: peer.earlier[0].bytes(), ..view });
            own.earlier = [Remnant::of(data), own.earlier[0]];
            self.is_ice |= found == Some(App::Stun) && media::is_ice_check(data);
            return found.filter(|app| !self.is_ice || matches!(app, App::Dtls | App::Rtp));
        }
        let found = own.extend(View { peer: &peer.head, midstream: own.midstream, ..view });
        if found.is_none() && missing > 0 {
            self.gap(direction);
        }
        found
    }

    /// What the connection is called if nothing more is seen of it.
    pub fn so_far(&self) -> App {
        if self.is_ice { App::Stun } else { App::Unknown }
    }

    /// Bytes of a stream were missed, be it at its start.
    pub fn gap(&mut self, direction: Direction) {
        self.sides[direction as usize] = Side { midstream: true, ..Side::default() };
    }

    /// Once an application is found: the bytes of a stream that lead up to the data that told it, for its parser.
    pub fn held(&self, direction: Direction) -> &[u8] {
        let side = &self.sides[direction as usize];
        if side.overflowed { &[] } else { &side.head }
    }
}

impl Side {
    fn extend(&mut self, new: View) -> Option<App> {
        let held = self.head.len();
        let fitting = &new.data[..new.data.len().min(MAX_HEAD - held)];
        // After a gap, any segment may be the first that begins with a message.
        if (held == 0 || self.midstream)
            && let Some(app) = first(STREAMS, &View { data: &new.data[..new.data.len().min(MAX_HEAD)], ..new })
        {
            self.head.clear();
            return Some(app);
        }
        self.head.extend_from_slice(fitting);
        if held > 0
            && !fitting.is_empty()
            && let Some(app) = first(STREAMS, &View { data: &self.head, len: held + new.len, ..new })
        {
            self.head.truncate(held);
            return Some(app);
        }
        self.overflowed |= fitting.len() < new.data.len();
        None
    }
}

fn first(probes: &[(App, Probe)], view: &View) -> Option<App> {
    probes.iter().find(|(_, probe)| probe(view) == Some(true)).map(|&(app, _)| app)
}
