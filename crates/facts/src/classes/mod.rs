//! Statistical classes: named conditions over the sizes, gaps and directions of a connection's first data packets.

mod shape;

use std::sync::Arc;

pub use self::shape::Shape;

/// A file of classes. A clone shares them.
#[derive(Clone, Debug, Default)]
pub struct Classes(Arc<[Arc<str>]>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}:{column}: {message}")]
pub struct ClassError {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl Classes {
    /// `file` names the text in errors.
    pub fn parse(_file: &str, _text: &str) -> Result<Self, ClassError> {
        Ok(Self::default())
    }

    /// In lower case, in the order of the file.
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
