//! The parameters of a security action as they were written.

use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ParameterError {
    /// The parameter at fault. None if one is missing, or several disagree.
    pub parameter: Option<String>,
    pub message: String,
}

impl ParameterError {
    pub fn of(parameter: &str, message: impl Into<String>) -> Self {
        Self { parameter: Some(parameter.to_owned()), message: message.into() }
    }

    pub fn general(message: impl Into<String>) -> Self {
        Self { parameter: None, message: message.into() }
    }
}

/// Names and values, in the order in which they were written.
#[derive(Clone, Copy, Debug)]
pub struct Parameters<'a>(pub &'a [(&'a str, &'a str)]);

impl<'a> Parameters<'a> {
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(key, _)| *key == name).map(|&(_, value)| value)
    }

    /// A parameter's value, if it is given. `expected` says what `acceptable` accepts, as in "a port number".
    pub fn parse<T: FromStr>(
        &self,
        name: &str,
        expected: &str,
        acceptable: impl Fn(&T) -> bool,
    ) -> Result<Option<T>, ParameterError> {
        let parse = |text: &str| text.parse().ok().filter(&acceptable).ok_or_else(|| unexpected(name, expected, text));
        self.text(name).map(parse).transpose()
    }
}

pub(super) fn unexpected(name: &str, expected: &str, text: &str) -> ParameterError {
    ParameterError::of(name, format!("`{name}` must be {expected}, not `{}`", text.escape_debug()))
}
