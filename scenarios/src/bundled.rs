//! The scenarios compiled into the binary.

use include_dir::{Dir, File, include_dir};

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/bundled");

/// The name and the text of each scenario that is bundled for a protocol, in name order.
pub fn bundled(protocol: &str) -> Vec<(&'static str, &'static str)> {
    let files = BUNDLED.get_dir(protocol).into_iter().flat_map(Dir::files);
    let named = |file: &'static File<'_>| {
        Some((file.path().file_name()?.to_str()?.strip_suffix(".toml")?, file.contents_utf8()?))
    };
    let mut scenarios: Vec<_> = files.filter_map(named).collect();
    scenarios.sort();
    scenarios
}

/// The text of the latency profile that is bundled for the store of this name.
pub fn bundled_profile(store: &str) -> Option<&'static str> {
    match store {
        "dynamodb" => Some(include_str!("../profiles/dynamodb.toml")),
        "postgres" => Some(include_str!("../profiles/postgres.toml")),
        _ => None,
    }
}
