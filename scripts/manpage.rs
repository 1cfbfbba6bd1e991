//! Writes a man page for gfxup and for each of its commands into a folder. `scripts/release` runs it.

fn main() -> std::io::Result<()> {
    clap_mangen::generate_to(gfxup::command(), std::env::args_os().nth(1).unwrap_or(".".into()))
}
