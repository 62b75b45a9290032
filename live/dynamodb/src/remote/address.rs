//! Where an endpoint is, and who we are there.
//!
//! The usual search for credentials may contact other hosts, so only the environment is read.

use std::fmt;

use aws_credential_types::Credentials;
use reparent_scenarios::Error;

#[derive(Clone)]
pub struct Address {
    endpoint: Option<String>,
    pub(super) region: String,
    pub(super) credentials: Credentials,
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Address {
    /// An `http://` endpoint is an emulator, and gets made-up credentials.
    pub fn parse(on: &str) -> Result<Address, Error> {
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
        let region = needed(&["AWS_REGION", "AWS_DEFAULT_REGION"])?;
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Error::new(format!("`{region}` is no region, such as us-east-1")));
        }
        Ok(Address {
            endpoint: variable(&["AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL"]),
            region,
            credentials: Credentials::new(
                key,
                secret,
                variable(&["AWS_SESSION_TOKEN"]),
                None,
                "environment",
            ),
        })
    }

    pub(super) fn url(&self) -> String {
        let (region, china) =
            (&self.region, if self.region.starts_with("cn-") { ".cn" } else { "" });
        self.endpoint.clone().unwrap_or(format!("https://dynamodb.{region}.amazonaws.com{china}"))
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
