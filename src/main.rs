/// It hands memory back to the system after a burst, which the C library's allocator often cannot.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    keepwarm::cli::main()
}
