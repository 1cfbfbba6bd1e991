fn main() -> std::process::ExitCode {
    gfxup::main()
}
