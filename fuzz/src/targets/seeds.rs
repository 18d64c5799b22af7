//! Seeds and keywords from the files of this repository.

use std::fs;
use std::path::{Path, PathBuf};

/// Numbers at the edges of their types, for formats that write them as text.
pub const EXTREMES: &str = "255 256 65535 65536 2147483648 4294967295 4294967296 9223372036854775807 -9223372036854775808 \
    18446744073709551615 18446744073 0xffffffffffffffff 1e308 1e-308 0.000000001 NaN inf -1 é \u{1b} null";

/// The checkout that the program runs in.
fn root() -> PathBuf {
    let here = std::env::current_dir().expect("there is no working directory");
    here.ancestors().find(|path| path.join("fuzz/seeds").is_dir()).expect("this is no checkout of weir").into()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"))
}

/// Those in `fuzz/seeds/NAME.txt`, if there is such a file.
pub fn listed(name: &str) -> Vec<Vec<u8>> {
    let path = root().join(format!("fuzz/seeds/{name}.txt"));
    if path.exists() { lines(&read(&path)) } else { Vec::new() }
}

/// Each line is text, with hexadecimal between bars, where `ab*3` is three such bytes. `# ` begins a comment line.
pub fn lines(text: &str) -> Vec<Vec<u8>> {
    let run = |word: &str| {
        let (digits, count) = word.split_once('*').unwrap_or((word, "1"));
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap_or_else(|_| panic!("{word} is not hex"));
        Vec::from_iter((0..digits.len()).step_by(2).map(byte)).repeat(count.parse().expect("a count"))
    };
    let part = |(at, part): (usize, &str)| match at % 2 {
        0 => part.into(),
        _ => Vec::from_iter(part.split_whitespace().flat_map(run)),
    };
    let lines = text.lines().filter(|line| !line.starts_with("# "));
    lines.map(|line| line.split('|').enumerate().flat_map(part).collect()).collect()
}

/// The texts of the files with this extension in these folders.
fn files(folders: &[&str], extension: &str) -> Vec<String> {
    let entries = folders.iter().flat_map(|folder| root().join(folder).read_dir().expect("a folder is missing"));
    let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    paths.iter().map(|path| read(path)).collect()
}

/// Without their comments, on which mutations would be wasted.
pub fn examples(extension: &str) -> Vec<String> {
    let is_code = |line: &&str| !line.trim_start().starts_with('#') && !line.trim().is_empty();
    let bare = |text: String| text.split_inclusive('\n').filter(is_code).collect();
    files(&["examples", "examples/demo", "fuzz/scenes"], extension).into_iter().map(bare).collect()
}

/// The manual's blocks of code, each with the name of its language.
pub fn blocks() -> Vec<(String, String)> {
    let named = |block: &str| block.split_once('\n').map(|(language, code)| (language.into(), code.into()));
    let of_page = |page: String| Vec::from_iter(page.split("```").skip(1).step_by(2).filter_map(named));
    files(&["docs"], "md").into_iter().flat_map(of_page).collect()
}

/// What a page of the manual writes as code, whole and word by word.
pub fn keywords(page: &str) -> Vec<Vec<u8>> {
    let text = read(&root().join("docs").join(page)).replace("```", "");
    let spans = text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    let with_words = |span: &str| [words(span.as_bytes()), vec![span.into()]].concat();
    spans.flat_map(with_words).filter(|word| (2..=48).contains(&word.len())).collect()
}

pub fn words(bytes: &[u8]) -> Vec<Vec<u8>> {
    let words = bytes.split(|byte| !byte.is_ascii_alphabetic() && !b"_.-".contains(byte));
    words.filter(|word| (3..=32).contains(&word.len())).map(Vec::from).collect()
}
