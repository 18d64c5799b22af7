//! Host names as rules and logs get them. What a packet says is not trusted to be one.

use std::sync::Arc;

/// The longest name that DNS can hold.
const MAX_HOST: usize = 253;

/// In lower case and without final dots. None if it is empty or too long, or has anything but visible ASCII.
pub fn clean(name: &[u8]) -> Option<Arc<str>> {
    let name = str::from_utf8(name).ok()?.trim_end_matches('.');
    let is_name = (1..=MAX_HOST).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic());
    is_name.then(|| name.to_ascii_lowercase().into())
}

/// The same for a name that may have a port behind it. The colons of an IPv6 address stay.
pub fn of_authority(authority: &[u8]) -> Option<Arc<str>> {
    let digits = authority.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    match &authority[..authority.len() - digits] {
        [name @ .., b':'] if name.ends_with(b"]") || !name.contains(&b':') => clean(name),
        _ => clean(authority),
    }
}
