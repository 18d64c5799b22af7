//! The `weir` binary.

#[global_allocator]
static ALLOCATOR: weir_datapath::HugePages = weir_datapath::HugePages;

fn main() -> std::process::ExitCode {
    weir::main()
}
