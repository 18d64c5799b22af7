//! The plans as one picture, each graph with its reasons below it.

use super::layout::Layout;
use super::report::{Report, Wait, Way};
use super::text;

const STYLE: &str = "\
text{font:13px monospace;fill:#1f2937}\
.title{font-size:16px;font-weight:bold}.name{font-weight:bold}.quiet{fill:#6b7280}.advice{fill:#b45309}\
.name,.middle,.number{text-anchor:middle}.number{font-size:10px}\
rect,circle{fill:#fff;stroke:#6b7280;stroke-width:1.2}\
.page{stroke:none}.critical{fill:#dbeafe;stroke:#1d4ed8}.mirror,.merge{stroke:#047857;stroke-width:2}.mirror{fill:#047857}\
path{fill:none;stroke:#6b7280;stroke-width:1.4}.chosen{stroke-dasharray:5 4}.head{fill:#6b7280;stroke:none}";

const LEGEND: &str = "Blue: the longest path. Green dot: mirror. Green ring: merge. Dashed: a wait that is not needed.";

// In pixels.
const MARGIN: f64 = 24.0;
const LINE: f64 = 20.0;
/// Somewhat more than a character of any usual monospaced font takes.
const CHARACTER: f64 = 8.0;
const TITLE_CHARACTER: f64 = 10.0;
const BOX_HEIGHT: f64 = 44.0;
const ROW: f64 = 60.0;
const GAP: f64 = 96.0;
/// The straight piece at each side of a box, at whose end edges part or meet.
const STUB: f64 = 16.0;

#[derive(Default)]
struct Picture {
    body: String,
    right: f64,
    bottom: f64,
}

pub fn draw(report: &Report) -> String {
    let mut picture = Picture::default();
    for (name, chain) in &report.chains {
        picture.bottom += LINE;
        picture.line("title", &format!("Chain {name}"));
        picture.line("quiet", &text::overhead(chain));
        for (title, way) in chain.ways() {
            picture.bottom += LINE / 2.0;
            picture.line("", &format!("{title}: {}", text::summary(way)));
            picture.graph(way);
            for (index, wait) in drawn(way).iter().enumerate() {
                picture.line("", &format!("{}. {}", index + 1, text::wait(wait)));
            }
            text::remarks(way).iter().for_each(|remark| picture.line("", remark));
        }
        text::advice(&chain.advice).iter().for_each(|advice| picture.line("advice", advice));
    }
    picture.bottom += LINE;
    picture.line("quiet", LEGEND);
    let (width, height) = (picture.right + MARGIN, picture.bottom + MARGIN);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}'>\n\
         <style>{STYLE}</style>\n<rect class='page' width='{width}' height='{height}'/>\n{}</svg>\n",
        picture.body
    )
}

impl Picture {
    fn line(&mut self, class: &str, words: &str) {
        self.bottom += LINE;
        let character = if class == "title" { TITLE_CHARACTER } else { CHARACTER };
        self.right = self.right.max(MARGIN + columns(words) * character);
        self.text(class, (MARGIN, self.bottom), words);
    }

    fn text(&mut self, class: &str, (x, y): (f64, f64), words: &str) {
        self.body += &format!("<text class='{class}' x='{x}' y='{y}'>{}</text>\n", escaped(words));
    }

    fn circle(&mut self, class: &str, (x, y): (f64, f64), radius: f64) {
        self.body += &format!("<circle class='{class}' cx='{x}' cy='{y}' r='{radius}'/>\n");
    }

    fn graph(&mut self, way: &Way) {
        let layout = Layout::of(&way.graph);
        let steps = way.functions.iter().map(|step| (step.name, step.delay_us.to_string()));
        let labels: Vec<(&str, String)> = steps.chain(["in", "out"].map(|end| (end, String::new()))).collect();
        let mut widths = vec![0f64; layout.columns];
        for (cell, (name, delay)) in layout.cells.iter().zip(&labels) {
            widths[cell.column] = widths[cell.column].max(columns(name).max(columns(delay)) * CHARACTER + 2.0 * STUB);
        }
        let top = self.bottom + LINE / 2.0;
        // A cell's left side, right side and middle height.
        let place = |at: usize| {
            let cell = layout.cells[at];
            let left = widths[..cell.column].iter().fold(MARGIN, |left, width| left + width + GAP);
            (left, left + widths[cell.column], top + (cell.row + 0.5) * ROW)
        };

        let (waits, mut numbers) = (drawn(way), Vec::new());
        for edge in &layout.edges {
            let wait = waits.iter().position(|wait| wait.edge == (edge[0], edge[edge.len() - 1]));
            let (_, mut x, mut y) = place(edge[0]);
            let mut path = format!("M{x} {y}");
            for (index, (left, right, next)) in edge[1..].iter().map(|&at| place(at)).enumerate() {
                let (from, middle, to) = (x + STUB, (x + left) / 2.0, left - STUB);
                path += &format!("H{from}C{middle} {y} {middle} {next} {to} {next}H{left}");
                // A third of the way along, since edges that cross do so in the middle.
                let spot = (from + (to - from) * 0.37, y + (next - y) * 0.26);
                numbers.extend(wait.filter(|_| index == 0).map(|wait| (wait + 1, spot)));
                (x, y) = (right, next);
            }
            let class = if wait.is_some_and(|wait| !waits[wait].is_needed) { "chosen" } else { "" };
            self.body += &format!("<path class='{class}' d='{path}'/>\n");
        }
        for (number, (x, y)) in numbers {
            self.circle("", (x, y), 8.0);
            self.text("number", (x, y + 3.5), &number.to_string());
        }

        for (at, (name, delay)) in labels.iter().enumerate() {
            let (left, right, y) = place(at);
            let (middle, width) = ((left + right) / 2.0, right - left);
            let (class, height, radius) = match way.functions.get(at) {
                Some(step) => (if step.critical { "critical" } else { "" }, BOX_HEIGHT, 6.0),
                None => ("", LINE * 1.4, LINE * 0.7),
            };
            let top = y - height / 2.0;
            self.body += &format!(
                "<rect class='{class}' x='{left}' y='{top}' width='{width}' height='{height}' rx='{radius}'/>\n"
            );
            if delay.is_empty() {
                self.text("middle quiet", (middle, y + 4.0), name);
            } else {
                self.text("name", (middle, y - 3.0), name);
                self.text("middle quiet", (middle, y + 14.0), delay);
            }
            let arriving = layout.edges.iter().filter(|edge| edge.last() == Some(&at)).count();
            if arriving > 0 {
                self.body += &format!("<path class='head' d='M{left} {y}l-8 -4v8z'/>\n");
            }
            if arriving > 1 {
                self.circle("merge", (left - STUB, y), 4.0);
            }
            if layout.edges.iter().filter(|edge| edge[0] == at).count() > 1 {
                self.circle("mirror", (right + STUB, y), 4.0);
            }
            self.right = self.right.max(right);
        }
        self.bottom = top + layout.rows as f64 * ROW;
    }
}

/// Those that are edges of the graph.
fn drawn<'a>(way: &'a Way<'a>) -> Vec<&'a Wait<'a>> {
    way.waits.iter().filter(|wait| way.graph.edges().any(|edge| edge == wait.edge)).collect()
}

/// How many characters wide it is at most. Those of East Asia take two.
fn columns(words: &str) -> f64 {
    words.chars().map(|character| if character < '\u{1100}' { 1.0 } else { 2.0 }).sum()
}

fn escaped(words: &str) -> String {
    let is_allowed = |character: &char| !character.is_control() && !matches!(character, '\u{fffe}' | '\u{ffff}');
    words.chars().filter(is_allowed).collect::<String>().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
