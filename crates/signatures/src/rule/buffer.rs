//! The data that rules can look into, and when each kind is known.

use weir_protocols::apps::App;

use super::Apps;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    Payload,
    /// Of IPv6, or else of IPv4.
    IpHeader(bool),
    /// Of the protocol with this number.
    TransportHeader(u8),

    RequestLine,
    Method,
    Uri,
    RawUri,
    Protocol,
    ResponseLine,
    StatusCode,
    StatusMessage,
    Start,
    Headers,
    RawHeaders,
    HeaderNames,
    EachRequestHeader,
    EachResponseHeader,
    /// The value of the header with this name.
    RequestField(&'static str),
    ResponseField(&'static str),
    Field(&'static str),
    Cookie,
    Host,
    RawHost,
    RequestBody,
    ResponseBody,
    /// An HTTP body, or a mail's attachment.
    File,

    Sni,
    Alpn,
    Random,
    RandomTime,
    RandomBytes,
    Ja3Hash,
    Ja3String,
    Ja3sHash,
    Ja3sString,
    Ja4,
    QuicSni,
    /// Two bytes, as on the wire.
    TlsVersion,
    /// One byte: the hello's handshake type.
    HelloType,
    Subject,
    Issuer,
    Serial,
    Fingerprint,
    AltNames,
    Certificates,

    DnsQuery,
    DnsQuestions,
    DnsAnswers,
    DnsAuthorities,
    DnsAdditionals,
    /// One byte each.
    DnsOpcode,
    DnsRcode,

    SshProtocol,
    SshSoftware,
}

/// The kinds of message that have buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Http,
    Tls,
    Quic,
    Dns,
    Ssh,
    Mail,
}

impl Family {
    pub const ALL: [Self; 6] = [Self::Http, Self::Tls, Self::Quic, Self::Dns, Self::Ssh, Self::Mail];

    pub const fn apps(self) -> Apps {
        match self {
            Self::Http => Apps::of(App::Http),
            Self::Tls => Apps::of(App::Tls),
            Self::Quic => Apps::of(App::Quic),
            Self::Dns => Apps::of(App::Dns).with(App::Mdns).with(App::Llmnr),
            Self::Ssh => Apps::of(App::Ssh),
            Self::Mail => Apps::of(App::Smtp),
        }
    }
}

/// How far a message has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// A first line, a hello or a whole datagram.
    Opening,
    /// Headers, or certificates.
    Head,
    Body,
}

impl Buffer {
    /// None for the buffers of a packet.
    pub fn apps(self) -> Option<Apps> {
        use Buffer::*;
        Some(match self {
            Payload | IpHeader(_) | TransportHeader(_) => return None,
            File => Family::Http.apps().with(App::Smtp),
            Ja3Hash | Ja3String | Ja4 => Family::Tls.apps().with(App::Quic),
            QuicSni => Family::Quic.apps(),
            Sni | Alpn | Random | RandomTime | RandomBytes | Ja3sHash | Ja3sString | TlsVersion | HelloType
            | Subject | Issuer | Serial | Fingerprint | AltNames | Certificates => Family::Tls.apps(),
            DnsQuery | DnsQuestions | DnsAnswers | DnsAuthorities | DnsAdditionals | DnsOpcode | DnsRcode => {
                Family::Dns.apps()
            }
            SshProtocol | SshSoftware => Family::Ssh.apps(),
            _ => Family::Http.apps(),
        })
    }

    /// Whether it exists towards the server, and towards the client.
    pub fn directions(self) -> [bool; 2] {
        use Buffer::*;
        match self {
            RequestLine | Method | Uri | RawUri | EachRequestHeader | RequestField(_) | Host | RawHost
            | RequestBody | Sni | Ja3Hash | Ja3String | Ja4 | QuicSni | DnsQuery => [true, false],
            ResponseLine | StatusCode | StatusMessage | EachResponseHeader | ResponseField(_) | ResponseBody
            | Ja3sHash | Ja3sString => [false, true],
            _ => [true, true],
        }
    }

    #[inline]
    pub fn stage(self) -> Stage {
        use Buffer::*;
        match self {
            RequestBody | ResponseBody | File => Stage::Body,
            Start | Headers | RawHeaders | HeaderNames | EachRequestHeader | EachResponseHeader | RequestField(_)
            | ResponseField(_) | Field(_) | Cookie | Host | RawHost | Subject | Issuer | Serial | Fingerprint
            | AltNames | Certificates => Stage::Head,
            _ => Stage::Opening,
        }
    }

    /// Whether a message may have several. Each mention of it in a rule may then match another.
    pub fn is_multiple(self) -> bool {
        use Buffer::*;
        matches!(self, EachRequestHeader | EachResponseHeader | Alpn | AltNames | Certificates)
            || matches!(self, DnsQuery | DnsQuestions | DnsAnswers | DnsAuthorities | DnsAdditionals)
    }
}
