//! Compiles the eBPF programs with clang.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-env-changed=CLANG");
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo has not set {name}"));
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let target = if variable("CARGO_CFG_TARGET_ENDIAN") == "big" { "bpfeb" } else { "bpfel" };
    // Debian keeps <asm/types.h> where clang looks only when it compiles for the host.
    let host_headers = format!("/usr/include/{}-linux-gnu", variable("CARGO_CFG_TARGET_ARCH"));
    for name in ["tc", "xdp", "host"] {
        let status = Command::new(&clang)
            .args(["-target", target, "-mcpu=v3", "-O2", "-g", "-Wall", "-Werror", "-fdebug-compilation-dir=."])
            .args([
                "-I",
                &variable("DEP_BPF_INCLUDE"),
                "-idirafter",
                &host_headers,
                "-c",
                &format!("bpf/{name}.c"),
                "-o",
            ])
            .arg(PathBuf::from(variable("OUT_DIR")).join(format!("{name}.o")))
            .status()
            .unwrap_or_else(|error| panic!("cannot run {clang}, which compiles the eBPF programs: {error}"));
        assert!(status.success(), "{clang} could not compile bpf/{name}.c");
    }
}
