//! The portal's HTML. Whatever is not written in this file goes through [`Text`].

use std::fmt::{self, Display, Write};

use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use weir_controller::portal::{Grant, Person};
use weir_policy::{Offer, Rule};

use crate::controller::steward::View;
use crate::output::counted;

pub const STYLE: &str = include_str!("portal.css");
pub const ICON: &str = include_str!("../../../page/icon.svg");
const TITLE: &str = "Network services";
const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// The times to choose from, besides an offer's longest.
const TIMES: [u64; 7] = [15 * MINUTE, HOUR, 4 * HOUR, 8 * HOUR, DAY, 7 * DAY, 30 * DAY];
/// Of others' requests and grants.
const MAX_SHOWN: usize = 200;

/// Stays text, between tags and in a quoted attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(character)),
            _ => out.write_char(character),
        })
    }
}

pub struct Page<'a> {
    pub view: View<'a>,
    pub token: &'a str,
    /// Why what was asked has not been done.
    pub notice: Option<&'a str>,
    pub has_accounts: bool,
}

pub fn failure(error: &anyhow::Error) -> Response {
    let (status, words) = super::explain(error);
    let html = document(TITLE, "", Some(&words), r#"<p><a href="./">Try again</a></p>"#);
    (status, [(header::CONNECTION, "close")], Html(html)).into_response()
}

fn document(title: &str, corner: &str, notice: Option<&str>, main: &str) -> String {
    let notice = notice.map(|words| format!(r#"<p id="notice" role="alert">{}.</p>"#, Text(words))).unwrap_or_default();
    let title = Text(title);
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><link rel="stylesheet" href="portal.css"><link rel="icon" href="icon.svg"></head>
<body><header><h1><a href="./">{title}</a></h1>{corner}</header>
<main>{notice}{main}</main></body></html>
"#
    )
}

/// In its two largest units.
fn length(seconds: u64) -> String {
    let parts = [
        (seconds / DAY, "day"),
        (seconds % DAY / HOUR, "hour"),
        (seconds % HOUR / MINUTE, "minute"),
        (seconds % MINUTE, "second"),
    ];
    let largest = parts.into_iter().skip_while(|part| part.0 == 0).take(2).filter(|part| part.0 > 0);
    Vec::from_iter(largest.map(|(count, unit)| counted(count as usize, unit))).join(" ")
}

fn section(id: &str, heading: &str, items: impl Iterator<Item = String>) -> String {
    match String::from_iter(items) {
        items if items.is_empty() => items,
        items => format!(r#"<section id="{id}"><h2>{heading}</h2><ul>{items}</ul></section>"#),
    }
}

/// `class` is `on`, `waiting` or `off`.
fn item(rule: &str, offer: &Offer, class: &str, state: &str, forms: &str) -> String {
    let about = offer.description.as_deref().map(|text| format!("<p>{}</p>", Text(text))).unwrap_or_default();
    format!(
        r#"<li class="{class}"><div><h3>{}</h3>{about}<p class="state">{}</p></div>{forms}</li>"#,
        Text(rule),
        Text(state)
    )
}

impl Page<'_> {
    pub fn render(&self, person: Option<&Person>) -> String {
        let title = self.view.policy.portal.as_ref().and_then(|portal| portal.title.as_deref()).unwrap_or(TITLE);
        let Some(person) = person else {
            let fields = r#"<h2>Sign in</h2>
<label>Name <input name="name" autocomplete="username" autocapitalize="none" required autofocus></label>
<label>Password <input name="password" type="password" autocomplete="current-password" required></label>
<button class="first">Sign in</button>"#;
            return document(
                title,
                "",
                self.notice,
                &format!(r#"<div id="entrance">{}</div>"#, self.form("sign-in", fields)),
            );
        };
        let leave = if self.has_accounts { self.form("sign-out", "<button>Sign out</button>") } else { String::new() };
        let corner = format!(r#"<p id="who"><b>{}</b> at {}</p>{leave}"#, Text(&person.name), person.address);
        document(title, &corner, self.notice, &self.lists(person))
    }

    fn lists(&self, person: &Person) -> String {
        let View { ledger, policy, now } = self.view;
        let (own, others): (Vec<_>, Vec<_>) =
            ledger.standing(policy, now).partition(|(grant, _)| grant.user == person.name);
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|(grant, _)| grant.address == person.address);
        let others = others.into_iter().filter(|(_, offer)| offer.is_approved_by(&person.groups));
        let (waiting, approved): (Vec<_>, Vec<_>) = others.partition(|(grant, _)| grant.since.is_none());
        let offered = policy.offers().filter(|(_, offer)| offer.is_for(&person.groups));
        let services = offered.map(|(rule, offer)| match here.iter().find(|(grant, _)| *grant.rule == *rule.name) {
            Some((grant, _)) => self.grant(grant, offer, person),
            None => self.offer(rule, offer, person),
        });
        let grants = |id, heading, all: &[(&Grant, &Offer)]| {
            section(id, heading, all.iter().take(MAX_SHOWN).map(|(grant, offer)| self.grant(grant, offer, person)))
        };
        let lists = [
            grants("waiting", "For you to decide", &waiting),
            section("services", "Services at this address", services),
            grants("elsewhere", "At your other addresses", &elsewhere),
            grants("approved", "Approved for others", &approved),
        ];
        Some(lists.concat())
            .filter(|lists| !lists.is_empty())
            .unwrap_or_else(|| "<p>No service is offered to you.</p>".into())
    }

    fn offer(&self, rule: &Rule, offer: &Offer, person: &Person) -> String {
        if !rule.may_serve(person.address) {
            return item(&rule.name, offer, "off", "Not available at this address", "");
        }
        let (longest, name) = (offer.longest.as_secs(), Text(&rule.name));
        let times = TIMES.into_iter().filter(|&time| time < longest).chain([longest]);
        let option = |time| {
            let selected = if time == longest.min(HOUR) { " selected" } else { "" };
            format!(r#"<option value="{time}"{selected}>{}</option>"#, length(time))
        };
        let (state, button) = match offer.approvers.is_empty() {
            true => ("Off".into(), "Turn on"),
            false => (format!("Off. Needs approval by {}", offer.approvers.join(" or ")), "Ask"),
        };
        let fields = format!(
            r#"<input type="hidden" name="rule" value="{name}"><select name="seconds" aria-label="Time for {name}">{}</select><button class="first">{button}</button>"#,
            String::from_iter(times.map(option))
        );
        item(&rule.name, offer, "off", &state, &self.form("request", &fields))
    }

    fn grant(&self, grant: &Grant, offer: &Offer, person: &Person) -> String {
        let button = |action, class, words| {
            let fields = format!(
                r#"<input type="hidden" name="grant" value="{}"><button class="{class}">{words}</button>"#,
                grant.id
            );
            self.form(action, &fields)
        };
        let (is_own, Grant { user, address, .. }) = (grant.user == person.name, grant);
        let whose = match is_own {
            true if *address == person.address => String::new(),
            true => format!(", at {address}"),
            false => format!(", for {user} at {address}"),
        };
        let (class, state, forms) = match grant.until(offer) {
            Some(until) => (
                "on",
                format!("On for another {}", length(until.saturating_sub(self.view.now))),
                button("end", "", "Turn off"),
            ),
            None if is_own => ("waiting", "Waiting for approval".into(), button("end", "", "Cancel")),
            None => (
                "waiting",
                format!("Asked for {}", length(grant.seconds)),
                button("approve", "first", "Approve") + &button("end", "", "Refuse"),
            ),
        };
        item(&grant.rule, offer, class, &(state + &whose), &forms)
    }

    fn form(&self, action: &str, fields: &str) -> String {
        let token = Text(self.token);
        format!(
            r#"<form method="post" action="{action}"><input type="hidden" name="token" value="{token}">{fields}</form>"#
        )
    }
}
