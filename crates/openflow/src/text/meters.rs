//! A meter: `meter=N,kbps|pktps[,burst][,stats],bands=type=drop,rate=N[,burst_size=N],type=…`.

use weir_engine::meters::{Band, Meter};

use super::error::{Fault, Parsed};
use super::rule::once;
use super::scan::Items;
use super::{unsupported, value};
use crate::message::numbers::meter;

const PARTS: [&str; 6] = ["meter", "kbps", "pktps", "burst", "stats", "bands"];

pub fn id(text: &str) -> Parsed<'_, u32> {
    if matches!(text, "controller" | "slowpath") {
        return Err(Fault::new(text, "virtual meters are not supported: packet-ins are limited for each port"));
    }
    value::number_within(text, 1..=meter::MAX.into()).map(|id| id as u32)
}

pub fn parse(text: &str) -> Parsed<'_, Meter> {
    let (mut items, mut id, mut counts_packets) = (Items::of(text), None, None);
    let (mut has_bursts, mut wants_stats) = (false, false);
    while items.prefix("bands").or_else(|| items.prefix("band")).is_none() {
        let lacks_bands = || Fault::new(text, "a meter needs bands").help("end it with bands=type=drop,rate=N");
        let item = items.next().ok_or_else(lacks_bands)??;
        match item.key {
            "meter" => once(&mut id, self::id(item.value)?, item)?,
            "kbps" | "pktps" if counts_packets.is_some() => {
                return Err(Fault::new(item.key, "a meter has one unit, `kbps` or `pktps`"));
            }
            "kbps" | "pktps" => counts_packets = item.bare().map(|()| Some(item.key == "pktps"))?,
            "burst" => has_bursts = item.bare().map(|()| true)?,
            "stats" => wants_stats = item.bare().map(|()| true)?,
            key => return Err(unsupported::field(key).unwrap_or_else(|| Fault::unknown(key, "part of a meter", PARTS))),
        }
    }
    let id = id.ok_or_else(|| Fault::new(text, "a meter needs `meter=N`, before its bands"))?;
    let counts_packets = counts_packets.ok_or_else(|| Fault::new(text, "a meter needs `kbps` or `pktps`"))?;
    let mut bands = vec![band(&mut items, has_bursts)?];
    while items.peek().is_some() {
        bands.push(band(&mut items, has_bursts)?);
    }
    Ok(Meter { id, counts_packets, has_bursts, wants_stats, bands, since: 0 })
}

/// Takes a `type`, and the items up to the next.
fn band<'a>(items: &mut Items<'a>, has_bursts: bool) -> Parsed<'a, Band> {
    let rest = items.rest();
    let kind = items.next().transpose()?.filter(|item| item.key == "type");
    let kind = kind.ok_or_else(|| Fault::expected(rest, "`type=drop` or `type=dscp_remark`"))?;
    let remarks = match kind.value {
        "drop" => false,
        "dscp_remark" => true,
        other => return Err(Fault::unknown(other, "type of band", ["drop", "dscp_remark"])),
    };
    let (mut rate, mut burst, mut remark) = (None, None, None);
    while let Some(key) = items.peek().filter(|key| *key != "type") {
        let item = items.item(key)?;
        let positive = |bits| value::number_within(item.value, 1..=value::ones(bits));
        match key {
            "rate" => once(&mut rate, positive(32)? as u32, item)?,
            "burst_size" if !has_bursts => return Err(Fault::new(key, "`burst_size` needs `burst` before the bands")),
            "burst_size" => once(&mut burst, positive(32)? as u32, item)?,
            "prec_level" if !remarks => return Err(Fault::new(key, "`prec_level` needs `type=dscp_remark`")),
            "prec_level" => once(&mut remark, positive(8)? as u8, item)?,
            _ => return Err(Fault::unknown(key, "part of a band", ["type", "rate", "burst_size", "prec_level"])),
        }
    }
    let lacks = |part: &str| Fault::new(kind.whole, format!("the band needs `{part}=N`"));
    match rate {
        None => Err(lacks("rate")),
        _ if has_bursts && burst.is_none() => Err(lacks("burst_size")),
        _ if remarks && remark.is_none() => Err(lacks("prec_level")),
        Some(rate) => Ok(Band { rate, burst: burst.unwrap_or(0), remark }),
    }
}
