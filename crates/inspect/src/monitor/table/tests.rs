use super::reading::LEVELS_READ;
use super::room::MAX_BYTES;
use super::*;
use crate::monitor::{Distinct, Ring, window};

fn table<G: Gauge>(threshold: f64) -> Table<G> {
    let mut table = Table::new(window(1.0), Thresholds { lowest: threshold, highest: threshold });
    table.advance(100);
    table
}

fn key(number: u32) -> Key {
    Key { address: Address::from_v4(number), port: None }
}

fn see<G: Gauge>(table: &mut Table<G>, number: u32, item: u64) {
    table.add(table.slot, key(number), Sample { item, amount: 1 });
    assert!(table.gauges.len() <= MAX_KEYS && table.bytes() <= MAX_BYTES);
}

#[test]
fn a_reading_finds_an_alarm_behind_a_crowd_and_falls_with_time() {
    let mut table =
        Table::<Ring>::new(Shape { by: By::Source, ..window(1.0) }, Thresholds { lowest: 5.0, highest: 5.0 });
    table.advance(100);
    (1..10_000).chain([7, 7]).chain([10_000; 6]).for_each(|number| see(&mut table, number, 0));
    let (levels, is_partial) = table.highest(0, None);
    let highest: Vec<_> = levels.iter().map(|level| (level.address, level.value)).take(2).collect();
    assert_eq!(highest, [(Some([0, 0, 39, 16].into()), 6.0), (Some([0, 0, 0, 7].into()), 3.0)]);
    assert_eq!((levels.len(), is_partial), (LEVELS_READ, true));
    assert_eq!(table.highest(table.shape.end_of(116), None).0, []);
}

#[test]
fn a_flood_of_new_keys_does_not_wash_out_a_heavier_one() {
    let mut table = table::<Ring>(39.0);
    for number in 1..=400_000 {
        see(&mut table, number, 0);
        if number % 10_000 == 0 {
            see(&mut table, 0, 0);
        }
    }
    assert!(table.evictions > 3);
    assert_eq!(table.alarms.level(&key(0)), Some(40.0));
}

#[test]
fn a_newcomer_to_a_flooded_table_is_caught() {
    let mut table = table::<Distinct>(20.0);
    for number in 1..=400_000 {
        see(&mut table, number, 0);
        if number > 200_000 && number % 5_000 == 0 {
            see(&mut table, 0, number.into());
        }
    }
    assert!(table.alarms.level(&key(0)).is_some());
}

#[test]
fn short_of_memory_gauges_keep_what_the_threshold_needs() {
    let mut table = table::<Distinct>(100.0);
    for number in 0..50 {
        (0..50_000).for_each(|item| see(&mut table, number, item));
    }
    assert!((0..50).all(|number| table.alarms.level(&key(number)).is_some()));
    assert_eq!(table.evictions, 0);
}

#[test]
fn a_trimmed_gauge_keeps_its_newest_items() {
    let mut table = table::<Distinct>(100.0);
    (0..98_000).for_each(|item| see(&mut table, 0, item));
    table.advance(110);
    (100_000..101_000).for_each(|item| see(&mut table, 0, item));
    assert!(table.gauges[0].weight() < 70_000);
    table.advance(120);
    assert_eq!(table.alarms.level(&key(0)), Some(1000.0));
}

#[test]
fn a_quiet_table_gives_its_memory_back_and_asks_for_no_more_ticks() {
    let mut table = table::<Distinct>(5.0);
    (0..10_000).for_each(|item| see(&mut table, item % 1000, item.into()));
    table.sweep(table.next_sweep());
    assert_eq!((table.bytes(), table.gauges.capacity(), table.alarms.levels.capacity()), (0, 0, 0));
    assert_eq!(table.next_sweep(), NEVER);
}
