//! An HTTP server on loopback that holds each request until it is told the reply.

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::api::Reply;

/// DynamoDB's limit on a request.
const MAX_BYTES: usize = 16 << 20;

pub(crate) struct Held {
    pub(crate) path: String,
    /// `None` if it is for a service other than DynamoDB.
    pub(crate) operation: Option<String>,
    pub(crate) body: Bytes,
    reply: oneshot::Sender<Reply>,
}

impl Held {
    /// If the client has gone, its driver will be found dead or silent.
    pub(crate) fn answer(self, reply: Reply) {
        _ = self.reply.send(reply);
    }
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

async fn hold(
    request: Request<Incoming>,
    keep: impl Fn(Held),
) -> Result<Response<Full<Bytes>>, Failure> {
    let (head, body) = request.into_parts();
    let target = head.headers.get("x-amz-target").and_then(|target| target.to_str().ok());
    let operation = target.filter(|target| target.starts_with("DynamoDB"));
    let operation = operation.and_then(|target| Some(target.split_once('.')?.1.into()));
    let (body, (reply, replied)) =
        (Limited::new(body, MAX_BYTES).collect().await?, oneshot::channel());
    keep(Held { path: head.uri.path().into(), operation, body: body.to_bytes(), reply });
    let Reply { status, body } = replied.await?;
    let response = Response::builder().status(status);
    Ok(response.header("content-type", "application/x-amz-json-1.0").body(body.into())?)
}

/// Hands each request to `keep`.
pub(crate) async fn serve(listener: TcpListener, keep: impl Fn(Held) + Clone + Send + 'static) {
    while let Ok((stream, _)) = listener.accept().await {
        _ = stream.set_nodelay(true);
        let keep = keep.clone();
        let service = hyper::service::service_fn(move |request| hold(request, keep.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
