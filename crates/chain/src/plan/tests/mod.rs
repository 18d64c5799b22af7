mod advice;
mod dependency;
mod search;
mod soundness;

use crate::{Catalog, Chain, Fields, Function, Profile, kinds};

fn fields(names: &str) -> Fields {
    names.split_whitespace().fold(Fields::NONE, |all, name| all | Fields::named(name).unwrap())
}

fn function(reads: &str, writes: &str) -> Profile {
    Profile { reads: fields(reads), writes: fields(writes), ..Profile::default() }
}

fn kind(name: &str) -> Profile {
    kinds::profile(name).unwrap()
}

/// One chain, of functions that are named for their kinds.
fn catalog(names: &str) -> Catalog {
    let function = |name| {
        let known = kinds::names().find(|own| *own == name);
        Function { name: std::sync::Arc::from(name), kind: known, profile: kind(name), ..Function::default() }
    };
    let functions: Vec<Function> = names.split(' ').map(function).collect();
    let chain = Chain { functions: (0..functions.len()).collect(), ..Chain::default() };
    Catalog { functions, chains: vec![chain], ..Catalog::default() }
}
