//! `schema`: the JSON Schema of scenario files.

use reparent_reports::{Format, authoring};
use reparent_scenarios::Error;

use crate::context::Context;
use crate::output::print;

pub(super) fn run(context: &Context<'_>) -> Result<(), Error> {
    if context.format != Format::Json {
        context.refuse_format()?;
    }
    print(&authoring::schema(&Vec::from_iter(context.registry.catalogs())))
}
