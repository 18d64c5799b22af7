//! The page on which people turn on the services that are offered to them.
//!
//! It is forms and no script. A request becomes a [`Visit`] once it is known where it is from; a form must then bear a
//! token that is signed for that browser and that person. What is asked goes to the ledger, through the [`Steward`].

mod admin;
mod args;
pub mod fuzz;
mod page;
mod passwords;
mod visit;

use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use ipnet::IpNet;
use serde::Deserialize;
use weir_controller::portal::{Person, Refusal, Throttle};
use weir_wire::locks::lock;

use crate::output::note;
pub use admin::*;
pub use args::PortalArgs;
use passwords::Doorman;
use visit::Visit;

use super::steward::{Standby, Steward, View, sha256};
use crate::api::{Client, random_token, read_body};

const MAX_FORM: usize = 8 << 10;
const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, a browser would not say a form's origin.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

struct Portal {
    steward: Arc<Steward>,
    /// If there are any, they say who a visitor is.
    proxies: Vec<IpNet>,
    has_tls: bool,
    doorman: Doorman,
    /// Of each user, so that none can push the others out of the audit log.
    requests: Mutex<Throttle<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    token: String,
    name: String,
    password: String,
    rule: String,
    seconds: u64,
    grant: u64,
}

/// The error for a request that is not carried out, in words for the visitor.
#[derive(Debug)]
struct Rebuff(StatusCode, &'static str);

impl std::fmt::Display for Rebuff {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.1)
    }
}

impl std::error::Error for Rebuff {}

impl Portal {
    fn router(self) -> Router {
        let portal = Arc::new(self);
        Router::new().fallback(async move |request: Request| {
            let mut response = portal.serve(request).await.unwrap_or_else(|error| page::failure(&error));
            for (name, value) in HEADERS {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            response
        })
    }

    async fn serve(self: Arc<Self>, request: Request) -> Result<Response> {
        let (head, body) = request.into_parts();
        let client = head.extensions.get::<Arc<Client>>().cloned();
        let peer =
            client.as_ref().and_then(|client| client.peer).ok_or_else(|| anyhow!("the request has no client"))?;
        let visit = Visit::new(&self, peer, &head.headers)?;
        let form = match (head.method, head.uri.path()) {
            (Method::GET | Method::HEAD, "/") => None,
            (Method::GET, "/portal.css") => {
                return Ok(([(header::CONTENT_TYPE, "text/css")], page::STYLE).into_response());
            }
            (Method::GET, "/icon.svg") => {
                return Ok(([(header::CONTENT_TYPE, "image/svg+xml")], page::ICON).into_response());
            }
            (Method::POST, "/sign-in" | "/sign-out" | "/request" | "/approve" | "/end") => {
                visit::ensure_own_page(&head.headers)?;
                let form =
                    read_body(body, MAX_FORM).await.ok().and_then(|body| serde_urlencoded::from_bytes(&body).ok());
                Some(form.ok_or(Rebuff(StatusCode::BAD_REQUEST, "the form cannot be read"))?)
            }
            _ => return Err(Rebuff(StatusCode::NOT_FOUND, "there is no such page").into()),
        };
        let answer = move || {
            // It keeps its seat even if it hangs up, which bounds the threads.
            let _seated = client;
            match form.map(|form| self.act(&visit, head.uri.path(), &form)) {
                None => self.show(&visit, StatusCode::OK, None),
                Some(Ok(response)) => Ok(response),
                Some(Err(error)) => {
                    let (status, words) = explain(&error);
                    self.show(&visit, status, Some(&words))
                }
            }
        };
        tokio::task::spawn_blocking(answer).await?
    }

    fn person(&self, visit: &Visit, view: View) -> Option<Person> {
        match self.proxies.is_empty() {
            true => view.ledger.signed_in(&visit.session(), visit.address, view.now),
            false => visit.vouched.clone(),
        }
    }

    fn show(&self, visit: &Visit, status: StatusCode, notice: Option<&str>) -> Result<Response> {
        let html = self.steward.consult(|view| {
            let person = self.person(visit, view);
            let token = visit.token(&view.ledger.secret, person.as_ref());
            page::Page { view, token: &token, notice, has_accounts: self.proxies.is_empty() }.render(person.as_ref())
        })?;
        let cookie = visit.is_new.then(|| [visit.set_cookie(&visit.cookie)]);
        Ok((status, cookie, Html(html)).into_response())
    }

    fn act(&self, visit: &Visit, path: &str, form: &Form) -> Result<Response> {
        let (is_signed, now) = self.steward.consult(|view| {
            (visit.has_token(&view.ledger.secret, self.person(visit, view).as_ref(), &form.token), view.now)
        })?;
        anyhow::ensure!(is_signed, Rebuff(StatusCode::FORBIDDEN, "the form was out of date: try again"));
        let home = Redirect::to("./");
        if path == "/sign-in" {
            anyhow::ensure!(self.proxies.is_empty(), Rebuff(StatusCode::NOT_FOUND, "this portal has no passwords"));
            // A cookie that somebody else has planted must not become a session.
            let cookie = random_token()?;
            self.doorman.sign_in(&self.steward, &form.name, &form.password, visit.address, &sha256(&cookie), now)?;
            return Ok(([visit.set_cookie(&cookie)], home).into_response());
        }
        self.steward.commit(|view @ View { ledger, policy, now }| {
            let person = self.person(visit, view).ok_or(Refusal::SignedOut)?;
            match path {
                "/request" => {
                    let change = ledger.request(policy, &person, &form.rule, form.seconds, now)?;
                    lock(&self.requests).take(person.name, now).map(|()| change)
                }
                "/approve" => ledger.approve(policy, &person, form.grant, now),
                "/end" => ledger.end(policy, &person, form.grant, now),
                _ => Ok(ledger.sign_out(&visit.session())),
            }
        })?;
        Ok(home.into_response())
    }
}

pub fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::NoSuchGrant | Refusal::NoSuchUser => StatusCode::NOT_FOUND,
        Refusal::NotOffered | Refusal::WrongAddress | Refusal::OwnRequest | Refusal::SignedOut => StatusCode::FORBIDDEN,
        Refusal::WrongTime | Refusal::BadName | Refusal::NoSuchGroup(_) => StatusCode::BAD_REQUEST,
        Refusal::AlreadyAsked | Refusal::Full(..) => StatusCode::CONFLICT,
        Refusal::TooOften => StatusCode::TOO_MANY_REQUESTS,
    }
}

/// A visitor learns nothing of the controllers or the store.
fn explain(error: &anyhow::Error) -> (StatusCode, String) {
    if let Some(Rebuff(status, words)) = error.downcast_ref() {
        return (*status, (*words).into());
    } else if let Some(refusal) = error.downcast_ref::<Refusal>() {
        return (status_of(refusal), refusal.to_string());
    } else if !error.is::<Standby>() {
        note(format_args!("warning: the portal: {error:#}"));
    }
    (StatusCode::SERVICE_UNAVAILABLE, "the portal is not available here just now: try again in a moment".into())
}
