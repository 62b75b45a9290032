//! `show`: the text of a bundled scenario.

use reparent_scenarios::Error;

use crate::context::Context;
use crate::output::print;
use crate::select::find_bundled;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Its name, such as stamp/stale-clone
    name: String,
}

impl Args {
    pub(super) fn run(
        &self,
        context @ Context { registry, .. }: &Context<'_>,
    ) -> Result<(), Error> {
        context.refuse_format()?;
        let scenario =
            find_bundled(registry, &registry.bundled()?, &self.name, "bundled scenario")?;
        print(
            registry.texts().find(|(name, _)| *name == scenario.name).map_or("", |(_, text)| text),
        )
    }
}
