//! Rebuilds the crate when a bundled scenario changes, which `include_dir!` cannot ask for.

fn main() {
    println!("cargo::rerun-if-changed=bundled");
}
