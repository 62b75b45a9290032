//! The scenarios compiled into the binary.

use include_dir::{Dir, include_dir};

use crate::{Error, Scenario};

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/bundled");

/// Every bundled scenario, named `protocol/file-stem`, in name order.
pub fn bundled() -> Result<Vec<Scenario>, Error> {
    let mut scenarios = Vec::new();
    for file in BUNDLED.dirs().flat_map(Dir::files) {
        let path = file.path().to_string_lossy().replace('\\', "/");
        if let (Some(name), Some(text)) = (path.strip_suffix(".toml"), file.contents_utf8()) {
            scenarios.push(Scenario::parse(name, text)?);
        }
    }
    scenarios.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(scenarios)
}

/// The text of the latency profile that is bundled for the store of this name.
pub fn bundled_profile(store: &str) -> Option<&'static str> {
    match store {
        "dynamodb" => Some(include_str!("../profiles/dynamodb.toml")),
        "postgres" => Some(include_str!("../profiles/postgres.toml")),
        _ => None,
    }
}
