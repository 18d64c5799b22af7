//! Clients of the API that come and go, not all of them politely.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::daemon::{body_of, request};
use super::weather::{PATIENCE, Weather};

const PERIOD: Duration = Duration::from_millis(600);
/// Of the impolite ones.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The streams that are left open and unread at each daemon. A number that varied would hide a leak of descriptors.
const IDLERS: usize = 3;
/// Outages do not explain so many calls of one route in a row without an answer.
const MAX_UNANSWERED: u32 = 15;

const WHY: &str = "/v1/why?client=198.18.0.1&server=198.18.0.2&service=tcp/80";
const OF_ALL: [&str; 6] = ["/v1/status", "/metrics", "/v1/alerts", "/v1/identities", "/v1/quarantine", WHY];
const OF_SWITCHES: [&str; 5] =
    ["/v1/status?rules=true", "/v1/connections", "/v1/conversations", "/v1/detectors", "/v1/history"];

/// `sockets` says of each daemon whether it is a switch. A daemon may be dead or frozen, so only whole answers are judged.
pub fn run(sockets: &[(PathBuf, bool)], answers: &AtomicU64, weather: &Weather, seed: u64) -> Result<()> {
    let (mut random, mut idlers) = (fastrand::Rng::with_seed(seed), BTreeMap::<_, Vec<_>>::new());
    let mut unanswered = BTreeMap::new();
    for ((socket, is_switch), _) in sockets.iter().cycle().zip(weather.beats(PERIOD)) {
        let routes = [&OF_ALL[..], if *is_switch { &OF_SWITCHES } else { &["/v1/topology"] }].concat();
        let route = routes[random.usize(..routes.len())];
        match random.u8(..8) {
            0 => drop(request(socket, route, TIMEOUT)),
            1 => drop(request(socket, "/v1/events", TIMEOUT).and_then(|mut stream| stream.read_exact(&mut [0; 2000]))),
            2 => {
                let idlers = idlers.entry(socket).or_default();
                idlers.extend(request(socket, "/v1/events", TIMEOUT));
                if idlers.len() > IDLERS {
                    idlers.remove(0);
                }
            }
            _ => {
                let answer = request(socket, route, PATIENCE).and_then(io::read_to_string).unwrap_or_default();
                // A daemon that is starting or ending may say so, and a controller is a standby at first.
                if answer.contains("\r\n\r\n") && !matches!(answer.split(' ').nth(1), Some("409" | "503")) {
                    body_of(&answer).with_context(|| format!("{} was asked for {route}", socket.display()))?;
                    answers.fetch_add(1, Relaxed);
                    unanswered.remove(&(socket, route));
                } else {
                    let calls = unanswered.entry((socket, route)).or_insert(0);
                    *calls += 1;
                    ensure!(*calls < MAX_UNANSWERED, "{} no longer answers {route}", socket.display());
                }
            }
        }
    }
    Ok(())
}
