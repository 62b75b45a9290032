//! One signed request to an endpoint. It is sent once, since only a schedule may decide on a resend.

use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{SignableBody, SignableRequest, sign};
use aws_sigv4::sign::v4::SigningParams;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use itertools::Itertools;
use reparent_scenarios::Error;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use super::address::Address;

const TIMEOUT: Duration = Duration::from_secs(8);

/// The body of an answer: a result, or an error that DynamoDB could give.
pub(super) type Answer = Result<Value, Value>;

pub(super) struct Transport {
    address: Address,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

/// The name of an error, such as `ResourceNotFoundException`.
pub(super) fn kind(error: &Value) -> &str {
    error["__type"].as_str().and_then(|kind| kind.rsplit('#').next()).unwrap_or_default()
}

pub(super) fn failed(error: Value) -> Error {
    let message = error["message"].as_str().or(error["Message"].as_str());
    Error::new(format!("{}: {}", kind(&error), message.unwrap_or("no message")))
}

impl Transport {
    pub(super) fn new(address: &Address) -> Transport {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        #[allow(deprecated, reason = "the other provider needs cmake, and minutes to build")]
        let tls =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().expect("ring has the usual versions");
        let tls = HttpsConnectorBuilder::new()
            .with_tls_config(tls.with_root_certificates(roots).with_no_client_auth());
        let connector = tls.https_or_http().enable_http1().wrap_connector(tcp);
        Transport {
            address: address.clone(),
            client: Client::builder(TokioExecutor::new()).build(connector),
        }
    }

    pub(super) async fn send(&self, operation: &str, body: Value) -> Result<Answer, Error> {
        let answer =
            tokio::time::timeout(TIMEOUT, self.exchange(operation, body.to_string())).await;
        answer.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            let causes = std::iter::successors(Some(&*error), |error| error.source()).join(": ");
            Error::new(format!("no answer that DynamoDB would give: {causes}"))
        })
    }

    async fn exchange(
        &self,
        operation: &str,
        body: String,
    ) -> Result<Answer, Box<dyn std::error::Error>> {
        let (url, target) = (self.address.url(), format!("DynamoDB_20120810.{operation}"));
        let headers = [("content-type", "application/x-amz-json-1.0"), ("x-amz-target", &target)];
        let identity = self.address.credentials.clone().into();
        let signer = SigningParams::builder().identity(&identity).region(&self.address.region);
        let signer = signer.name("dynamodb").time(SystemTime::now()).settings(Default::default());
        // The signer panics at an address that has no host.
        url.parse::<hyper::Uri>()?.host().ok_or("the endpoint's address has no host")?;
        let signable = SignableRequest::new(
            "POST",
            &url,
            headers.into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        )?;
        let (signature, _) = sign(signable, &signer.build()?.into())?.into_parts();
        let mut request = hyper::Request::post(&url);
        for (name, value) in headers.into_iter().chain(signature.headers()) {
            request = request.header(name, value);
        }
        let (head, body) = self.client.request(request.body(body.into())?).await?.into_parts();
        match serde_json::from_slice::<Value>(&body.collect().await?.to_bytes()) {
            Ok(result) if head.status.is_success() && result.is_object() => Ok(Ok(result)),
            Ok(error) if !kind(&error).is_empty() => Ok(Err(error)),
            _ => {
                Err(format!("the status is {}, and the body is not in its JSON", head.status)
                    .into())
            }
        }
    }
}
