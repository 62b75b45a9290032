//! Where an endpoint is, and a client for it.
//!
//! The SDK's usual search for credentials may contact other hosts, so only the environment is read.

use std::fmt;
use std::time::Duration;

use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_dynamodb::{Client, Config};
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use reparent_scenarios::Error;

const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub(crate) struct Address {
    endpoint: Option<String>,
    region: String,
    credentials: Credentials,
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Address {
    /// An `http://` endpoint is an emulator, and gets made-up credentials.
    pub(crate) fn parse(on: &str) -> Result<Address, Error> {
        let address = match on.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => Address {
                endpoint: Some(format!("http://{rest}")),
                region: "us-east-1".into(),
                credentials: Credentials::new("reparent", "reparent", None, None, "reparent"),
            },
            None if on.eq_ignore_ascii_case("dynamodb") => Address::from_environment()?,
            _ => return Err(Error::new("--on takes `dynamodb` alone, or http://HOST:PORT")),
        };
        match address.endpoint.as_ref().is_some_and(|endpoint| endpoint.contains('@')) {
            true => Err(Error::new("a DynamoDB endpoint has no user or password")),
            false => Ok(address),
        }
    }

    fn from_environment() -> Result<Address, Error> {
        let needed = |names: &[&str]| {
            let how = "`aws configure export-credentials --format env` prints a profile's keys";
            variable(names).ok_or_else(|| {
                Error::new(format!("--on dynamodb needs {} in the environment; {how}", names[0]))
            })
        };
        let (key, secret) = (needed(&["AWS_ACCESS_KEY_ID"])?, needed(&["AWS_SECRET_ACCESS_KEY"])?);
        Ok(Address {
            endpoint: variable(&["AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL"]),
            region: needed(&["AWS_REGION", "AWS_DEFAULT_REGION"])?,
            credentials: Credentials::new(
                key,
                secret,
                variable(&["AWS_SESSION_TOKEN"]),
                None,
                "environment",
            ),
        })
    }

    /// It sends each request once, since only a schedule may decide on a resend.
    pub(super) fn client(&self) -> Client {
        let http =
            aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
        let mut config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(http.build_https())
            .region(Region::new(self.region.clone()))
            .credentials_provider(self.credentials.clone())
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(PATIENCE).build());
        config.set_endpoint_url(self.endpoint.clone());
        Client::from_conf(config.build())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.endpoint {
            Some(endpoint) => write!(f, "the DynamoDB endpoint {endpoint}"),
            None => write!(f, "DynamoDB in {}", self.region),
        }
    }
}
