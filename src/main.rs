//! The `reparent` command.

use reparent_protocols::Stamp;

fn main() -> std::process::ExitCode {
    reparent::Cli::new().protocol::<Stamp>().run()
}
