//! `list`: what each protocol names, and its bundled scenarios.

use reparent_reports::views::list::Listing;
use reparent_reports::{Detail, render};
use reparent_scenarios::{Error, same_name};

use crate::context::Context;
use crate::output::print;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The protocols to list [default: all]
    #[arg(value_name = "PROTOCOL")]
    protocols: Vec<String>,
}

impl Args {
    pub(super) fn run(&self, context: &Context<'_>) -> Result<(), Error> {
        let named = self.protocols.iter().map(|name| Ok(context.registry.named(name)?.catalog()));
        let mut catalogs = named.collect::<Result<Vec<_>, Error>>()?;
        if self.protocols.is_empty() {
            catalogs.extend(context.registry.catalogs());
        }
        let mut scenarios = context.registry.bundled()?;
        scenarios.retain(|scenario| {
            catalogs.iter().any(|it| same_name(it.name, &scenario.protocol.value))
        });
        print(&render(&Listing { catalogs, scenarios }, context.format, Detail::KeySteps))
    }
}
