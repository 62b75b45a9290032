//! `--client`: a real client in the place of a protocol's code.

use std::sync::Arc;
use std::time::Duration;

use reparent_dynamodb::Client;
use reparent_scenarios::Error;

use crate::flags;

#[derive(Debug, clap::Args)]
pub(crate) struct Clients {
    /// Runs a real client through this driver, in place of the port. Repeat it to add a 0.16 client
    #[arg(long = "client", value_name = "COMMAND", conflicts_with_all = ["with", "without", "variant"])]
    commands: Vec<String>,
    /// Takes a client that is silent for this long to hang
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, default_value = "30s", requires = "commands")]
    client_timeout: Duration,
}

impl Clients {
    pub(crate) fn start(&self) -> Result<Option<Arc<Client>>, Error> {
        let start = || Client::start(&self.commands, self.client_timeout);
        (!self.commands.is_empty()).then(start).transpose()
    }

    /// The flags as they would be typed again.
    pub(crate) fn flags(&self) -> Vec<String> {
        self.commands.iter().flat_map(|command| ["--client".into(), command.clone()]).collect()
    }
}
