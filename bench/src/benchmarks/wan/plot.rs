//! The outages as an SVG picture: each setup's throughput over time, and under those the times to repair.

use std::ops::Range;

use weir_lab::wan::Trace;
use weir_lab::wan::trial::{BEFORE, Outage};

use super::repair::{MEASURES, Measure};
use super::testbed::MBITS;
use crate::report::median;

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 16.0;
const INK: &str = "#222";
const GRID: &str = "#ddd";
const SHADE: &str = "#f1f1f1";
const LINKS: [&str; 2] = ["#7fb2dd", "#f2b56b"];
const BAR: &str = "#a9c9a4";

/// The seconds that a trace shows, and those over which each of its points is a mean.
const SHOWN: Range<f64> = -BEFORE..2.5;
const BIN: f64 = 0.05;
const TOP_RATE: f64 = 2.5 * MBITS as f64;
const TRACE_HEIGHT: f64 = 164.0;
const LONGEST_TIME: f64 = 1.0;
const ROW_HEIGHT: f64 = 22.0;
const NAMES_WIDTH: f64 = 190.0;

/// A setup's name, and its turns.
type Named<'a> = (String, &'a [Outage]);

#[derive(Default)]
struct Picture(String);

/// Maps values onto a range of the picture. Those beyond it stay at its edge.
struct Axis {
    values: Range<f64>,
    places: Range<f64>,
}

pub fn draw(setups: &[Named]) -> String {
    let mut picture = Picture::default();
    picture.heading(
        MARGIN,
        24.0,
        "One download over two links, while the first is cut (Mbit/s over seconds; the first round)",
    );
    let corner = |nth: usize| (MARGIN + (nth % 2) as f64 * (WIDTH / 2.0 - 8.0), 40.0 + (nth / 2) as f64 * TRACE_HEIGHT);
    for (nth, (name, outages)) in setups.iter().enumerate() {
        outages.iter().take(1).for_each(|outage| picture.trace(corner(nth), name, outage));
    }
    picture.legend(corner(setups.len()));

    let top = corner(setups.len()).1 + TRACE_HEIGHT + 24.0;
    picture.heading(MARGIN, top, "Time to repair (seconds; the bar is the median, and each dot a round)");
    for (row, (name, _)) in setups.iter().enumerate() {
        picture.text(NAMES_WIDTH - 10.0, top + 36.0 + (row as f64 + 0.7) * ROW_HEIGHT, "end", name);
    }
    let width = (WIDTH - NAMES_WIDTH) / MEASURES.len() as f64;
    for (nth, measure) in MEASURES.iter().enumerate() {
        let left = NAMES_WIDTH + nth as f64 * width;
        picture.bars(
            &Axis { values: 0.0..LONGEST_TIME, places: left..left + width - 56.0 },
            top + 36.0,
            measure,
            setups,
        );
    }
    let height = top + 66.0 + setups.len() as f64 * ROW_HEIGHT;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' width='{WIDTH}' height='{height}' \
         font-family='sans-serif' font-size='12' fill='{INK}'>\n<rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
        picture.0
    )
}

impl Picture {
    fn trace(&mut self, (left, top): (f64, f64), name: &str, outage: &Outage) {
        let x = Axis { values: SHOWN, places: left + 34.0..left + WIDTH / 2.0 - 30.0 };
        let y = Axis { values: 0.0..TOP_RATE, places: top + TRACE_HEIGHT - 26.0..top + 22.0 };
        self.text(x.places.start, top + 16.0, "start", name);
        self.rectangle(x.at(0.0)..x.at(outage.restored), y.places.end..y.places.start, SHADE);
        for rate in [0, MBITS, 2 * MBITS] {
            self.line(&[x.places.start, x.places.end].map(|x| (x, y.at(rate.into()))), GRID);
            self.text(x.places.start - 6.0, y.at(rate.into()) + 4.0, "end", &rate.to_string());
        }
        for time in (-1..=5).map(|halves| f64::from(halves) / 2.0) {
            self.text(x.at(time), y.places.start + 15.0, "middle", &time.to_string());
        }
        let steps = |traces: &[Trace]| {
            let bins =
                (0..((SHOWN.end - SHOWN.start) / BIN).round() as u32).map(|nth| SHOWN.start + f64::from(nth) * BIN);
            Vec::from_iter(bins.flat_map(|start| {
                let rate = traces.iter().map(|trace| trace.mbits(start..start + BIN)).sum();
                [start, start + BIN].map(|time| (x.at(time), y.at(rate)))
            }))
        };
        // Each sum is partly hidden by the next, which stacks the links.
        for (link, colour) in LINKS.into_iter().enumerate() {
            let floor = [x.places.end, x.places.start].map(|x| (x, y.places.start));
            let outline = points(&[&steps(&outage.links[link..])[..], &floor].concat());
            self.0 += &format!("<polygon points='{outline}' fill='{colour}'/>\n");
        }
        self.line(&steps(std::slice::from_ref(&outage.client)), INK);
    }

    fn legend(&mut self, (left, top): (f64, f64)) {
        let (left, row) = (left + 34.0, |nth: u8| top + 34.0 + f64::from(nth) * 20.0);
        let areas =
            [(LINKS[0], "Data on the first link"), (LINKS[1], "Data on the second"), (SHADE, "The first is cut")];
        for ((colour, label), nth) in areas.into_iter().zip(0..) {
            self.rectangle(left..left + 24.0, row(nth) - 10.0..row(nth) + 2.0, colour);
            self.text(left + 32.0, row(nth), "start", label);
        }
        self.line(&[(left, row(3) - 4.0), (left + 24.0, row(3) - 4.0)], INK);
        self.text(left + 32.0, row(3), "start", &format!("What the client reads, in order (cut off at {TOP_RATE})"));
        self.text(left, row(4) + 4.0, "start", "Tunnels and BFD at 10 ms, unless the title says otherwise.");
    }

    fn bars(&mut self, x: &Axis, top: f64, measure: &Measure, setups: &[Named]) {
        let bottom = top + setups.len() as f64 * ROW_HEIGHT;
        self.text(x.places.start, top - 8.0, "start", &format!("Of {}", measure.name));
        for time in [0.0, LONGEST_TIME / 2.0, LONGEST_TIME] {
            self.line(&[(x.at(time), top), (x.at(time), bottom)], GRID);
            self.text(x.at(time), bottom + 15.0, "middle", &time.to_string());
        }
        for (row, (_, outages)) in setups.iter().enumerate() {
            let (samples, y) = (measure.samples(outages), top + (row as f64 + 0.5) * ROW_HEIGHT);
            let middle = median(&samples);
            self.rectangle(x.places.start..x.at(middle), y - 7.0..y + 7.0, BAR);
            self.0.extend(samples.iter().map(|&time| format!("<circle cx='{:.1}' cy='{y}' r='2'/>\n", x.at(time))));
            let label = if middle.is_finite() { format!("{middle:.2}") } else { "never".into() };
            self.text(x.places.end + 7.0, y + 4.0, "start", &label);
        }
    }

    fn heading(&mut self, x: f64, y: f64, text: &str) {
        self.0 += &format!("<text x='{x}' y='{y}' font-size='14' font-weight='bold'>{text}</text>\n");
    }

    fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        self.0 += &format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n");
    }

    fn line(&mut self, corners: &[(f64, f64)], colour: &str) {
        self.0 += &format!("<polyline points='{}' fill='none' stroke='{colour}'/>\n", points(corners));
    }

    fn rectangle(&mut self, x: Range<f64>, y: Range<f64>, colour: &str) {
        let size = format!("width='{:.1}' height='{:.1}'", x.end - x.start, y.end - y.start);
        self.0 += &format!("<rect x='{:.1}' y='{:.1}' {size} fill='{colour}'/>\n", x.start, y.start);
    }
}

impl Axis {
    fn at(&self, value: f64) -> f64 {
        let share = ((value - self.values.start) / (self.values.end - self.values.start)).clamp(0.0, 1.0);
        self.places.start + share * (self.places.end - self.places.start)
    }
}

fn points(corners: &[(f64, f64)]) -> String {
    Vec::from_iter(corners.iter().map(|(x, y)| format!("{x:.0},{y:.0}"))).join(" ")
}
