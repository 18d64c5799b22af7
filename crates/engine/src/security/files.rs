//! The files that the parameters of actions name.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;

/// Where files come from. Paths are as they were written, and an error says why one cannot be read.
pub trait Shelf {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String>;

    /// The paths that fit a pattern, in order.
    fn list(&mut self, pattern: &str) -> Result<Vec<String>, String> {
        Ok(vec![pattern.to_owned()])
    }

    /// The zone of that name, or the machine's.
    fn time_zone(&mut self, name: Option<&str>) -> Result<TimeZone, String> {
        match name {
            None | Some("UTC") => Ok(TimeZone::UTC),
            Some(_) => Err("the only time zone here is UTC".into()),
        }
    }

    /// The number of the switch's port of that name.
    fn port(&self, _name: &str) -> Result<u32, String> {
        Err("ports have no names here".into())
    }

    /// Whether there is such a port for certain, so that a word which could be something else is its name.
    fn has_port(&self, name: &str) -> bool {
        self.port(name).is_ok()
    }

    /// Whether the rules are only passed on to a switch, which has their files and knows which facts it learns.
    fn is_remote(&self) -> bool {
        false
    }

    /// What was [kept](Shelf::keep) under a key, perhaps by an earlier process.
    fn recall(&mut self, _key: &str) -> Option<Vec<u8>> {
        None
    }

    /// Offers something that took long to compile.
    fn keep(&mut self, _key: &str, _bytes: &[u8]) {}
}

/// For rules that are only passed on to a switch. Of a file or a time zone, only the name travels.
pub struct Elsewhere;

impl Shelf for Elsewhere {
    fn read(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err("only the switch has the file".into())
    }

    fn time_zone(&mut self, _: Option<&str>) -> Result<TimeZone, String> {
        Ok(TimeZone::UTC)
    }

    fn is_remote(&self) -> bool {
        true
    }
}

struct Reader<F>(F);

impl<F: FnMut(&str) -> Result<Vec<u8>, String>> Shelf for Reader<F> {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        self.0(path)
    }
}

/// Each file is read and compiled once, however many rules name it.
pub struct Files<'a> {
    shelf: Box<dyn Shelf + 'a>,
    pub compiled: Compiled,
}

/// What has been made of files. Given to other [`Files`], it spares them the reading.
#[derive(Clone, Default)]
pub struct Compiled(BTreeMap<String, Vec<Arc<dyn Any + Send + Sync>>>);

impl<'a> Files<'a> {
    pub fn new(read: impl FnMut(&str) -> Result<Vec<u8>, String> + 'a) -> Self {
        Self::on(Reader(read))
    }

    pub fn on(shelf: impl Shelf + 'a) -> Self {
        Self { shelf: Box::new(shelf), compiled: Compiled::default() }
    }

    pub fn shelf(&self) -> &dyn Shelf {
        &*self.shelf
    }

    /// `name` stands for all that `compile` depends on.
    pub fn load<T: Any + Send + Sync>(
        &mut self,
        name: &str,
        compile: impl FnOnce(&mut dyn Shelf) -> Result<T, String>,
    ) -> Result<Arc<T>, String> {
        let mut named = self.compiled.0.get(name).into_iter().flatten();
        if let Some(known) = named.find_map(|known| Arc::clone(known).downcast().ok()) {
            return Ok(known);
        }
        let compiled = Arc::new(compile(&mut *self.shelf)?);
        self.compiled.0.entry(name.to_owned()).or_default().push(compiled.clone());
        Ok(compiled)
    }

    /// All of one type that has been compiled, by name.
    pub fn loaded<T: Any + Send + Sync>(&self) -> impl Iterator<Item = (&str, Arc<T>)> {
        let all = self.compiled.0.iter().flat_map(|(name, named)| named.iter().map(move |known| (name, known)));
        all.filter_map(|(name, known)| Some((name.as_str(), Arc::clone(known).downcast().ok()?)))
    }
}
