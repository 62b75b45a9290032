//! The commands that help to write scenarios, and run none.

use std::path::Path;

use reparent_model::Catalog;
use reparent_reports::{authoring, json, text};
use reparent_scenarios::{Error, same_name};

use crate::args::{Authoring, Format};
use crate::output::{note, print, write_file};
use crate::registry::Registry;
use crate::select::find_bundled;

pub(crate) fn run(registry: &Registry, command: &Authoring, format: Format) -> Result<(), Error> {
    let is_list = matches!(command, Authoring::List { .. });
    if format != Format::Text
        && !(format == Format::Json && (is_list || matches!(command, Authoring::Schema)))
    {
        return Err(Error::new(format!("this command has no --format {format}")));
    }
    match command {
        Authoring::List { protocols } => list(registry, protocols, format),
        Authoring::New { protocol, file } => new(registry, protocol, file.as_deref()),
        Authoring::Show { name } => {
            let scenario = find_bundled(registry, &registry.bundled()?, name, "bundled scenario")?;
            let mut texts = registry.texts();
            print(texts.find(|(name, _)| *name == scenario.name).map_or("", |(_, text)| text))
        }
        Authoring::Schema => {
            print(&authoring::schema(&Vec::from_iter(registry.catalogs().copied())))
        }
        Authoring::Completions { shell } => {
            let (mut grammar, mut script) = (crate::cli::grammar(registry), Vec::new());
            let program = grammar.get_name().to_owned();
            clap_complete::generate(*shell, &mut grammar, program, &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

fn list(registry: &Registry, names: &[String], format: Format) -> Result<(), Error> {
    let named = names.iter().map(|name| Ok(registry.named(name)?.catalog));
    let mut catalogs = named.collect::<Result<Vec<Catalog>, Error>>()?;
    if names.is_empty() {
        catalogs.extend(registry.catalogs());
    }
    let mut scenarios = registry.bundled()?;
    scenarios.retain(|scenario| {
        catalogs.iter().any(|own| same_name(own.name, &scenario.protocol.value))
    });
    let tell = if format == Format::Json { json::list } else { text::list };
    print(&tell(&catalogs, &scenarios))
}

fn new(registry: &Registry, protocol: &str, file: Option<&Path>) -> Result<(), Error> {
    let protocol = registry.named(protocol)?;
    let shown = file.map_or("FILE".into(), Path::to_string_lossy);
    let text = authoring::starter(&protocol.catalog, protocol.starter()?, &shown);
    let Some(file) = file else { return print(&text) };
    if file.symlink_metadata().is_ok() {
        return Err(Error::new("it exists already, and is left as it is").within(&shown));
    }
    write_file(file, &text)?;
    note(format_args!("Wrote {shown}. Its first line says how to run it."));
    Ok(())
}
