//! Taking a driver from one point where its client waits to the next.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use reparent_model::drivable::DriverCall;
use reparent_model::dynamo::Key;
use serde_json::{Value, json};

use super::Misbehaviour;
use super::driver::{Driver, Event};
use super::http::Held;
use super::messages::{Hello, Message, PROTOCOL};
use crate::api::{Call, Endpoint, Reply};

/// More turns than a client needs to connect, or to give up.
const MAX_TURNS: usize = 1000;

/// What a process is given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    /// Its process, under this driver and these settings.
    Birth { driver: usize, setup: usize },
    /// An operation's name, and the line that orders it.
    Run(&'static str, String),
    /// The answer to a question.
    Line(String),
    /// The reply to one of the requests that are held.
    Reply(usize, Reply),
}

/// What it then waits for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ClientAction {
    /// A reply to any one of these.
    Sends(Vec<Call>),
    Seed,
    Pick(usize),
    Stream(Key),
    Returns {
        result: String,
        entity: Option<String>,
    },
}

pub(crate) struct Session {
    pub(crate) driver: Driver,
    pub(crate) hello: Hello,
    /// The number of the actor that the driver now is. It has a URL of its own.
    actor: usize,
    held: Vec<Held>,
    is_in_operation: bool,
    is_asking: bool,
    /// The idempotency tokens of transactions that may have landed.
    tokens: HashSet<Value>,
}

fn body(held: &Held) -> Result<Value, Misbehaviour> {
    serde_json::from_slice(&held.body)
        .map_err(|why| format!("sends a request that is not JSON: {why}"))
}

fn rejected(operation: &str, why: impl std::fmt::Display) -> Misbehaviour {
    format!("sends {operation}, and {why}")
}

impl Session {
    pub(crate) async fn start(command: &str, timeout: Duration) -> Result<Session, Misbehaviour> {
        let mut driver = Driver::start(command, timeout).await?;
        let Event::Says::<Hello>(hello) = driver.next().await? else {
            return Err("sends a request before it has said who it is".into());
        };
        if hello.protocol != PROTOCOL {
            return Err(format!("speaks protocol {}, and not {PROTOCOL}", hello.protocol));
        }
        let (held, tokens) = Default::default();
        Ok(Session {
            driver,
            hello,
            actor: 0,
            held,
            is_in_operation: false,
            is_asking: false,
            tokens,
        })
    }

    /// Has it `prepare` or `reset` as a new actor. Its requests go straight to `endpoint`.
    pub(crate) async fn begin(
        &mut self,
        verb: &str,
        settings: &Value,
        endpoint: &mut Endpoint,
    ) -> Result<ClientAction, Misbehaviour> {
        self.abandon().await?;
        self.actor += 1;
        self.tokens.clear();
        let url = format!("{}/actor-{}", self.driver.url, self.actor);
        let line = json!({ "do": verb, "endpoint": url, "settings": settings, "now": DriverCall::EPOCH_MS });
        self.driver.tell(&line.to_string());
        for _ in 0..MAX_TURNS {
            match self.settle().await? {
                None => {
                    let held = self.held.remove(0);
                    let operation = held.operation.as_deref().unwrap_or_default();
                    let reply = endpoint.answer(operation, &body(&held)?);
                    let reply = reply.map_err(|why| rejected(operation, why))?;
                    held.answer(reply);
                }
                Some(Message::Result { result, .. }) if result != "ok" => {
                    return Err(format!("answers `{verb}` with `{result}`"));
                }
                Some(Message::Result { result, entity }) => {
                    return Ok(ClientAction::Returns { result, entity });
                }
                Some(_) => self.brush_off(),
            }
        }
        Err(format!("does not finish `{verb}`"))
    }

    pub(crate) async fn give(
        &mut self,
        input: &Input,
        endpoint: &Endpoint,
    ) -> Result<ClientAction, Misbehaviour> {
        match input {
            Input::Birth { .. } => unreachable!("a process begins once"),
            Input::Run(_, line) | Input::Line(line) => self.driver.tell(line),
            Input::Reply(..) if self.driver.has_news() => {
                return Err("goes on while it waits for a reply. If its client sends requests \
                            together, its driver must say that it is `concurrent`"
                    .into());
            }
            Input::Reply(index, reply) => {
                let held = self.held.remove(*index);
                if held.operation.as_deref() == Some("TransactWriteItems") && reply.status != 400 {
                    self.tokens.insert(body(&held)?["ClientRequestToken"].take());
                }
                held.answer(reply.clone());
            }
        }
        let layout = endpoint.layout.as_ref().expect("a table has been prepared");
        Ok(match self.settle().await? {
            Some(Message::Seed {}) => ClientAction::Seed,
            Some(Message::Pick { among }) => ClientAction::Pick(among.get().into()),
            Some(Message::Stream { key }) => {
                ClientAction::Stream(layout.key(&key).map_err(|why| rejected("for a stream", why))?)
            }
            Some(Message::Result { result, entity }) => ClientAction::Returns { result, entity },
            Some(Message::Waiting { .. }) | None => {
                let mut calls = Vec::new();
                for held in std::mem::take(&mut self.held) {
                    let (operation, body) =
                        (held.operation.as_deref().unwrap_or_default(), body(&held)?);
                    let token = &body["ClientRequestToken"];
                    if operation == "TransactWriteItems"
                        && (token.is_null() || self.tokens.contains(token))
                    {
                        let why = "the model does not cover a ClientRequestToken that is missing or used again";
                        return Err(rejected(operation, why));
                    }
                    let call = Call::read(layout, operation, &body);
                    calls.push((call.map_err(|why| rejected(operation, why))?, held));
                }
                // They arrive in any order.
                calls.sort_by_cached_key(|(call, _)| format!("{call:?}"));
                let (calls, held) = calls.into_iter().unzip();
                self.held = held;
                ClientAction::Sends(calls)
            }
        })
    }

    /// Waits until it has asked or said something, or, with `None`, needs a reply from DynamoDB.
    async fn settle(&mut self) -> Result<Option<Message>, Misbehaviour> {
        let alone = (!self.hello.concurrent).then_some(1);
        let (mut awaited, mut strays) = (alone, 0);
        (self.is_in_operation, self.is_asking) = (true, false);
        let (start, timeout) = (Instant::now(), self.driver.timeout);
        loop {
            match self.driver.next().await? {
                Event::Sends(held)
                    if held.path.trim_end_matches('/') != format!("/actor-{}", self.actor) =>
                {
                    return Err(format!(
                        "sends a request to `{}`, which is not its actor's URL",
                        held.path
                    ));
                }
                Event::Sends(held) => self.held.push(held),
                Event::Says(Message::Waiting { .. }) if start.elapsed() > timeout => {
                    return Err(format!("hangs: it has only said `waiting` for {timeout:?}"));
                }
                Event::Says(Message::Waiting { requests }) => awaited = Some(requests),
                Event::Says(Message::Result { .. }) if !self.held.is_empty() => {
                    return Err("gives a result while a request is in flight".into());
                }
                Event::Says(message) => {
                    self.is_asking = !matches!(message, Message::Result { .. });
                    self.is_in_operation = self.is_asking;
                    return Ok(Some(message));
                }
            }
            if self.held.is_empty() || awaited != Some(self.held.len()) {
                continue;
            }
            let Some(stray) = self.held.iter().position(|held| held.operation.is_none()) else {
                return Ok(None);
            };
            (awaited, strays) = (alone, strays + 1);
            if strays == MAX_TURNS {
                return Err("keeps calling a service that is not DynamoDB".into());
            }
            let reply = Reply::error("UnknownOperationException", "Only DynamoDB is served here");
            self.held.remove(stray).answer(reply);
        }
    }

    fn brush_off(&mut self) {
        self.driver.tell(&json!({ "seed": 0, "pick": 0, "records": [] }).to_string());
    }

    /// Refuses all that the operation under way asks, until it ends.
    async fn abandon(&mut self) -> Result<(), Misbehaviour> {
        for _ in 0..MAX_TURNS {
            match (self.is_in_operation, self.is_asking) {
                (false, _) => return Ok(()),
                (_, true) => self.brush_off(),
                _ => self
                    .held
                    .remove(0)
                    .answer(Reply::error("AbandonedException", "The run is over")),
            }
            self.settle().await?;
        }
        Err("does not end an operation whose every request is refused".into())
    }
}
