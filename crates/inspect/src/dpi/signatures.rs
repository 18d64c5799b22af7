//! A set of signature files, loaded, and what its alerts say.

use std::sync::{Arc, LazyLock, OnceLock};

use weir_engine::security::Shelf;
use weir_engine::{Origin, Signature};
use weir_signatures::{Cache, Limit, RuleSet, Source, Tuning};

pub struct Signatures {
    /// The files, as they were named.
    pub name: String,
    pub rules: Arc<RuleSet>,
    pub tuning: Tuning,
    described: Box<[OnceLock<Arc<Signature>>]>,
}

struct OnShelf<'a>(&'a mut dyn Shelf);

impl Cache for OnShelf<'_> {
    fn get(&mut self, key: &str) -> Option<Vec<u8>> {
        self.0.recall(key)
    }

    fn put(&mut self, key: &str, bytes: &[u8]) {
        self.0.keep(key, bytes);
    }
}

impl Signatures {
    /// Compiles what can be understood of the files that fit `pattern`.
    pub(super) fn load(shelf: &mut dyn Shelf, pattern: &str, tuning: Option<&str>) -> Result<Self, String> {
        let read_tuning =
            |name| Tuning::parse(Source { name, bytes: &shelf.read(name)? }).map_err(|why| why.to_string());
        let tuning = tuning.map(read_tuning).transpose()?.unwrap_or_default();
        let names = shelf.list(pattern)?;
        let contents: Vec<_> = names.iter().map(|name| shelf.read(name)).collect::<Result<_, _>>()?;
        let sources: Vec<_> = names.iter().zip(&contents).map(|(name, bytes)| Source { name, bytes }).collect();
        let rules = Arc::new(RuleSet::compile(&sources, &tuning, &mut OnShelf(shelf))?);
        let described = (0..rules.counts().loaded).map(|_| OnceLock::new()).collect();
        Ok(Self { name: pattern.to_owned(), rules, tuning, described })
    }

    pub(super) fn describe(&self, rule: u32) -> Option<&Arc<Signature>> {
        let known = self.described.get(rule as usize)?;
        if known.get().is_none() {
            let description = self.rules.describe(rule)?;
            let _ = known.set(Arc::new(Signature {
                gid: description.gid,
                id: description.sid,
                variant: 0,
                revision: description.revision,
                name: description.message,
                category: description.category,
                severity: description.severity,
                origin: Some(Origin { file: description.file, line: description.line }),
                metadata: description.metadata,
                references: description.references,
                target_is_source: description.target_is_source,
            }));
        }
        known.get()
    }
}

pub(super) fn describe_limit(limit: Limit) -> &'static Arc<Signature> {
    static ALL: LazyLock<[Arc<Signature>; 3]> = LazyLock::new(|| {
        [(900_000_007, "buffer"), (900_000_008, "decompression"), (900_000_009, "matching work")].map(|(id, name)| {
            let (name, category) = (format!("inspection limit: {name}"), "Generic Protocol Command Decode".to_owned());
            Arc::new(Signature {
                gid: crate::GID,
                id,
                revision: 1,
                name,
                category,
                severity: 3,
                ..Signature::default()
            })
        })
    });
    match limit {
        Limit::Buffer => &ALL[0],
        Limit::Decompression => &ALL[1],
        Limit::Work => &ALL[2],
    }
}
