//! Units, which keep a size from being compared with a time, and a time from being written without its unit.

use std::fmt;

/// The powers of bytes and of time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Dimension(i16, i16);

/// Each with its worth in bytes and nanoseconds. Case matters, since `Mb` is not `MB`.
const UNITS: [(&str, f64, Dimension); 15] = [
    ("B", 1.0, Dimension::SIZE),
    ("kB", 1e3, Dimension::SIZE),
    ("KB", 1e3, Dimension::SIZE),
    ("MB", 1e6, Dimension::SIZE),
    ("KiB", 1024.0, Dimension::SIZE),
    ("MiB", 1_048_576.0, Dimension::SIZE),
    ("kbit", 125.0, Dimension::SIZE),
    ("Mbit", 125e3, Dimension::SIZE),
    ("Gbit", 125e6, Dimension::SIZE),
    ("ns", 1.0, Dimension::TIME),
    ("us", 1e3, Dimension::TIME),
    ("\u{b5}s", 1e3, Dimension::TIME),
    ("\u{3bc}s", 1e3, Dimension::TIME),
    ("ms", 1e6, Dimension::TIME),
    ("s", 1e9, Dimension::TIME),
];

pub fn unit(name: &str) -> Option<(f64, Dimension)> {
    UNITS.iter().find(|(known, ..)| *known == name).map(|&(_, worth, dimension)| (worth, dimension))
}

impl Dimension {
    pub const NUMBER: Self = Self(0, 0);
    pub const SIZE: Self = Self(1, 0);
    pub const TIME: Self = Self(0, 1);

    pub fn times(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0), self.1.saturating_add(other.1))
    }

    pub fn per(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0), self.1.saturating_sub(other.1))
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match *self {
            Self::NUMBER => "a plain number",
            Self::SIZE => "a size (such as 1200B)",
            Self::TIME => "a time (such as 20ms)",
            Self(1, -1) => "a rate (such as 5Mbit/s)",
            Self(0, -1) => "a frequency (such as 100/s)",
            _ => "a product of units",
        })
    }
}
