//! The checks that a rule makes on one buffer, in order. Each may move a cursor, from which relative ones count.

use std::sync::OnceLock;

use memchr::memmem::Finder;

use super::Interval;
use crate::pcre::Regex;

pub const MAX_VARIABLES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Number(i64),
    Variable(u8),
}

#[derive(Debug)]
pub enum Step {
    Content(Content),
    Expression(Expression),
    /// `isdataat`
    HasData {
        at: Operand,
        is_relative: bool,
        is_negated: bool,
    },
    /// `bsize` and `urilen`
    Length(Interval),
    /// The whole buffer as a number.
    Value(Interval),
    Test {
        reading: Reading,
        comparison: Comparison,
        value: Operand,
        is_negated: bool,
    },
    Jump(Reading, Jump),
    Extract {
        reading: Reading,
        multiplier: u64,
        align: u64,
        variable: u8,
    },
    Calculate {
        reading: Reading,
        arithmetic: Arithmetic,
        value: Operand,
        variable: u8,
    },
    /// `base64_decode`. The steps behind it look into what it has decoded.
    Decode {
        length: usize,
        offset: usize,
        is_relative: bool,
    },
}

#[derive(Debug, Default)]
pub struct Content {
    pub bytes: Box<[u8]>,
    pub is_caseless: bool,
    pub is_negated: bool,
    /// `skip` and `span` are `distance` and `within`, and not `offset` and `depth`.
    pub is_relative: bool,
    pub skip: Option<Operand>,
    pub span: Option<Operand>,
    pub is_at_end: bool,
    /// It is marked as the `fast_pattern`.
    pub is_preferred: bool,
    /// Made for the first search: it is large, and most contents are never sought.
    pub(crate) finder: OnceLock<Box<Finder<'static>>>,
}

impl Content {
    /// For one that heeds case.
    #[inline]
    pub fn finder(&self) -> &Finder<'static> {
        self.finder.get_or_init(|| Box::new(Finder::new(&self.bytes).into_owned()))
    }

    /// How far from the start of the data it can end, if that is known.
    pub fn reach(&self) -> Option<usize> {
        match (self.is_relative, self.skip.unwrap_or(Operand::Number(0)), self.span?) {
            (false, Operand::Number(skip), Operand::Number(span)) => usize::try_from(skip + span).ok(),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Expression {
    pub regex: Regex,
    pub is_relative: bool,
    pub is_negated: bool,
    /// These three go by the pattern's text, and may be true without need.
    pub asks_for_start: bool,
    pub asks_for_end: bool,
    pub looks_around: bool,
}

/// Where a number is in the data, and how it is written.
#[derive(Debug)]
pub struct Reading {
    pub length: Operand,
    pub offset: Operand,
    pub is_relative: bool,
    pub is_little_endian: bool,
    /// For a number in text: its base, or 0 if a prefix tells.
    pub radix: Option<u32>,
    pub mask: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Xor,
}

#[derive(Clone, Copy, Debug)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    ShiftLeft,
    ShiftRight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Number,
    Beginning,
    End,
}

#[derive(Debug)]
pub struct Jump {
    pub from: Start,
    pub multiplier: u64,
    pub align: u64,
    pub post_offset: i64,
}

impl Step {
    pub fn is_relative(&self) -> bool {
        match self {
            Self::Content(Content { is_relative, .. })
            | Self::Expression(Expression { is_relative, .. })
            | Self::HasData { is_relative, .. }
            | Self::Decode { is_relative, .. } => *is_relative,
            Self::Test { reading, .. }
            | Self::Jump(reading, _)
            | Self::Extract { reading, .. }
            | Self::Calculate { reading, .. } => reading.is_relative,
            Self::Length(_) | Self::Value(_) => false,
        }
    }

    pub fn is_negated(&self) -> bool {
        match self {
            Self::Content(Content { is_negated, .. })
            | Self::Expression(Expression { is_negated, .. })
            | Self::HasData { is_negated, .. } => *is_negated,
            _ => false,
        }
    }

    pub fn moves_cursor(&self) -> bool {
        match self {
            Self::Content(_) | Self::Expression(_) => !self.is_negated(),
            Self::Jump(..) | Self::Extract { .. } | Self::Calculate { .. } | Self::Decode { .. } => true,
            Self::HasData { .. } | Self::Length(_) | Self::Value(_) | Self::Test { .. } => false,
        }
    }

    /// Whether it counts from the start of the data, even if the cursor has moved.
    pub fn is_anchored(&self) -> bool {
        match self {
            Self::Content(content) => !content.is_relative && (content.skip.is_some() || content.span.is_some()),
            Self::Expression(expression) => !expression.is_relative && expression.asks_for_start,
            Self::Jump(_, Jump { from: Start::Beginning, .. }) => true,
            _ => !self.is_relative(),
        }
    }

    pub fn needs_end(&self) -> bool {
        match self {
            Self::Content(Content { is_at_end: true, .. })
            | Self::Expression(Expression { asks_for_end: true, .. })
            | Self::Jump(_, Jump { from: Start::End, .. })
            | Self::Length(_) => true,
            _ => self.is_negated(),
        }
    }

    pub fn defines(&self) -> Option<u8> {
        match self {
            Self::Extract { variable, .. } | Self::Calculate { variable, .. } => Some(*variable),
            _ => None,
        }
    }

    pub fn uses(&self) -> impl Iterator<Item = u8> {
        let operands = match self {
            Self::Content(content) => [content.skip, content.span, None],
            Self::HasData { at, .. } => [Some(*at), None, None],
            Self::Test { reading, value, .. } | Self::Calculate { reading, value, .. } => {
                [reading.length, reading.offset, *value].map(Some)
            }
            Self::Jump(reading, _) | Self::Extract { reading, .. } => {
                [Some(reading.length), Some(reading.offset), None]
            }
            _ => [None; 3],
        };
        operands.into_iter().filter_map(|operand| match operand? {
            Operand::Variable(variable) => Some(variable),
            Operand::Number(_) => None,
        })
    }
}
