//! Connecting to a server.

use reparent_postgres::{Address, tls_config};
use reparent_scenarios::Error;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::server::with_causes;

/// A connection that the server lists under this application name.
pub(super) async fn connect(address: &Address, application: &str) -> Result<Client, Error> {
    let mut config = Config::new();
    config.host(&address.host).port(address.port).user(&address.user).dbname(&address.database);
    config.application_name(application).ssl_mode(match address.ssl_mode() {
        _ if address.host.starts_with('/') => SslMode::Disable,
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        _ => SslMode::Require,
    });
    if address.requires_channel_binding() {
        config.channel_binding(ChannelBinding::Require);
    }
    if let Some(password) = address.password() {
        config.password(password);
    }
    if let Some(number) = address.get("hostaddr").and_then(|number| number.parse().ok()) {
        config.hostaddr(number);
    }
    let (connecting, patience) =
        (config.connect(MakeRustlsConnect::new(tls_config(address)?)), address.connect_timeout());
    let silent = |_| Error::new(format!("cannot connect: no answer in {} s", patience.as_secs()));
    let refused = |error| Error::new(format!("cannot connect: {}", with_causes(&error)));
    let (client, connection) =
        tokio::time::timeout(patience, connecting).await.map_err(silent)?.map_err(refused)?;
    tokio::spawn(connection);
    Ok(client)
}
