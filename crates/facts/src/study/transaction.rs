//! What is reported of DNS, HTTP and TLS. It serialises as EVE has it: `{"dns": {…}}`.

use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use weir_protocols::footprint;
use weir_protocols::tls::{Certificate, ClientHello, ServerHello, Transport};
use weir_protocols::{dns, http};

/// The most bytes of a text that a record holds.
const MAX_TEXT: usize = 1024;
const MAX_ANSWERS: usize = 32;
/// The last second of the year 9999.
const LAST_DATE: u64 = 253_402_300_799;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Transaction {
    Dns(DnsRecord),
    Http(HttpRecord),
    Tls(Box<TlsRecord>),
}

impl Transaction {
    pub fn event_type(&self) -> &'static str {
        match self {
            Self::Dns(_) => "dns",
            Self::Http(_) => "http",
            Self::Tls(_) => "tls",
        }
    }
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DnsRecord {
    /// That of EVE's format.
    pub version: u8,
    /// `query` or `answer`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub id: u16,
    pub rrname: String,
    pub rrtype: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rcode: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<DnsAnswer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DnsAnswer {
    pub rrname: String,
    pub rrtype: String,
    pub ttl: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdata: Option<String>,
}

/// A request and the head of its response, or whichever of them was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HttpRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_user_agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_refer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect: Option<String>,
}

footprint!(HttpRecord: hostname, url, http_method, protocol, http_user_agent, http_refer);

/// What a handshake shows in the clear.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TlsRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sni: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuerdn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notbefore: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notafter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ja3: Option<Ja3>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ja3s: Option<Ja3>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ja4: Option<String>,
}

footprint!(TlsRecord: sni, version, subject, issuerdn, serial, fingerprint, notbefore, notafter, ja3, ja3s, ja4);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ja3 {
    pub hash: String,
    pub string: String,
}

footprint!(Ja3: hash, string);

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT)]).into_owned()
}

/// In UTC and without a zone, as in EVE. None before 1970 and after 9999.
fn date(seconds: i64) -> Option<String> {
    let seconds = u64::try_from(seconds).ok().filter(|&seconds| seconds <= LAST_DATE)?;
    let text = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string();
    Some(text.trim_end_matches('Z').into())
}

fn name_or(name: Option<&str>, number: u16) -> String {
    name.map_or_else(|| number.to_string(), String::from)
}

impl DnsRecord {
    pub(super) fn of(message: &dns::Message) -> Option<Self> {
        let (question, is_response, rcode) = (message.questions.first()?, message.is_response(), message.rcode());
        Some(Self {
            version: 2,
            kind: if is_response { "answer" } else { "query" },
            id: message.id,
            rrname: text(&question.name),
            rrtype: name_or(dns::kind_name(question.kind), question.kind),
            rcode: is_response.then(|| name_or(dns::rcode_name(rcode), rcode.into())),
            answers: message.answers.iter().take(MAX_ANSWERS).map(DnsAnswer::of).collect(),
        })
    }
}

impl DnsAnswer {
    fn of(record: &dns::Record) -> Self {
        let rdata = match &record.data {
            dns::Data::A(address) => Some(address.to_string()),
            dns::Data::Aaaa(address) => Some(address.to_string()),
            dns::Data::Cname(bytes) | dns::Data::Name(bytes) | dns::Data::Text(bytes) => Some(text(bytes)),
            dns::Data::Other(_) => None,
        };
        let rrtype = name_or(dns::kind_name(record.kind), record.kind);
        Self { rrname: text(&record.name), rrtype, ttl: record.ttl, rdata }
    }
}

impl HttpRecord {
    pub(super) fn of(request: &http::Request) -> Self {
        Self {
            hostname: request.host().as_deref().map(text),
            url: Some(text(request.line.raw_uri())),
            http_method: Some(text(request.line.method())),
            protocol: Some(text(request.line.protocol())).filter(|protocol| !protocol.is_empty()),
            http_user_agent: request.headers.get("user-agent").map(text),
            http_refer: request.headers.get("referer").map(text),
            ..Self::default()
        }
    }

    pub(super) fn answered(self, response: &http::Response) -> Self {
        let media_type =
            response.headers.get("content-type").and_then(|value| value.split(|&byte| byte == b';').next());
        Self {
            status: response.line.status(),
            http_content_type: media_type.map(text),
            redirect: response.headers.get("location").map(text),
            ..self
        }
    }
}

impl TlsRecord {
    pub(super) fn add_client(&mut self, hello: &ClientHello) {
        self.sni = hello.sni().map(text);
        self.ja3 = Some(Ja3 { hash: hello.ja3_hash(), string: text(hello.ja3_string().as_bytes()) });
        self.ja4 = Some(hello.ja4(Transport::Tcp));
    }

    pub(super) fn add_server(&mut self, hello: &ServerHello) {
        self.version = Some(hello.version().to_string());
        self.ja3s = Some(Ja3 { hash: hello.ja3s_hash(), string: text(hello.ja3s_string().as_bytes()) });
    }

    pub(super) fn add_certificate(&mut self, certificate: &Certificate) {
        let bounded = |field: Option<String>| field.map(|field| text(field.as_bytes()));
        self.subject = bounded(certificate.subject());
        self.issuerdn = bounded(certificate.issuer());
        self.serial = bounded(certificate.serial());
        self.fingerprint = Some(certificate.fingerprint());
        if let Some((from, until)) = certificate.validity() {
            (self.notbefore, self.notafter) = (date(from), date(until));
        }
    }
}
