//! The files of the web page. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

/// The page may reach nothing but this server, and no string can become markup or code in it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($kind:literal: $($name:literal)+,)+) => {
        [$($((concat!("/", $name), $kind, include_str!(concat!("../../page/", $name)))),+),+]
    };
}

pub fn of_switch() -> Router {
    router(include_str!("../../page/index.html"))
}

pub fn of_fabric() -> Router {
    router(include_str!("../../page/fabric.html"))
}

fn router(index: &'static str) -> Router {
    let index = ("/", "text/html; charset=utf-8", index);
    let others = files! {
        "text/css; charset=utf-8": "page.css",
        "image/svg+xml": "icon.svg",
        "text/javascript; charset=utf-8": "api.js" "connections.js" "detectors.js" "dom.js" "fabric.js" "format.js"
            "layout.js" "lists.js" "main.js" "map.js" "notices.js" "rates.js" "rounds.js" "topology.js" "wan.js" "why.js",
    };
    others.into_iter().chain([index]).fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)], text)))
    })
}
