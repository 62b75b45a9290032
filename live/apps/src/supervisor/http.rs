//! One request to a server that has just been started, and its response.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use regex_lite::{Captures, Regex};
use reparent_scenarios::HttpRequest;
use serde_json::Value;

/// A server may go on working after its response, as in a commit or a background task. Its operation ends
/// once it has sent the resource nothing for so long, on the simulated clock or else on the real one.
pub const LINGER: Duration = Duration::from_secs(60);
pub const REAL_LINGER: Duration = Duration::from_secs(1);
/// It also ends once so many timers have led to a request after the response, since a periodic one never stops.
pub const LATE_TIMERS: usize = 4;
/// The most of a response that is kept.
const KEPT_BYTES: usize = 64 << 10;
const IN_ARGUMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &CONTROLS.add(b' ');

/// `text` with each name of the `arguments` replaced by what `escape` makes of its value.
fn filled(text: &str, arguments: &[(String, String)], escape: &dyn Fn(&str) -> String) -> String {
    let longest_first =
        arguments.iter().map(|(name, _)| name).sorted_by_key(|name| std::cmp::Reverse(name.len()));
    let names = longest_first.map(|name| regex_lite::escape(name)).join("|");
    let value = |found: &Captures<'_>| {
        String::from_iter(
            arguments.iter().find(|(name, _)| *name == found[0]).map(|(_, value)| escape(value)),
        )
    };
    Regex::new(&format!(r"\b(?:{names})\b"))
        .expect("the names are escaped")
        .replace_all(text, value)
        .into()
}

fn filled_json(json: &Value, fill: &dyn Fn(&str) -> String) -> Value {
    match json {
        Value::String(text) => fill(text).into(),
        Value::Array(all) => all.iter().map(|one| filled_json(one, fill)).collect(),
        Value::Object(all) => {
            all.iter().map(|(key, one)| (fill(key), filled_json(one, fill))).collect()
        }
        other => other.clone(),
    }
}

/// `Host` has no port, so that the server sees the same bytes in every run.
fn bytes(request: &HttpRequest, arguments: &[(String, String)]) -> Vec<u8> {
    let plain = |text: &str| filled(text, arguments, &|value| value.replace(char::is_control, ""));
    let text = |text: &str| filled(text, arguments, &|value| value.into());
    let encoded = |text: &str| utf8_percent_encode(text, IN_ARGUMENT).to_string();
    let (method, path) = request.target();
    let path = utf8_percent_encode(&filled(path, arguments, &encoded), IN_PATH).to_string();
    let (kind, body) = match (&request.json, &request.form) {
        (Some(json), _) => (Some("application/json"), filled_json(json, &text).to_string()),
        (_, Some(form)) => {
            let mut fields = form
                .iter()
                .map(|(name, value)| [name, value].map(|part| encoded(&text(part))).join("="));
            (Some("application/x-www-form-urlencoded"), fields.join("&"))
        }
        _ => (None, String::new()),
    };
    let length = body.len().to_string();
    let fixed = [("Connection", "close"), ("Content-Length", &length)];
    let given = request.headers.iter().map(|(name, value)| (&**name, &**value));
    let defaults =
        [("Host", "localhost")].into_iter().chain(kind.map(|kind| ("Content-Type", kind)));
    let headers =
        fixed.into_iter().chain(given).chain(defaults).unique_by(|(name, _)| name.to_lowercase());
    let headers =
        String::from_iter(headers.map(|(name, value)| format!("{name}: {}\r\n", plain(value))));
    format!("{} {path} HTTP/1.1\r\n{headers}\r\n{body}", method.to_uppercase()).into()
}

/// No method blocks.
pub(super) struct Exchange {
    /// Where the server is to listen.
    pub(super) port: u16,
    stream: Option<TcpStream>,
    pub(super) has_request: bool,
    unsent: Vec<u8>,
    received: Vec<u8>,
    /// When the server closed the connection.
    pub(super) ended: Option<Instant>,
    /// Whether its response has been seen to be a success.
    pub(super) has_succeeded: bool,
}

impl Exchange {
    pub(super) fn new(
        request: Option<&HttpRequest>,
        arguments: &[(String, String)],
    ) -> std::io::Result<Exchange> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        Ok(Exchange {
            port,
            stream: None,
            has_request: request.is_some(),
            unsent: request.map(|request| bytes(request, arguments)).unwrap_or_default(),
            received: Vec::new(),
            ended: None,
            has_succeeded: false,
        })
    }

    pub(super) fn has_connected(&self) -> bool {
        self.stream.is_some()
    }

    pub(super) fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.stream.as_ref().filter(|_| self.ended.is_none()).map(AsFd::as_fd)
    }

    /// A socket can connect to itself, if nothing listens on the port that it is given.
    fn connect(&self) -> Option<TcpStream> {
        let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        let stream = loopback
            .into_iter()
            .find_map(|address| TcpStream::connect((address, self.port)).ok())?;
        (stream.local_addr().ok()?.port() != self.port && stream.set_nonblocking(true).is_ok())
            .then_some(stream)
    }

    /// Connects if the server listens by now, and sends and reads what it can.
    pub(super) fn advance(&mut self) {
        self.stream = self.stream.take().or_else(|| self.connect());
        let Some(stream) = self.stream.as_mut().filter(|_| self.ended.is_none()) else { return };
        if !self.has_request {
            _ = stream.shutdown(Shutdown::Both);
        }
        self.unsent.drain(..stream.write(&self.unsent).unwrap_or(0));
        let read = stream.read_to_end(&mut self.received);
        self.received.truncate(KEPT_BYTES);
        self.ended =
            (!read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)).then(Instant::now);
    }

    /// The status of the response and its body, unless what has come is none.
    pub(super) fn response(&self) -> Option<(u16, &[u8])> {
        let mut rest = &self.received[..];
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 256];
            let mut response = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(length) = response.parse(rest).ok()? else {
                return None;
            };
            rest = &rest[length..];
            // An interim response, such as 103, comes before the real one.
            if let status @ 200.. = response.code? {
                return Some((status, rest));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sent(request: Value) -> String {
        let arguments = [("NODE", "a/\"PARENT&"), ("PARENT", "é"), ("NEW-PARENT", "b")]
            .map(|(name, value)| (name.into(), value.into()));
        String::from_utf8(bytes(&serde_json::from_value(request).unwrap(), &arguments)).unwrap()
    }

    #[test]
    fn an_argument_is_escaped_for_where_it_stands() {
        let json = sent(
            json!({ "http": "post /NODES/NODE?to=NEW-PARENT", "json": { "ids": ["NODE", 1] } }),
        );
        assert!(json.starts_with("POST /NODES/a%2F%22PARENT%26?to=b HTTP/1.1\r\n"), "{json}");
        assert!(json.ends_with("\r\n\r\n{\"ids\":[\"a/\\\"PARENT&\",1]}"), "{json}");
        let form = sent(
            json!({ "http": "PUT /", "form": { "to": "PARENT x" }, "headers": { "host": "NEW-PARENT.test" } }),
        );
        assert!(
            form.ends_with("\r\n\r\nto=%C3%A9%20x") && form.contains("Content-Length: 13\r\n"),
            "{form}"
        );
        assert!(form.contains("host: b.test\r\n") && !form.contains("localhost"), "{form}");
    }
}
