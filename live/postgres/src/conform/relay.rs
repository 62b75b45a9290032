//! One connection of a free run. Its messages pass unchanged, and may only be late.

use std::collections::HashMap;
use std::time::Instant;

use reparent_apps::failure::Result;
use rustix::event::PollFd;

use super::plain::Plain;
use crate::proxy::startup::Startup;
use crate::proxy::transcript::Transcript;
use crate::wire::channel::Channel;
use crate::wire::message::{Message, backend, field, frontend};

pub(super) struct Relay {
    client: Channel,
    startup: Startup,
    /// From the client's login on.
    server: Option<Channel>,
    /// What the client has sent, and the server has not got yet.
    held: Vec<Message>,
    /// When the server was sent something that it has not answered.
    pub(super) sent: Option<Instant>,
    /// The text of each prepared statement.
    prepared: HashMap<String, String>,
    is_ending: bool,
}

impl Relay {
    pub(super) fn new(client: Channel) -> Relay {
        let (startup, held, prepared) = Default::default();
        Relay { client, startup, server: None, held, sent: None, prepared, is_ending: false }
    }

    /// Passes the server's messages on, and holds the client's.
    pub(super) fn pump(&mut self, plain: &Plain, transcript: &mut Transcript) -> Result<()> {
        if self.server.is_none()
            && let Some(login) =
                self.startup.read(&mut self.client, &plain.launcher.resource.greeting.read())?
        {
            let own = login.settings.iter().map(|(name, value)| (&**name, &**value));
            let level = ("default_transaction_isolation", plain.isolation.sql());
            let connection =
                plain.database.as_actor(&Vec::from_iter([level].into_iter().chain(own)))?;
            login.greet(&mut self.client, &connection.parameters, 1);
            self.server = Some(connection.channel);
        }
        let Some(server) = &mut self.server else { return Ok(()) };
        let replies = Vec::from_iter(std::iter::from_fn(|| server.receive()));
        for error in replies.iter().filter(|message| message.tag == backend::ERROR) {
            transcript.met(&error.field(field::CODE));
        }
        self.sent.take_if(|_| !replies.is_empty());
        self.client.send(&replies);
        while let Some(message) = self.client.receive() {
            let mut reader = message.reader();
            match message.tag {
                frontend::QUERY => transcript.sent(&reader.text()),
                frontend::PARSE => {
                    drop(self.prepared.insert(reader.text().into(), reader.text().into()))
                }
                frontend::BIND => {
                    let (_portal, name) = (reader.text(), reader.text());
                    self.prepared.get(&*name).into_iter().for_each(|sql| transcript.sent(sql));
                }
                _ => {}
            }
            self.is_ending |= message.tag == frontend::TERMINATE;
            self.held.push(message);
        }
        if self.client.is_closed {
            self.end();
        }
        Ok(())
    }

    /// Has the session end, after all that the client has sent.
    pub(super) fn end(&mut self) {
        if !std::mem::replace(&mut self.is_ending, true) && self.server.is_some() {
            self.held.push(Message::new(frontend::TERMINATE, &[]));
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn release(&mut self) {
        if let Some(server) = self.server.as_mut().filter(|_| !self.held.is_empty()) {
            server.send(&std::mem::take(&mut self.held));
            self.sent = Some(Instant::now());
        }
    }

    /// The server closes its end only once the session's locks are gone.
    pub(super) fn is_over(&self) -> bool {
        self.server
            .as_ref()
            .map_or(self.client.is_closed || self.is_ending, |server| server.is_closed)
    }

    pub(super) fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let open =
            [&self.client].into_iter().chain(&self.server).filter(|channel| !channel.is_closed);
        open.map(Channel::interest)
    }
}
