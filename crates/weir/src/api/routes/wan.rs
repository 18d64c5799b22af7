//! A gateway's links and its proxy, as JSON and as metrics.

use axum::http::StatusCode;
use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::metrics::{Family, by, one};
use crate::api::call::{Call, Refusal, Reply};
use crate::control::{ProxyStatus, UplinkState, UplinkStatus, WanStatus};

/// The links of a gateway, and its proxy
#[utoipa::path(get, path = "/v1/wan", responses((status = OK, description = "The gateway now", body = WanStatus)))]
pub async fn status(call: Call) -> Reply {
    let none =
        || Refusal::new(StatusCode::NOT_FOUND, "the switch is no gateway: it has no policy with a section `wan`");
    call.json(move |daemon| daemon.wan_status().ok_or_else(none)).await
}

pub fn families(WanStatus { links, proxy }: &WanStatus) -> Vec<Family> {
    of_links(links).into_iter().chain(proxy.iter().flat_map(of_proxy)).collect()
}

fn of_links(links: &[UplinkStatus]) -> Vec<Family> {
    let named = |link: &UplinkStatus| ("link", link.name.clone());
    // What was not measured has no series, since 0 would look like a perfect link.
    let measured = |value: fn(&UplinkStatus) -> Option<f64>| {
        links.iter().filter_map(|link| Some((vec![named(link)], value(link)?))).collect()
    };
    let each = |value: fn(&UplinkStatus) -> u64| by("link", links.iter().map(|link| (&link.name, value(link))));
    let sample = |link, label, word: &str, value: u64| (vec![named(link), (label, word.to_owned())], value as f64);
    let states = links
        .iter()
        .flat_map(|link| UplinkState::ALL.map(|it| sample(link, "state", it.name(), (link.state == it).into())));
    let refused = links.iter().flat_map(|link| {
        [("bfd", link.refused_bfd), ("dhcp", link.refused_dhcp), ("tunnel", link.forged)]
            .map(|(what, count)| sample(link, "what", what, count))
    });
    vec![
        Family("wan_link_up", Gauge, "1 if the link is up", each(|link| (link.state == UplinkState::Up).into())),
        Family("wan_link_state", Gauge, "1 for the state that it is in", states.collect()),
        Family("wan_link_failures", Counter, "Times that it has gone down", each(|link| link.failures)),
        Family("wan_link_delay_seconds", Gauge, "There and back, over the last pings", measured(|link| link.delay)),
        Family("wan_link_jitter_seconds", Gauge, "How much the delay varies", measured(|link| link.jitter)),
        Family("wan_link_loss_ratio", Gauge, "The share of the last pings that was lost", measured(|link| link.loss)),
        Family("wan_link_received_bytes", Counter, "Bytes received", each(|link| link.rx_bytes)),
        Family("wan_link_sent_bytes", Counter, "Bytes sent", each(|link| link.tx_bytes)),
        Family("wan_link_refused_packets", Counter, "Packets that were forged or malformed", refused.collect()),
    ]
}

fn of_proxy(proxy: &ProxyStatus) -> Vec<Family> {
    let &ProxyStatus { open, called, answered, refused, failed, fallen_back, rx_bytes, tx_bytes } = proxy;
    let counts = [
        ("called", called),
        ("answered", answered),
        ("refused", refused),
        ("failed", failed),
        ("fallen_back", fallen_back),
    ];
    vec![
        Family("wan_proxy_open_connections", Gauge, "Connections that the proxy carries", one(open)),
        Family("wan_proxy_connections", Counter, "Connections, by what became of them", by("what", counts)),
        Family("wan_proxy_received_bytes", Counter, "Bytes from other gateways", one(rx_bytes)),
        Family("wan_proxy_sent_bytes", Counter, "Bytes to other gateways", one(tx_bytes)),
    ]
}
