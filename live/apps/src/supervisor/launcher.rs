//! The process of a program: starting it, giving it an operation, and seeing that end.

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use itertools::Itertools;
use reparent_scenarios::abridged;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::child::{Child, last_lines, plain};
use super::exception::exception;
use super::http::Exchange;
use crate::failure::{Failure, Result};
use crate::program::{Code, Program, variable};
use crate::resource::Resource;
use crate::timeout::Timeout;

/// What all the processes of one resource are started with.
#[derive(Clone)]
pub struct Launcher<R> {
    pub resource: R,
    pub timeout: Timeout,
}

/// How a process has ended its operation.
#[derive(Clone, Debug)]
pub struct Exit {
    /// 0 for a success. A resident process has 1 for any failure.
    pub code: i32,
    /// The class of the exception that it has printed, or a resident's own name for its failure.
    pub exception: Option<SmolStr>,
    /// The last lines of its standard error.
    pub printed: String,
    /// The status of a server's response.
    pub status: Option<u16>,
}

impl Exit {
    pub fn succeeded(&self) -> bool {
        self.code == 0
    }
}

impl<R: Resource> Launcher<R> {
    /// Starts the process of `program`, which is to find the resource at this `port` of the loopback address.
    pub fn spawn(&self, program: &Program, port: u16) -> Result<Child> {
        self.spawn_with(Vec::new(), program, port)
    }

    /// The same with more `variables`.
    pub(super) fn spawn_with(
        &self,
        variables: Vec<(&str, OsString)>,
        program: &Program,
        port: u16,
    ) -> Result<Child> {
        let spawn = || {
            let exchange = match &program.code {
                Code::Http(_, request) => {
                    Some(Exchange::new(request.as_deref(), &program.arguments)?)
                }
                _ => None,
            };
            let http_port = exchange.as_ref().map_or(0, |exchange| exchange.port);
            let mut command =
                program.command(|file| self.resource.interpreter(program, file), http_port)?;
            self.resource.set_environment(&mut command, port);
            Child::spawn_for(exchange, command.envs(variables))
        };
        spawn().map_err(|error: std::io::Error| {
            let interpreter = self.resource.interpreter(program, None);
            let interpreter = Path::new(interpreter.get_program())
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            let name = program.executable().unwrap_or(&interpreter);
            program.error(format!("{}: cannot run `{name}`: {error}", program.label)).into()
        })
    }
}

impl Child {
    /// Whether it can be given an operation. A resident one must first have written its greeting.
    pub fn is_ready(&mut self, program: &Program) -> Result<bool> {
        if self.is_resident() && !self.has_greeted {
            let why = match self.message(program)? {
                Some(hello) if hello["protocol"] == 1 => None,
                Some(_) => Some("a resident process must first write {\"protocol\": 1}".into()),
                None if self.status().is_some() => {
                    Some(format!("the resident process has ended{}", self.last_words()))
                }
                None => return Ok(false),
            };
            why.map_or(Ok(()), |why: String| Err(program.error(why)))?;
            self.has_greeted = true;
        }
        Ok(true)
    }

    /// Tells a resident process to run an operation. Any other has its operation in its command line.
    pub fn order(&mut self, program: &Program) {
        if !self.is_resident() {
            return;
        }
        let fields = program.arguments.iter().map(|(name, value)| (variable(name), json!(value)));
        let mut order = Value::from_iter(fields);
        (order["do"], order["operation"]) = ("run".into(), program.label.split(' ').next().into());
        order["arguments"] = program.arguments.iter().map(|(_, value)| json!(value)).collect();
        self.clear_stderr();
        self.tell(&order.to_string(), Timeout::default().each);
    }

    /// Takes in what a server has sent. From a response that is a success on, its output is only that of its later work.
    pub(super) fn read_response(&mut self) {
        let Some(exchange) = &mut self.exchange else { return };
        exchange.advance();
        if !exchange.has_succeeded && exchange.response().is_some_and(|(status, _)| status < 400) {
            exchange.has_succeeded = true;
            self.clear_stderr();
        }
    }

    /// Fails if a server has ended.
    fn require_serving(&mut self, program: &Program) -> Result<()> {
        let Some(status) = self.status() else { return Ok(()) };
        let (server, last_words) =
            (format!("the server of `{}`", program.label), self.last_words());
        Err(match self.exchange.as_ref().is_some_and(Exchange::has_connected) {
            true => Failure::undecided(format!("{server} has died ({status}){last_words}")),
            false => program
                .error(format!(
                    "{server} has ended ({status}) before it listened on its PORT{last_words}"
                ))
                .into(),
        })
    }

    /// When a server closed the connection of its request, if it has.
    pub fn responded(&self) -> Option<Instant> {
        self.exchange.as_ref()?.ended
    }

    /// How a server's operation has ended. Only the caller can tell that the server has no work left. An operation
    /// fails with no status if there is no response, or if an exception follows a success.
    pub fn response(&self) -> Option<Exit> {
        let (response, mut stderr) = (self.exchange.as_ref()?.response(), self.stderr());
        let is_refusal = response.is_some_and(|(status, _)| (400..500).contains(&status));
        let exception = exception(&stderr).filter(|_| !is_refusal).map(SmolStr::from);
        let status = response
            .map(|(status, _)| status)
            .filter(|status| *status >= 400 || exception.is_none());
        stderr += &response.map_or("\n(no HTTP response)".into(), |(status, body)| {
            format!("\n(HTTP {status}) {}", abridged(&plain(body).split_whitespace().join(" ")))
        });
        Some(Exit {
            code: (self.exchange.as_ref()?.has_request
                && status.is_none_or(|status| status >= 400))
            .into(),
            exception,
            printed: last_lines(&stderr),
            status,
        })
    }

    /// What a server has not done yet, for a message.
    pub(super) fn awaited_of_server(&self) -> Option<&'static str> {
        self.exchange.as_ref().map(|exchange| match (exchange.has_connected(), exchange.ended) {
            (false, _) => "its server had not listened on its PORT",
            (true, None) => "its server had not responded",
            (true, Some(_)) => "its server had not come to rest after its response",
        })
    }

    /// How its operation has ended, once it has. A resident one says so only once, and a server never does.
    pub fn exit(&mut self, program: &Program) -> Result<Option<Exit>> {
        if self.exchange.is_some() {
            self.read_response();
            return self.require_serving(program).map(|()| None);
        }
        let (code, own_name) = if let Some(line) = self.message(program)? {
            let why = || format!("the resident process has written {line}, which has no `result`");
            let result = line["result"].as_str().ok_or_else(|| program.error(why()))?;
            let name = result.split(':').next().filter(|name| !["ok", "failed"].contains(name));
            (i32::from(result != "ok"), name.map(SmolStr::from))
        } else {
            let Some(status) = self.status() else { return Ok(None) };
            let died = || format!("`{}` has died ({status}){}", program.label, self.last_words());
            let code = status.code().filter(|_| !self.is_resident());
            (code.ok_or_else(|| Failure::undecided(died()))?, None)
        };
        let stderr = self.stderr();
        let exception =
            own_name.or_else(|| exception(&stderr).map(SmolStr::from)).filter(|_| code != 0);
        Ok(Some(Exit { code, exception, printed: last_lines(&stderr), status: None }))
    }

    fn message(&mut self, program: &Program) -> Result<Option<Value>> {
        let Some(line) = self.line().filter(|line| line.ends_with(b"\n")) else { return Ok(None) };
        serde_json::from_slice(&line).map(Some).map_err(|_| {
            let line = plain(&line);
            let why =
                format!("the resident process has written `{}`, which is not JSON", line.trim());
            program.error(why).into()
        })
    }
}
