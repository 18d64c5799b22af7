use super::*;
use crate::watch::sim::{self, ms};

const HEADERS: usize = 14 + 40;
const PREFERRED: [u32; 2] = [VALID_LIFETIME, PREFERRED_LIFETIME];
const DEPRECATED: [u32; 2] = [VALID_LIFETIME, 0];

/// Link N takes only subnet N.
fn wan(subnets: u16) -> Wan {
    let net = |number| format!("fd00:1:{number}::1/64").parse::<IpNet>().unwrap();
    let link = |number| Uplink { from: vec![net(number).trunc()], ..sim::watch(0).link };
    let addresses = ["10.1.0.1/24".parse().unwrap()].into_iter().chain((0..subnets).map(net)).collect();
    Wan { addresses, advertises: true, links: vec![link(0), link(1)], ..Wan::default() }
}

fn next(advertiser: &mut Advertiser) -> (Instant, Vec<u8>) {
    let due = advertiser.deadline().unwrap();
    assert_eq!(advertiser.poll(due - ms(1)), None);
    (due, advertiser.poll(due).unwrap())
}

fn lifetimes(frame: &[u8]) -> Vec<[u32; 2]> {
    let word = |option: &[u8], at| u32::from_be_bytes(*option[at..].first_chunk().unwrap());
    frame[HEADERS + 24..].chunks(32).map(|option| [word(option, 4), word(option, 8)]).collect()
}

fn solicitation(from: &str, options: &[u8]) -> Draft {
    Draft::icmp(from.parse().unwrap(), "ff02::2".parse().unwrap(), SOLICITATION, 0, 0).ttl(255).payload(options)
}

#[test]
fn an_advertisement_is_laid_out_as_the_rfc_says() {
    let (now, wan) = (Instant::now(), wan(1));
    let mut advertiser = Advertiser::new(now);
    advertiser.update(&wan, &[], now);
    let frame = advertiser.poll(now).unwrap();
    assert_eq!(frame[..12], [[0x33, 0x33, 0, 0, 0, 1], wan.mac()].concat());
    assert_eq!((frame[21], &frame[22..24]), (255, &[0xfe, 0x80][..]));
    let fixed = [64, 0, 0x07, 0x08, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1];
    let prefix = [3, 4, 64, 0xc0, 0, 0, 0x15, 0x18, 0, 0, 0x0a, 0x8c, 0, 0, 0, 0, 0xfd, 0, 0, 1];
    assert_eq!(frame[HEADERS..HEADERS + 2], [134, 0]);
    assert_eq!(frame[HEADERS + 4..], [&fixed[..], &wan.mac(), &prefix, &[0; 12]].concat());
}

#[test]
fn a_change_is_sent_soon_and_three_times() {
    let mut now = Instant::now();
    let mut advertiser = Advertiser::new(now);
    advertiser.update(&wan(2), &[], now);
    assert_eq!(lifetimes(&advertiser.poll(now).unwrap()), [PREFERRED; 2]);
    advertiser.update(&wan(2), &[1], now);
    for (least, most) in [(3000, 3000), REPEAT_INTERVAL, REPEAT_INTERVAL, INTERVAL, INTERVAL] {
        let (due, frame) = next(&mut advertiser);
        assert!((ms(least)..=ms(most)).contains(&(due - now)));
        assert_eq!(lifetimes(&frame), [DEPRECATED, PREFERRED]);
        now = due;
        advertiser.update(&wan(2), &[1], now);
    }
    advertiser.update(&wan(1), &[0], now);
    assert_eq!(lifetimes(&next(&mut advertiser).1), [PREFERRED, [0, 0]]);
    let later: Vec<_> = (0..32).map(|_| lifetimes(&next(&mut advertiser).1)).collect();
    assert_eq!((later[8].len(), later[31].len()), (2, 1));
}

#[test]
fn it_says_when_it_stops() {
    let (now, silent) = (Instant::now(), Wan { advertises: false, ..wan(1) });
    let mut advertiser = Advertiser::new(now);
    advertiser.update(&silent, &[0], now);
    assert_eq!(advertiser.deadline(), None);
    advertiser.update(&wan(1), &[0], now);
    advertiser.poll(now).unwrap();
    advertiser.update(&silent, &[0], now);
    for _ in 0..REPEATS {
        assert_eq!(next(&mut advertiser).1[HEADERS + 6..][..2], [0, 0]);
    }
    assert_eq!(advertiser.deadline(), None);
}

#[test]
fn many_prefixes_take_several_frames() {
    let now = Instant::now();
    let mut advertiser = Advertiser::new(now);
    advertiser.update(&wan(40), &[], now);
    let frames: Vec<_> = std::iter::from_fn(|| advertiser.poll(now)).collect();
    assert!(frames.iter().all(|frame| frame.len() <= 14 + 1280));
    assert_eq!(frames.iter().flat_map(|frame| lifetimes(frame)).count(), 40);
}

#[test]
fn valid_solicitations_are_answered_at_a_bounded_rate() {
    let start = Instant::now();
    let mut advertiser = Advertiser::new(start);
    advertiser.update(&wan(1), &[], start);
    let now = (0..REPEATS).map(|_| next(&mut advertiser).0).max().unwrap() + LEAST_GAP;
    let (periodic, source) = (advertiser.deadline(), [1, 1, 2, 0, 0, 0, 0, 9]);
    let valid = solicitation("fe80::9", &source);
    let mut damaged = valid.finish();
    damaged[HEADERS + 12] ^= 1;
    let invalid =
        [valid.clone().ttl(64), solicitation("::", &source), solicitation("fe80::9", &[1, 0, 0, 0, 0, 0, 0, 0])];
    for frame in invalid.iter().map(Draft::finish).chain([damaged, Vec::new()]) {
        advertiser.solicited(&frame, now);
    }
    assert_eq!(advertiser.deadline(), periodic);
    advertiser.solicited(&solicitation("::", &[]).finish(), now);
    let (answered, _) = next(&mut advertiser);
    assert!(answered <= now + ms(500));
    (0..20).for_each(|_| advertiser.solicited(&valid.finish(), answered));
    assert!((ms(3000)..=ms(3500)).contains(&(next(&mut advertiser).0 - answered)));
}
