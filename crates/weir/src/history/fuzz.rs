//! The fuzz target for the history's file.

use anyhow::Result;

use super::journal::{FORMAT, Line};
use super::{Book, Table};

/// The lines come as they are, and again behind their checksums. What was read can be written, and is read again.
pub fn file(bytes: &[u8]) -> Result<()> {
    let sealed = |json: &[u8]| [format!("\n{:08x} ", crc32c::crc32c(json)).as_bytes(), json].concat();
    let lines: Vec<u8> = bytes.split(|&byte| byte == b'\n').flat_map(sealed).collect();
    let Some(book) = crate::fuzz::with_file(&[&FORMAT.header(), bytes, &lines].concat(), Book::read)? else {
        return Ok(());
    };
    let mut table = Table::new(64);
    for entry in book.entries() {
        let _ = (entry.flow(), entry.facts(), entry.reason(), entry.client.whereabouts());
        [entry.clone(), entry.clone()].into_iter().for_each(|entry| table.add(entry));
    }
    table.save_all(|entry| {
        let mut line = Vec::new();
        Line::Entry(Box::new(std::borrow::Cow::Borrowed(entry))).write(&mut line);
        assert!(line.pop().is_none() || Line::parse(&line).is_some());
    });
    Ok(())
}
