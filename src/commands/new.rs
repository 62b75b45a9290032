//! `new`: a commented scenario to start from.

use std::path::{Path, PathBuf};

use reparent_scenarios::Error;

use crate::context::Context;
use crate::output::{note, print, write_file};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Its protocol
    protocol: String,
    /// The file, which must not exist [default: stdout]
    file: Option<PathBuf>,
}

impl Args {
    pub(super) fn run(&self, context: &Context<'_>) -> Result<(), Error> {
        context.refuse_format()?;
        let shown = self.file.as_deref().map_or("FILE".into(), Path::to_string_lossy);
        let text = context.registry.named(&self.protocol)?.starter(&shown)?;
        let Some(file) = &self.file else { return print(&text) };
        if file.symlink_metadata().is_ok() {
            return Err(Error::new("it exists already, and is left as it is").within(&shown));
        }
        write_file(file, &text)?;
        note(format_args!("Wrote {shown}. Its first line says how to run it."));
        Ok(())
    }
}
