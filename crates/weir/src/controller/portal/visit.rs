//! Where a request is from, and from which browser.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use subtle::ConstantTimeEq;
use weir_controller::portal::{Person, user_name};

use super::{Portal, Rebuff};
use crate::api::{is_literal_host, random_token};
use crate::controller::steward::sha256;

const COOKIE_LENGTH: usize = 43;

pub struct Visit {
    pub address: IpAddr,
    /// Whom a proxy has named.
    pub vouched: Option<Person>,
    /// Every browser has one. It is a session once the ledger has its digest.
    pub cookie: String,
    /// The browser does not have it yet.
    pub is_new: bool,
    is_secure: bool,
}

fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
    headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

/// With two, one may be the visitor's own.
fn only<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut all = values(headers, name);
    all.next().filter(|_| all.next().is_none())
}

/// The prefix has a browser refuse it from another host of the domain, and over plain HTTP.
fn cookie_name(is_secure: bool) -> &'static str {
    if is_secure { "__Host-weir" } else { "weir" }
}

impl Visit {
    pub fn new(portal: &Portal, peer: IpAddr, headers: &HeaderMap) -> Result<Self> {
        let (mut is_secure, mut vouched) = (portal.has_tls, None);
        if portal.proxies.is_empty() {
            // Any other name may be one that its owner has pointed at this machine.
            let is_own = portal.has_tls || only(headers, "host").is_some_and(is_literal_host);
            ensure!(is_own, Rebuff(StatusCode::FORBIDDEN, "without TLS, the host must be localhost or an address"));
        } else {
            let is_proxy = portal.proxies.iter().any(|net| net.contains(&peer));
            ensure!(is_proxy, Rebuff(StatusCode::FORBIDDEN, "this portal is reached only through its proxy"));
            vouched = Some(vouched_for(headers, portal)?);
            is_secure = only(headers, "x-forwarded-proto").map_or(is_secure, |scheme| scheme == "https");
        }
        let pairs =
            values(headers, "cookie").flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
        let mut own = pairs.filter(|&(name, value)| name == cookie_name(is_secure) && value.len() == COOKIE_LENGTH);
        let (cookie, is_new) = match own.next() {
            Some((_, value)) => (value.into(), false),
            None => (random_token()?, true),
        };
        Ok(Self { address: vouched.as_ref().map_or(peer, |person| person.address), vouched, cookie, is_new, is_secure })
    }

    pub fn session(&self) -> String {
        sha256(&self.cookie)
    }

    /// It is `Lax`, since a link from elsewhere would otherwise arrive without it, and have it replaced.
    pub fn set_cookie(&self, value: &str) -> (HeaderName, String) {
        let (name, secure) = (cookie_name(self.is_secure), if self.is_secure { "; Secure" } else { "" });
        (header::SET_COOKIE, format!("{name}={value}; Path=/; HttpOnly; SameSite=Lax{secure}"))
    }

    /// What this browser's forms bear, while this person uses it.
    pub fn token(&self, secret: &str, person: Option<&Person>) -> String {
        let text = format!("{} {}", self.cookie, person.map_or("", |person| &person.name));
        BASE64_URL_SAFE_NO_PAD
            .encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes()))
    }

    pub fn has_token(&self, secret: &str, person: Option<&Person>, token: &str) -> bool {
        self.token(secret, person).as_bytes().ct_eq(token.as_bytes()).into()
    }
}

fn vouched_for(headers: &HeaderMap, portal: &Portal) -> Result<Person> {
    let refusal = |words| Rebuff(StatusCode::FORBIDDEN, words);
    let name = only(headers, "x-forwarded-user").and_then(|name| user_name(name).ok());
    let name = name.ok_or(refusal("the proxy has not given one valid name in X-Forwarded-User"))?;
    ensure!(values(headers, "x-forwarded-groups").count() < 2, refusal("the proxy has sent X-Forwarded-Groups twice"));
    let claimed = Vec::from_iter(values(headers, "x-forwarded-groups").flat_map(|line| line.split(',')).map(str::trim));
    let file = portal.steward.file();
    let known = file.policy.portal.iter().flat_map(|portal| &portal.groups);
    let groups = known.filter(|group| claimed.contains(&group.as_str())).cloned().collect();
    // The proxy has added the last. Those before it are the visitor's word.
    let last = values(headers, "x-forwarded-for")
        .next_back()
        .and_then(|line| line.rsplit(',').next())
        .unwrap_or_default()
        .trim();
    let address = last.parse::<IpAddr>().or_else(|_| last.parse().map(|socket: SocketAddr| socket.ip()));
    let address = address.map_err(|_| refusal("the proxy has given no address in X-Forwarded-For"))?.to_canonical();
    Ok(Person { name, groups, address })
}

/// Refuses a form that a browser says is from another site.
pub fn ensure_own_page(headers: &HeaderMap) -> Result<(), Rebuff> {
    let is_host = |name: &str| {
        values(headers, "host").chain(values(headers, "x-forwarded-host")).any(|host| host.eq_ignore_ascii_case(name))
    };
    let is_own = match values(headers, "sec-fetch-site").next() {
        Some(site) => site == "same-origin",
        None => values(headers, "origin").all(|origin| origin.split_once("://").is_some_and(|(_, name)| is_host(name))),
    };
    is_own.then_some(()).ok_or(Rebuff(StatusCode::FORBIDDEN, "the form is from another site"))
}
