//! The files that security actions name, on disk.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use weir_engine::security::Shelf;

use super::{Cache, PortNames, read_regular, shown};
use crate::output::note;

const MAX_FILES: usize = 1024;

pub struct Disk<'a> {
    /// What paths are relative to.
    pub directory: &'a Path,
    pub cache: Option<Cache>,
    pub inputs: &'a mut Vec<PathBuf>,
    pub ports: PortNames,
}

impl Shelf for Disk<'_> {
    fn read(&mut self, named: &str) -> Result<Vec<u8>, String> {
        let path = self.directory.join(named);
        self.inputs.push(path.clone());
        read_regular(&path).map_err(|error| format!("cannot read {}: {error}", shown(&path)))
    }

    fn time_zone(&mut self, name: Option<&str>) -> Result<TimeZone, String> {
        let unknown =
            |_| "this machine knows no such time zone; names are like Europe/Berlin, and come with tzdata".into();
        name.map_or_else(|| Ok(TimeZone::system()), |name| TimeZone::get(name).map_err(unknown))
    }

    fn port(&self, name: &str) -> Result<u32, String> {
        self.ports.port(name)
    }

    fn has_port(&self, name: &str) -> bool {
        self.ports.has_port(name)
    }

    /// Only the last part of a path may have wildcards. A directory stands for its `*.rules`.
    fn list(&mut self, pattern: &str) -> Result<Vec<String>, String> {
        let (named, path) = (Path::new(pattern), self.directory.join(pattern));
        let (folder, wanted) = match named.parent().zip(named.file_name().and_then(|name| name.to_str())) {
            _ if path.is_dir() => (named, "*.rules"),
            Some((folder, wanted)) if wanted.contains(['*', '?']) => (folder, wanted),
            _ => return Ok(vec![pattern.to_owned()]),
        };
        let (place, wanted) = (self.directory.join(folder).join("."), wildmatch::WildMatch::new(wanted));
        let cannot = |error| format!("cannot list {}: {error}", shown(place.components().as_path()));
        let mut names = Vec::new();
        for entry in place.read_dir().map_err(cannot)? {
            let name = entry.map_err(cannot)?.file_name();
            let text = name.to_string_lossy();
            if wanted.matches(&text) && !text.starts_with('.') {
                names.push(folder.join(&*text).to_string_lossy().into_owned());
            }
            if names.len() > MAX_FILES {
                return Err(format!("more than {MAX_FILES} files fit {}", shown(&path)));
            }
        }
        names.sort();
        if names.is_empty() { Err(format!("no file of signatures fits {}", shown(&path))) } else { Ok(names) }
    }

    fn recall(&mut self, key: &str) -> Option<Vec<u8>> {
        self.cache.as_ref()?.get(key)
    }

    fn keep(&mut self, key: &str, bytes: &[u8]) {
        if let Some(Err(error)) = self.cache.as_ref().map(|cache| cache.put(key, bytes)) {
            note(format_args!("warning: {error:#}"));
        }
    }
}
