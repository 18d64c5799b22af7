//! Numbers that go by names, so that they outlast a reload and are the same on every server.

use foldhash::HashSet;

/// A different number below `limit` for each name, of which there are far fewer. It is the name's checksum, unless a name
/// that sorts earlier has the same. Then it is the next that is no name's checksum.
pub fn by_name<'a>(names: impl Iterator<Item = &'a str>, limit: u32) -> Vec<u32> {
    let names: Vec<_> = names.collect();
    let mut numbers: Vec<_> = names.iter().map(|name| crc32c::crc32c(name.as_bytes()) % limit).collect();
    let (mut displaced, mut taken) = (Vec::from_iter(0..names.len()), HashSet::default());
    displaced.sort_by_key(|&at| names[at]);
    displaced.retain(|&at| !taken.insert(numbers[at]));
    for at in displaced {
        let mut later = (1..limit).map(|step| (numbers[at] + step) % limit);
        numbers[at] = later.find(|&number| taken.insert(number)).unwrap_or_default();
    }
    numbers
}
