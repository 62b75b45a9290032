//! A driver's process: its lines, its requests, and its death.

use std::io::ErrorKind;
use std::pin::pin;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use reparent_apps::supervisor::child::Child;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

use super::Misbehaviour;
use super::http::{Held, serve};

/// How long it has to end, once its output has.
const GRACE: Duration = Duration::from_secs(2);

/// Whatever AWS client it has must reach nothing but us, and leave resending to the model.
const ENVIRONMENT: [(&str, &str); 8] = [
    ("AWS_ACCESS_KEY_ID", "dummy"),
    ("AWS_SECRET_ACCESS_KEY", "dummy"),
    ("AWS_REGION", "us-east-1"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AWS_MAX_ATTEMPTS", "1"),
    ("NO_PROXY", "127.0.0.1"),
    ("no_proxy", "127.0.0.1"),
    ("PYTHONHASHSEED", "0"),
];

pub(crate) enum Event<Message> {
    Says(Message),
    Sends(Held),
}

pub(crate) struct Driver {
    child: Child,
    /// Another handle on its output, which is only waited for.
    stdout: pipe::Receiver,
    requests: UnboundedReceiver<Held>,
    server: JoinHandle<()>,
    pub(crate) url: String,
    /// How long it may be silent.
    pub(crate) timeout: Duration,
}

impl Driver {
    pub(crate) async fn start(line: &str, timeout: Duration) -> Result<Driver, Misbehaviour> {
        let cannot = |why: &dyn std::fmt::Display| format!("cannot be started: {why}");
        let words = shell_words::split(line).map_err(|why| cannot(&why))?;
        let (program, arguments) = words.split_first().ok_or_else(|| cannot(&"it is empty"))?;
        let listener = TcpListener::bind("127.0.0.1:0").await.map_err(|why| cannot(&why))?;
        let url = format!("http://{}", listener.local_addr().map_err(|why| cannot(&why))?);

        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"AWS_") {
                command.env_remove(name);
            }
        }
        command.args(arguments).envs(ENVIRONMENT).env("AWS_ENDPOINT_URL", &url);
        let child = Child::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
            .map_err(|why| cannot(&why))?;
        let stdout = child.stdout().expect("it is piped").try_clone_to_owned();
        let stdout = stdout.and_then(pipe::Receiver::from_owned_fd).map_err(|why| cannot(&why))?;
        let (sender, requests) = unbounded_channel();
        let server = tokio::spawn(serve(listener, move |held| _ = sender.send(held)));
        Ok(Driver { child, stdout, requests, server, url, timeout })
    }

    pub(crate) fn tell(&mut self, line: &str) {
        self.child.tell(line, self.timeout);
    }

    pub(crate) async fn next<M: DeserializeOwned>(&mut self) -> Result<Event<M>, Misbehaviour> {
        let what = match tokio::time::timeout(self.timeout, self.event()).await {
            Ok(Event::Sends(held)) => return Ok(Event::Sends(held)),
            Ok(Event::Says(line)) if !line.is_empty() => {
                return serde_json::from_slice(&line).map(Event::Says).map_err(|why| {
                    let line = String::from_iter(
                        String::from_utf8_lossy(&line).trim_end().chars().take(200),
                    );
                    format!("prints a line that is not in the protocol ({why}): {line}")
                });
            }
            Ok(_) => {
                let began = Instant::now();
                while self.child.status().is_none() && began.elapsed() < GRACE {
                    tokio::time::sleep(GRACE / 200).await;
                }
                self.child
                    .status()
                    .map_or("closes its output".into(), |status| format!("dies ({status})"))
            }
            Err(_) => format!("hangs: it has been silent for {:?}", self.timeout),
        };
        Err(what + &self.child.last_words())
    }

    /// A line is empty at the end of its output.
    async fn event(&mut self) -> Event<Vec<u8>> {
        loop {
            if let Ok(held) = self.requests.try_recv() {
                return Event::Sends(held);
            }
            match self.child.line() {
                Some(line) if line.is_empty() || !line.trim_ascii().is_empty() => {
                    return Event::Says(line);
                }
                Some(_) => {}
                None => {
                    match select(pin!(self.requests.recv()), pin!(self.stdout.readable())).await {
                        Either::Left((Some(held), _)) => return Event::Sends(held),
                        // This clears the readiness. The next read takes all there is, so no line is missed.
                        Either::Right((Ok(()), _)) => {
                            _ = self.stdout.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()))
                        }
                        _ => return Event::Says(Vec::new()),
                    }
                }
            }
        }
    }

    /// Whether it has sent a request or written a line that has not been read yet. Such a line is lost.
    pub(crate) fn has_news(&mut self) -> bool {
        !self.requests.is_empty()
            || self.child.line().is_some_and(|line| !line.trim_ascii().is_empty())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.server.abort();
    }
}
