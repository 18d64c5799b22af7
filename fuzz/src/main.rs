//! Fuzzes the target that `WEIR_FUZZ` names. Without that, it lists them. `scripts/fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;

use weir_wire::FuzzTarget;

const TARGETS: &[&[FuzzTarget]] = &[
    weir_protocols::fuzz::TARGETS,
    weir_protocols::apps::fuzz::TARGETS,
    weir_facts::fuzz::TARGETS,
    weir_signatures::fuzz::TARGETS,
    weir_mptcp::fuzz::TARGETS,
    weir_openflow::fuzz::TARGETS,
    weir_policy::fuzz::TARGETS,
    weir_chain::fuzz::TARGETS,
    weir_controller::fuzz::TARGETS,
    weir_controller::control::fuzz::TARGETS,
    weir_wan::fuzz::TARGETS,
    weir_wan::proxy::FUZZ_TARGETS,
];

static CHOSEN: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let (wanted, targets) = (std::env::var("WEIR_FUZZ").ok(), TARGETS.concat());
    if let Some(&(_, target)) = targets.iter().find(|(name, _)| Some(*name) == wanted.as_deref()) {
        return target;
    }
    targets.iter().for_each(|(name, _)| println!("{name}"));
    wanted
        .inspect(|name| eprintln!("there is no target {name:?}"))
        .map_or_else(|| std::process::exit(0), |_| std::process::exit(2))
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |bytes: &[u8]| CHOSEN(bytes));
