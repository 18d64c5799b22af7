//! The shortest conversations that tell each application. The sides take turns, and the client begins.

use super::super::App::{self, *};
use super::super::Carrier::{self, Tcp, Udp};

/// A port that is no protocol's.
pub const ANY: u16 = 33_333;

pub struct Sample {
    pub app: App,
    pub carrier: Carrier,
    pub port: u16,
    pub is_midstream: bool,
    pub turns: Vec<Vec<u8>>,
}

/// Text, with hexadecimal between bars, where `ab*3` is three such bytes.
pub fn bytes(text: &str) -> Vec<u8> {
    let run = |word: &str| {
        let (digits, count) = word.split_once('*').unwrap_or((word, "1"));
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        (0..digits.len()).step_by(2).map(byte).collect::<Vec<_>>().repeat(count.parse().unwrap())
    };
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => part.as_bytes().to_vec(),
        _ => part.split_whitespace().flat_map(run).collect(),
    };
    text.split('|').enumerate().flat_map(part).collect()
}

type Row = (App, Carrier, u16, &'static [&'static str]);

#[rustfmt::skip]
const OPENINGS: &[Row] = &[
    (Amqp, Tcp, ANY, &["AMQP|00 00 09 01|"]),
    (Bacnet, Udp, ANY, &["|81 0b 000c 01 20 ffff 00 ff 10 08|"]),
    (Bgp, Tcp, ANY, &["|ff*16 001d 01 04 fde8 00b4 0a000001 00|"]),
    (Bittorrent, Tcp, ANY, &["|13|BitTorrent protocol|00*8|"]),
    (Bittorrent, Udp, ANY, &["d1:ad2:id20:|ab*20|e1:q4:ping1:t2:aa1:y1:qe"]),
    (Bittorrent, Udp, ANY, &["|41 00 1234 11*12 0777 0000|", "|21 00 1234 22*12 0999 0777|"]),
    (Dcerpc, Tcp, ANY, &["|05 00 0b 03 10000000 4800 0000 01000000|"]),
    (Dhcp, Udp, ANY, &["|01 01 06 00 12345678 00*228 63825363 350101 ff|"]),
    (Dhcpv6, Udp, 547, &["|01 123456 0008 0002 0000|"]),
    (Discord, Udp, ANY, &["|0001 0046 00001234 00*66|"]),
    (Dnp3, Tcp, ANY, &["|05 64 05 c0 0100 0004 e921|"]),
    (Dns, Udp, ANY, &["|1234 0100 0001 0000 0000 0000 07|example|03|org|00 0001 0001|"]),
    (Dns, Tcp, ANY, &["|001d 1234 0100 0001 0000 0000 0000 07|example|03|org|00 00fc 0001|"]),
    (Dtls, Udp, ANY, &["|16 fefd 0000 000000000000 0010 01 00*15|"]),
    (Ftp, Tcp, ANY, &["", "220 Welcome\r\n", "USER anonymous\r\n"]),
    (Ftp, Tcp, ANY, &["", "220 (vsFTPd 3.0.3)\r\n"]),
    (Git, Tcp, ANY, &["001dgit-upload-pack /weir.git|00|"]),
    (Http, Tcp, ANY, &["OPTIONS * HTTP/1.1\r\n"]),
    (Http, Tcp, ANY, &["\r\nget\t/a b  HTTP/1.0\n"]),
    (Http, Tcp, ANY, &["GET /old\r\n"]),
    (Http, Tcp, ANY, &["GET /|61*3000|"]),
    (Http, Tcp, ANY, &["", "HTTP/1.1 200 OK\r\n"]),
    (Http2, Tcp, ANY, &["PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"]),
    (Ike, Udp, ANY, &["|ab*8 00*8 21 20 22 08 00000000 00000020 00*4|"]),
    (Imap, Tcp, ANY, &["", "* OK ready\r\n", "a1 LOGIN me secret\r\n"]),
    (Irc, Tcp, ANY, &["NICK me\r\nUSER me 0 * :Me\r\n"]),
    (Kerberos, Udp, ANY, &["|6a 81 90 30 81 8d a103020105 a20302010a|"]),
    (Kerberos, Tcp, ANY, &["|00000093 6c 81 90 30 81 8d a103020105 a20302010c|"]),
    (Ldap, Tcp, ANY, &["|30 0c 020101 60 07 020103 0400 8000|"]),
    (Ldap, Udp, ANY, &["|30 84 00000025 020101 63 84 0000001c 0400 0a0100 0a0100|"]),
    (Llmnr, Udp, 5355, &["|1234 0000 0001 0000 0000 0000 04|wpad|00 0001 0001|"]),
    (Mdns, Udp, 5353, &["|0000 0000 0001 0000 0000 0000 01|a|05|local|00 0001 8001|"]),
    (Memcached, Tcp, ANY, &["set key 0 60 5\r\n"]),
    (Memcached, Tcp, ANY, &["get key\r\n", "END\r\n"]),
    (Modbus, Tcp, 502, &["|0001 0000 0006 01 03 0000 0001|"]),
    (Modbus, Tcp, ANY, &["|0001 0000 0006 01 03 0000 0001|", "|0001 0000 0005 01 03 02 002a|"]),
    (Mongodb, Tcp, ANY, &["|1a000000 01000000 00000000 dd070000 00000000 00 0500000000|"]),
    (Mqtt, Tcp, ANY, &["|10 0c 0004|MQTT|04 02 003c 0000|"]),
    (Mssql, Tcp, ANY, &["|12 01 0014 0000 01 00 00 0006 0006 ff 0f0007d00000|"]),
    (Mysql, Tcp, ANY, &["", "|4a0000 00 0a|8.0.36|00 01000000|saltsalt|00 ffff|"]),
    (Netbios, Udp, ANY, &["|1234 0110 0001 0000 0000 0000 20 43*32 00 0020 0001|"]),
    (Netbios, Tcp, ANY, &["|81 00 0044 20 43*32 00 20 44*32 00|"]),
    (Nfs, Udp, ANY, &["|12345678 00000000 00000002 000186a3 00000003 00*20|"]),
    (Nfs, Tcp, ANY, &["|80000028 12345678 00000000 00000002 000186a3 00000004 00*20|"]),
    (Ntp, Udp, 123, &["|1b 00*47|"]),
    (Ntp, Udp, ANY, &["|23 02 06 e9 00*36 ea*8|"]),
    (Openflow, Tcp, ANY, &["|04 00 0008 00000001|", "|04 00 0008 00000007|"]),
    (Openvpn, Udp, ANY, &["|38 ab*8 00 00000000|"]),
    (Openvpn, Udp, ANY, &["|50 ab*8 77*300|", "|40 cd*8 77*60|", "|58 ab*8 77*60|"]),
    (Openvpn, Tcp, ANY, &["|002a 38 ab*8 77*20 00000001 65000000 00 00000000|"]),
    (Pop3, Tcp, ANY, &["", "+OK ready\r\n", "USER me\r\n"]),
    (Postgres, Tcp, ANY, &["|00000008 04d2162f|"]),
    (Postgres, Tcp, ANY, &["|00000011 00030000|user|00|me|0000|"]),
    (Quic, Udp, ANY, &["|c3 00000001 08 ab*8 00 00 4400 77*1200|"]),
    (Quic, Udp, ANY, &["|d3 6b3343cf 08 ab*8 00 00 4400 77*1200|"]),
    (Quic, Udp, ANY, &["|c3 1a2a3a4a 08 ab*8 00 00 4400 77*1200|"]),
    (Quic, Udp, 443, &["|41 ab*8 11*30|", "", "|5e ab*8 22*30|", "", "|47 ab*8 33*30|"]),
    (Radius, Udp, ANY, &["|01 07 001e ab*16 0104|me|0406 0a000001|"]),
    (Rdp, Tcp, ANY, &["|03 00 0013 0e e0 0000 0000 00 01 00 0800 03000000|"]),
    (Rdp, Udp, ANY, &["|ffffffff 0040 1801 12345678 04d0 04d0 00*1216|"]),
    (Redis, Tcp, ANY, &["*1\r\n$4\r\nPING\r\n"]),
    (Redis, Tcp, ANY, &["PING\r\n", "+PONG\r\n"]),
    (Rtcp, Udp, ANY, &["|80 c8 0006 ab*24|"]),
    (Rtp, Udp, ANY, &["|80 08 ffff 000000a0 12345678 d5*160|", "", "|80 08 0000 00000140 12345678 d5*160|"]),
    (Rtp, Tcp, ANY, &["|000e 80 60 0001 000000a0 12345678 d5d5 000e 80 60 0002 00000140 12345678 d5d5|"]),
    (Rtsp, Tcp, ANY, &["OPTIONS rtsp://camera/ RTSP/1.0\r\n"]),
    (Sflow, Udp, ANY, &["|00000005 00000001 0a000001 00*12 00000001 00000002 00000004 00000000|"]),
    (Sip, Udp, ANY, &["OPTIONS sip:me@example.org SIP/2.0\r\n"]),
    (Sip, Tcp, ANY, &["", "SIP/2.0 200 OK\r\n"]),
    (Smb, Tcp, ANY, &["|00 000066 fe|SMB|4000|"]),
    (Smtp, Tcp, ANY, &["", "220 ftp.example.org\r\n", "ehlo client\r\n"]),
    (Snmp, Udp, ANY, &["|30 0d 020101 0406|public|a000|"]),
    (Socks, Tcp, ANY, &["|05 01 00|", "|05 00|"]),
    (Ssdp, Udp, ANY, &["M-SEARCH * HTTP/1.1\r\n"]),
    (Ssdp, Udp, ANY, &["HTTP/1.1 200 OK\r\nUSN: uuid:1\r\n"]),
    (Ssh, Tcp, ANY, &["SSH-2.0-weir\r\n"]),
    (Stun, Udp, ANY, &["|0001 0000 2112a442 ab*12|"]),
    (Stun, Udp, ANY, &["|0001 0008 ab*16 0003 0004 00000000|"]),
    (Stun, Tcp, ANY, &["|0014 0001 0000 2112a442 ab*12|"]),
    (Syslog, Udp, ANY, &["<34>Oct 11 22:14:15 host su: failed"]),
    (Syslog, Tcp, ANY, &["17 <34>1 - - - - - -"]),
    (Telnet, Tcp, ANY, &["", "|fffd18 fffd20|"]),
    (Tftp, Udp, ANY, &["|0001|boot.img|00|octet|00|"]),
    (Tftp, Udp, ANY, &["|0003 0001 77*512|", "|0004 0001|"]),
    (Tls, Tcp, ANY, &["|16 0301 0200 01 0001fc 0303|"]),
    (Tls, Tcp, ANY, &["|16 0301 0001 01  16 0301 0002 0001  16 0301 0003 fc 0303|"]),
    (Tls, Tcp, ANY, &["|80 1c 01 0301 0003 0000 0010 00002f ab*16|"]),
    (Vnc, Tcp, ANY, &["", "RFB 003.008\n"]),
    (Whois, Tcp, 43, &["example.org\r\n"]),
    (Wireguard, Udp, ANY, &["|01000000 ab*128 00*16|"]),
    (Wireguard, Udp, ANY, &["|04000000 12345678 05 00*7 ab*16|", "", "|04000000 12345678 06 00*7 cd*16|"]),
];

#[rustfmt::skip]
const MIDDLES: &[Row] = &[
    (Amqp, Tcp, ANY, &["|01 0001 00000005 003c 0028 00 ce|"]),
    (Ftp, Tcp, ANY, &["PASV\r\n", "227 Entering Passive Mode\r\n"]),
    (Mqtt, Tcp, 1883, &["|30 07 0003|a/bhi"]),
    (Mqtt, Tcp, ANY, &["|c0 00|", "|d0 00|"]),
    (Mssql, Tcp, ANY, &["|01 01 0020 0000 01 00 16000000 12000000 0200 00*14|"]),
    (Tls, Tcp, ANY, &["|17 0303 0020 ab*32|"]),
    (Websocket, Tcp, ANY, &["|81 82 11223344 794b|", "|81 02|hi"]),
];

pub fn all() -> Vec<Sample> {
    let sample = |is_midstream, &(app, carrier, port, turns): &Row| Sample {
        app,
        carrier,
        port,
        is_midstream,
        turns: turns.iter().copied().map(bytes).collect(),
    };
    OPENINGS.iter().map(|row| sample(false, row)).chain(MIDDLES.iter().map(|row| sample(true, row))).collect()
}
