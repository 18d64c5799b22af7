//! Runs the targets under libFuzzer. `scripts/fuzz` builds it and calls it.
//!
//! `WEIR_FUZZ` names the target, and without that the program lists them. With `WEIR_FUZZ_SEEDS=DIRECTORY` it writes
//! the target's seeds and dictionary there, in place of fuzzing.

#![no_main]

mod targets;
mod watch;

use std::path::Path;
use std::sync::OnceLock;
use std::{env, fs, io, process};

use crate::targets::Target;

static CHOSEN: OnceLock<Target> = OnceLock::new();

fn start() {
    let Ok(wanted) = env::var("WEIR_FUZZ") else {
        targets::all().iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    let Some(target) = targets::all().into_iter().find(|target| target.name == wanted) else {
        eprintln!("there is no target {wanted:?}");
        process::exit(2);
    };
    if let Some(directory) = env::var_os("WEIR_FUZZ_SEEDS") {
        let written = write_seeds(&target, directory.as_ref());
        process::exit(written.inspect_err(|error| eprintln!("cannot write the seeds: {error}")).map_or(2, |()| 0));
    }
    CHOSEN.get_or_init(|| target);
    watch::start(env::var("WEIR_FUZZ_SECONDS").ok().and_then(|seconds| seconds.parse().ok()));
}

fn write_seeds(target: &Target, directory: &Path) -> io::Result<()> {
    let (seeds, words) = (target.seeds(), target.dictionary());
    let folder = directory.join("seeds");
    fs::create_dir_all(&folder)?;
    seeds.iter().enumerate().try_for_each(|(number, seed)| fs::write(folder.join(number.to_string()), seed))?;
    let line =
        |word: &Vec<u8>| format!("\"{}\"\n", String::from_iter(word.iter().map(|byte| format!("\\x{byte:02x}"))));
    fs::write(directory.join("dictionary"), String::from_iter(words.iter().map(line)))
}

libfuzzer_sys::fuzz_target!(init: start(), |bytes: &[u8]| {
    watch::begin_input();
    CHOSEN.get().into_iter().for_each(|target| target.run(bytes));
});
