//! `guard` of `fabric`.

use weir_openflow::Parsed;

use crate::Guard;
use crate::parse::Node;
use crate::parse::node::number;
use crate::parse::time::duration;

const KEYS: &[&str] = &["threshold", "window", "new_hosts", "for"];
/// OpenFlow's timeouts have 16 bits.
const MAX_SECONDS: u16 = 18 * 3600;

pub fn read<'a>(node: &'a Node<'a>) -> Parsed<'a, Guard> {
    let default = Guard::default();
    if !node.is_map() {
        return Ok(Guard { is_on: node.switch().map_err(|_| node.expected("a map, or `off`"))?, ..default });
    }
    let fields = node.fields("`guard`", KEYS)?;
    let count = |key| fields.read(key, |node| number(node.text()?, "a number", Guard::THRESHOLDS));
    let window = fields.read("window", |node| {
        let window = Some(duration(node.text()?)?).filter(|window| Guard::WINDOWS.contains(window));
        window.ok_or_else(|| node.expected("a time from 100ms to 1h"))
    })?;
    let seconds = fields.read("for", |node| {
        let time = duration(node.text()?)?;
        let seconds = u16::try_from(time.as_secs()).ok().filter(|&it| it <= MAX_SECONDS && time.subsec_nanos() == 0);
        seconds.ok_or_else(|| node.expected("whole seconds, from 1s to 18h"))
    })?;
    Ok(Guard {
        is_on: true,
        window: window.unwrap_or(default.window),
        threshold: count("threshold")?.unwrap_or(default.threshold),
        new_hosts: count("new_hosts")?.unwrap_or(default.new_hosts),
        seconds: seconds.unwrap_or(default.seconds),
    })
}
