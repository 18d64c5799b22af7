//! Statistical classes: named conditions over the sizes, gaps and directions of a connection's first data packets.
//!
//! A file is cut into [`tokens`], and the [`parser`] makes a typed tree of each [`condition`]. A [`Shape`] keeps a
//! connection's packets, and tests each class once, when it has as many as the class asks for.

mod condition;
mod parser;
mod shape;
#[cfg(test)]
mod tests;
mod tokens;
mod units;

use std::sync::Arc;

use self::condition::Condition;
pub use self::shape::Shape;

/// The most packets that a class may look at.
const MAX_PACKETS: usize = 128;

/// A file of classes. A clone shares them.
#[derive(Clone, Debug, Default)]
pub struct Classes {
    all: Arc<[Class]>,
    /// The most that any of them looks at.
    packets: usize,
}

#[derive(Debug)]
struct Class {
    name: Arc<str>,
    packets: usize,
    condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}:{column}: {message}")]
pub struct ClassError {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// What is wrong, and at which byte of the file.
struct Fault(usize, String);

impl Classes {
    /// `file` names the text in errors.
    pub fn parse(file: &str, text: &str) -> Result<Self, ClassError> {
        let all = parser::parse(text).map_err(|Fault(at, message)| {
            let before = text.get(..at).unwrap_or(text).replace("\r\n", "\n");
            let lines = || before.rsplit(tokens::ends_line);
            let column = lines().next().map_or(0, |line| line.chars().count()) + 1;
            ClassError { file: file.into(), line: lines().count(), column, message }
        })?;
        Ok(Self { packets: all.iter().map(|class| class.packets).max().unwrap_or(0), all: all.into() })
    }

    /// In lower case, in the order of the file.
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.all.iter().map(|class| &class.name)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// How many data packets of a connection it takes to decide them all.
    pub fn packets(&self) -> usize {
        self.packets
    }
}

pub(crate) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match Classes::parse("fuzz", &text) {
        Ok(classes) => {
            let (mut shape, mut found) = (Shape::default(), Vec::new());
            for (now, &byte) in (0..).zip(bytes.iter().cycle().take(MAX_PACKETS)) {
                shape.add(&classes, crate::Direction::BOTH[usize::from(byte & 1)], byte.into(), now, &mut found);
            }
            assert!(shape.is_done(&classes) && found.len() <= classes.all.len());
        }
        Err(error) => assert!(!error.message.contains(char::is_control) && error.line <= text.len() + 1),
    }
}
