//! The parameters of a security action as they were written, and the files that they name.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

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

type Read<'a> = Box<dyn FnMut(&str) -> Result<Vec<u8>, String> + 'a>;

/// The files that parameters name. Each is read and compiled once, however many rules name it.
pub struct Files<'a> {
    read: Read<'a>,
    compiled: HashMap<(TypeId, String), Arc<dyn Any + Send + Sync>>,
}

impl<'a> Files<'a> {
    /// `read` gets a path as it was written, and returns the file's bytes or says why it cannot.
    pub fn new(read: impl FnMut(&str) -> Result<Vec<u8>, String> + 'a) -> Self {
        Self { read: Box::new(read), compiled: HashMap::new() }
    }

    pub fn load<T: Any + Send + Sync>(
        &mut self,
        path: &str,
        compile: impl FnOnce(&[u8]) -> Result<T, String>,
    ) -> Result<Arc<T>, String> {
        let key = (TypeId::of::<T>(), path.to_owned());
        if let Some(known) = self.compiled.get(&key).and_then(|known| Arc::clone(known).downcast().ok()) {
            return Ok(known);
        }
        let compiled = Arc::new(compile(&(self.read)(path)?)?);
        self.compiled.insert(key, compiled.clone());
        Ok(compiled)
    }
}
