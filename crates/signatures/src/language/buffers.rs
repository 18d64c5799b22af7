//! The names of buffers and transforms.

use weir_wire::numbers::ip;

use super::values::{Parsed, bare, hex};
use crate::pcre::Regex;
use crate::rule::Buffer::{self, *};
use crate::rule::Transform;

/// A keyword that names the buffer for those behind it.
pub fn sticky(keyword: &str) -> Option<Buffer> {
    Some(match keyword {
        "pkt_data" | "raw_data" => Payload,
        "ipv4.hdr" => IpHeader(false),
        "ipv6.hdr" => IpHeader(true),
        "tcp.hdr" => TransportHeader(ip::TCP),
        "udp.hdr" => TransportHeader(ip::UDP),
        "icmpv4.hdr" => TransportHeader(ip::ICMP),
        "icmpv6.hdr" => TransportHeader(ip::ICMPV6),
        "http.request_line" | "http_request_line" => RequestLine,
        "http.method" => Method,
        "http.uri" | "http.uri.normalized" => Uri,
        "http.uri.raw" => RawUri,
        "http.protocol" | "http_protocol" => Protocol,
        "http.response_line" | "http_response_line" => ResponseLine,
        "http.stat_code" => StatusCode,
        "http.stat_msg" => StatusMessage,
        "http.start" | "http_start" => Start,
        "http.header" => Headers,
        "http.header.raw" => RawHeaders,
        "http.header_names" | "http_header_names" => HeaderNames,
        "http.request_header" => EachRequestHeader,
        "http.response_header" => EachResponseHeader,
        "http.user_agent" => RequestField("user-agent"),
        "http.accept" | "http_accept" => RequestField("accept"),
        "http.accept_enc" | "http_accept_enc" => RequestField("accept-encoding"),
        "http.accept_lang" | "http_accept_lang" => RequestField("accept-language"),
        "http.referer" | "http_referer" => RequestField("referer"),
        "http.server" => ResponseField("server"),
        "http.location" => ResponseField("location"),
        "http.connection" | "http_connection" => Field("connection"),
        "http.content_type" | "http_content_type" => Field("content-type"),
        "http.content_len" | "http_content_len" => Field("content-length"),
        "http.cookie" => Cookie,
        "http.host" => Host,
        "http.host.raw" => RawHost,
        "http.request_body" => RequestBody,
        "http.response_body" => ResponseBody,
        "file.data" | "file_data" => File,
        "tls.sni" | "tls_sni" => Sni,
        "tls.alpn" => Alpn,
        "tls.random" => Random,
        "tls.random_time" => RandomTime,
        "tls.random_bytes" => RandomBytes,
        "ja3.hash" | "ja3_hash" => Ja3Hash,
        "ja3.string" | "ja3_string" => Ja3String,
        "ja3s.hash" | "ja3s_hash" => Ja3sHash,
        "ja3s.string" | "ja3s_string" => Ja3sString,
        "ja4.hash" | "ja4_hash" => Ja4,
        "quic.sni" => QuicSni,
        "tls.cert_subject" | "tls_cert_subject" => Subject,
        "tls.cert_issuer" | "tls_cert_issuer" => Issuer,
        "tls.cert_serial" | "tls_cert_serial" => Serial,
        "tls.cert_fingerprint" | "tls_cert_fingerprint" => Fingerprint,
        "tls.subjectaltname" => AltNames,
        "tls.certs" => Certificates,
        "dns.query" | "dns_query" => DnsQuery,
        "dns.queries.rrname" | "dns.query.name" => DnsQuestions,
        "dns.answers.rrname" | "dns.answer.name" => DnsAnswers,
        "dns.authorities.rrname" => DnsAuthorities,
        "dns.additionals.rrname" => DnsAdditionals,
        "ssh.proto" | "ssh_proto" => SshProtocol,
        "ssh.software" | "ssh_software" => SshSoftware,
        _ => return None,
    })
}

/// The keywords that move the content before them to a buffer, and the letters that do so for an expression.
const MODIFIERS: &[(&str, char, Buffer)] = &[
    ("http_uri", 'U', Uri),
    ("http_raw_uri", 'I', RawUri),
    ("http_method", 'M', Method),
    ("http_header", 'H', Headers),
    ("http_raw_header", 'D', RawHeaders),
    ("http_cookie", 'C', Cookie),
    ("http_raw_cookie", 'K', Cookie),
    ("http_user_agent", 'V', RequestField("user-agent")),
    ("http_host", 'W', Host),
    ("http_raw_host", 'Z', RawHost),
    ("http_client_body", 'P', RequestBody),
    ("http_server_body", 'Q', ResponseBody),
    ("http_stat_code", 'S', StatusCode),
    ("http_stat_msg", 'Y', StatusMessage),
];

pub fn modifier(keyword: &str) -> Option<Buffer> {
    MODIFIERS.iter().find(|modifier| modifier.0 == keyword).map(|modifier| modifier.2)
}

pub fn by_letter(letter: char) -> Option<Buffer> {
    MODIFIERS.iter().find(|modifier| modifier.1 == letter).map(|modifier| modifier.2)
}

pub fn transform(keyword: &str, value: &str) -> Parsed<Option<Transform>> {
    Ok(Some(match (keyword, bare(value)) {
        ("dotprefix", "") => Transform::DotPrefix,
        ("to_lowercase", "") => Transform::Lowercase,
        ("to_uppercase", "") => Transform::Uppercase,
        ("strip_whitespace", "") => Transform::StripWhitespace,
        ("compress_whitespace", "") => Transform::CompressWhitespace,
        ("url_decode", "") => Transform::UrlDecode,
        ("header_lowercase", "") => Transform::HeaderLowercase,
        ("strip_pseudo_headers", "") => Transform::StripPseudoHeaders,
        ("to_md5", "") => Transform::Md5,
        ("to_sha1", "") => Transform::Sha1,
        ("to_sha256", "") => Transform::Sha256,
        ("pcrexform", pattern) => Transform::Capture(Regex::new(pattern.as_bytes(), 0)?),
        ("xor", key) => {
            Transform::Xor(Some(hex(key.as_bytes())?).filter(|key| !key.is_empty()).ok_or("the key is empty")?)
        }
        _ => return Ok(None),
    }))
}
