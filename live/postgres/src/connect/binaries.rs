//! Finding the PostgreSQL that is installed.

use std::path::{Path, PathBuf};

use reparent_apps::failure::{Failure, Result};

/// Folders whose entries hold a version each, and how those entries' names begin.
const VERSIONED: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql"),
    ("/usr", "pgsql-"),
];

/// The folders to look in: `PATH`, and then the packages' own, newest first.
fn folders() -> Vec<PathBuf> {
    let mut installed = Vec::new();
    for (parent, prefix) in VERSIONED {
        for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let version = name.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u32>().ok();
            installed.extend(name.starts_with(prefix).then(|| (version, entry.path().join("bin"))));
        }
    }
    installed.sort();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    on_path.chain(installed.into_iter().rev().map(|(_, folder)| folder)).collect()
}

fn find(programs: &[&str]) -> Result<PathBuf> {
    // Debian's psql on PATH is a script that takes five times as long to start as psql itself.
    let is_wrapper = |path: &Path| path.ends_with("pg_wrapper");
    let has = |folder: &Path, program| {
        folder.join(program).canonicalize().is_ok_and(|path| !is_wrapper(&path))
    };
    let found =
        folders().into_iter().find(|folder| programs.iter().all(|program| has(folder, program)));
    found.ok_or_else(|| {
        Failure::input(format!(
            "this needs PostgreSQL's `{}`, which is not installed. Install it with `apt install \
             postgresql` or `brew install postgresql@17`, or put its folder on PATH",
            programs[0]
        ))
    })
}

/// The folder that has a server.
pub(crate) fn server_folder() -> Result<PathBuf> {
    let folder = find(&["initdb", "postgres"])?;
    // A folder of links may have only some of its programs.
    Ok(folder
        .join("postgres")
        .canonicalize()
        .ok()
        .and_then(|server| Some(server.parent()?.into()))
        .unwrap_or(folder))
}

pub(crate) fn psql() -> Result<PathBuf> {
    Ok(find(&["psql"])?.join("psql"))
}
