//! Compiles the library that is preloaded into applications. Where it cannot be, the file is empty.

use std::env::var;
use std::path::PathBuf;
use std::process::Command;

// This lets rustfmt find the library, which is no crate of the workspace.
#[cfg(any())]
#[path = "preload/lib.rs"]
mod preload;

fn main() {
    println!("cargo::rerun-if-changed=preload");
    let set = |name| var(name).expect("cargo sets it");
    let library = PathBuf::from(set("OUT_DIR")).join("preload.so");
    let target = set("TARGET");
    if !["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&target.as_str()) {
        return std::fs::write(library, []).expect("the build's folder can be written");
    }
    let mut rustc = Command::new(set("RUSTC"));
    rustc.args(["preload/lib.rs", "--crate-name=preload", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=symbols", "--target", &target]);
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let output = rustc.arg("-o").arg(library).output().expect("rustc can be run");
    let printed = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "the preload library does not compile:\n{printed}");
    printed.lines().for_each(|line| println!("cargo::warning={line}"));
}
