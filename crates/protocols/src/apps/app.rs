//! The applications and their names.

macro_rules! apps {
    ($($variant:ident $name:literal,)*) => {
        /// Its name is what is stored and shown. Its number may change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum App {
            $($variant,)*
        }

        impl App {
            pub const ALL: &[App] = &[$(App::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(App::$variant => $name,)*
                }
            }
        }
    };
}

apps! {
    Amqp "amqp",
    Bacnet "bacnet",
    Bgp "bgp",
    Bittorrent "bittorrent",
    Dcerpc "dcerpc",
    Dhcp "dhcp",
    Dhcpv6 "dhcpv6",
    Discord "discord",
    Dnp3 "dnp3",
    Dns "dns",
    Dtls "dtls",
    Ftp "ftp",
    Git "git",
    Http "http",
    Http2 "http2",
    Ike "ike",
    Imap "imap",
    Irc "irc",
    Kerberos "kerberos",
    Ldap "ldap",
    Llmnr "llmnr",
    Mdns "mdns",
    Memcached "memcached",
    Modbus "modbus",
    Mongodb "mongodb",
    Mqtt "mqtt",
    Mssql "mssql",
    Mysql "mysql",
    Netbios "netbios",
    Nfs "nfs",
    Ntp "ntp",
    Openflow "openflow",
    Openvpn "openvpn",
    Pop3 "pop3",
    Postgres "postgres",
    Quic "quic",
    Radius "radius",
    Rdp "rdp",
    Redis "redis",
    Rtcp "rtcp",
    Rtp "rtp",
    Rtsp "rtsp",
    Sflow "sflow",
    Sip "sip",
    Smb "smb",
    Smtp "smtp",
    Snmp "snmp",
    Socks "socks",
    Ssdp "ssdp",
    Ssh "ssh",
    Stun "stun",
    Syslog "syslog",
    Telnet "telnet",
    Tftp "tftp",
    Tls "tls",
    Vnc "vnc",
    Websocket "websocket",
    Whois "whois",
    Wireguard "wireguard",
    Unknown "unknown",
}

impl App {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|app| app.name() == name)
    }
}
