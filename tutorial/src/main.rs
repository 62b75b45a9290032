fn main() -> std::process::ExitCode {
    reparent::Cli::new().protocol::<drive::Drive>().run()
}
