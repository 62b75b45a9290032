//! The `reparent` command.

use reparent_protocols::{Outbox, Stamp, Tree};

fn main() -> std::process::ExitCode {
    reparent::Cli::new().drivable::<Stamp>().protocol::<Outbox>().protocol::<Tree>().run()
}
