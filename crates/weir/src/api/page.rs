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
    router("switch", "run", "main.js", include_str!("../../page/switch.html"))
}

pub fn of_fabric() -> Router {
    router("controller", "controller", "fabric.js", include_str!("../../page/fabric.html"))
}

/// `subject` is what the page is about, and `command` what starts that.
fn router(subject: &str, command: &str, script: &str, panels: &str) -> Router {
    let blanks = [("{subject}", subject), ("{command}", command), ("{script}", script), ("{panels}", panels)];
    let frame = include_str!("../../page/frame.html").to_owned();
    let index = blanks.into_iter().fold(frame, |page, (blank, text)| page.replace(blank, text));
    // It is made once, for a server that lasts as long as the process.
    let index = ("/", "text/html; charset=utf-8", &*index.leak());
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
