//! `completions`: a script for a shell.

use reparent_scenarios::Error;

use crate::context::Context;
use crate::output::print;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Args {
    pub(super) fn run(
        &self,
        context: &Context<'_>,
        mut grammar: clap::Command,
    ) -> Result<(), Error> {
        context.refuse_format()?;
        let (program, mut script) = (grammar.get_name().to_owned(), Vec::new());
        clap_complete::generate(self.shell, &mut grammar, program, &mut script);
        print(&String::from_utf8_lossy(&script))
    }
}
