//! The port that one process connects to, and the start of each of its connections.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;

use reparent_apps::failure::{Failure, Result};
use reparent_apps::readiness::readable;
use rustix::event::PollFd;

use crate::connect::login::{PROTOCOL_VERSION, SSL_REQUEST};
use crate::sandbox::database::Settings;
use crate::wire::channel::Channel;
use crate::wire::message::{Message, Reader, backend, frontend};
use crate::wire::request::{Transaction, ready};

const CANCEL_REQUEST: u32 = SSL_REQUEST - 1;
const GSS_REQUEST: u32 = SSL_REQUEST + 1;
/// How the name of an extension of the protocol begins.
const PROTOCOL_OPTION: &str = "_pq_.";
/// The startup parameters that change nothing in a session.
const WITHOUT_EFFECT: [&str; 5] =
    ["user", "database", "application_name", "fallback_application_name", "client_encoding"];

/// What a client is told when it connects.
pub(crate) struct Greeting {
    /// The user's name or the password. Only the processes that we start are told it.
    pub(crate) secret: String,
    /// The one database that it may ask for. The schema may ask for any, and so decides the name.
    pub(crate) database: Option<String>,
    /// The server's ParameterStatus messages.
    pub(crate) parameters: Vec<Message>,
    /// Whether a function or a trigger may take a lock that lasts as long as its session.
    pub(crate) has_hidden_locks: bool,
}

impl Greeting {
    pub(crate) fn new() -> Greeting {
        let secret = format!("u{:032x}", rand::random::<u128>());
        Greeting { secret, database: None, parameters: Vec::new(), has_hidden_locks: false }
    }
}

pub(crate) struct Port {
    listener: TcpListener,
    pub(crate) number: u16,
}

impl Port {
    pub(crate) fn open() -> Result<Port> {
        let open = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            Ok(Port { number: listener.local_addr()?.port(), listener })
        };
        open().map_err(|error: std::io::Error| {
            Failure::input(format!("cannot listen on 127.0.0.1: {error}"))
        })
    }

    /// The next connection, if one has come.
    pub(crate) fn accept(&self) -> Option<Channel> {
        let (stream, _) = self.listener.accept().ok()?;
        stream.set_nodelay(true).and_then(|()| Channel::plain(stream)).ok()
    }

    pub(crate) fn interest(&self) -> PollFd<'_> {
        readable(self.listener.as_fd())
    }
}

/// A connection's way from its first packet to its login.
#[derive(Default)]
pub(crate) struct Startup {
    /// The parameters of its packet, while it is asked for the password.
    packet: Option<Settings>,
    /// The key of another connection, if this one has only come to cancel the request on that.
    pub(crate) cancels: Option<u32>,
}

/// What a client that has logged in has asked for.
pub(crate) struct Login {
    pub(crate) database: String,
    pub(crate) settings: Settings,
}

impl Startup {
    /// Reads what has arrived. Once the client is let in, it waits for [`Login::greet`].
    pub(crate) fn read(
        &mut self,
        channel: &mut Channel,
        greeting: &Greeting,
    ) -> Result<Option<Login>> {
        while !channel.is_closed {
            if self.packet.is_none() {
                let Some(packet) = channel.receive_startup() else { break };
                if let Some(mut rest) =
                    packet.strip_prefix(&CANCEL_REQUEST.to_be_bytes()).map(Reader)
                {
                    let (_pid, key) = (rest.number(4), rest.number(4));
                    self.cancels = Some(key as u32);
                }
                match read_packet(Reader(&packet), channel) {
                    Some(packet) if value(&packet, "user") == Some(&greeting.secret) => {
                        return Login::new(packet, greeting).map(Some);
                    }
                    Some(packet) => {
                        const CLEARTEXT_PASSWORD: u32 = 3;
                        channel.send([&Message::new(
                            backend::AUTHENTICATION,
                            &[&CLEARTEXT_PASSWORD.to_be_bytes()],
                        )]);
                        self.packet = Some(packet);
                    }
                    None => {}
                }
                continue;
            }
            let Some(message) = channel.receive() else { break };
            if message.tag == frontend::PASSWORD && message.reader().text() == greeting.secret {
                return self.packet.take().map(|packet| Login::new(packet, greeting)).transpose();
            }
            let text = "this port is only for the process that reparent has started";
            channel.send([&Message::error("FATAL", "28P01", text)]);
            channel.is_closed = true;
        }
        Ok(None)
    }
}

/// The parameters of a startup packet. Any other packet is answered here.
fn read_packet(mut packet: Reader<'_>, channel: &mut Channel) -> Option<Settings> {
    const NEGOTIATE_VERSION: u8 = b'v';
    let version = packet.number(4) as u32;
    if [SSL_REQUEST, GSS_REQUEST].contains(&version) {
        channel.send_bytes(b"N");
        return None;
    } else if version >> 16 != PROTOCOL_VERSION >> 16 {
        // A request to cancel gets no other answer.
        channel.is_closed = true;
        return None;
    }
    let pairs = std::iter::from_fn(|| {
        (packet.0.len() > 1).then(|| (packet.text().into(), packet.text().into()))
    });
    let (unknown, parameters): (Settings, Settings) =
        pairs.partition(|(name, _): &(String, _)| name.starts_with(PROTOCOL_OPTION));
    if version != PROTOCOL_VERSION || !unknown.is_empty() {
        let head = [PROTOCOL_VERSION, unknown.len() as u32].map(u32::to_be_bytes).concat();
        let names = String::from_iter(unknown.iter().flat_map(|(name, _)| [name, "\0"]));
        channel.send([&Message::new(NEGOTIATE_VERSION, &[&head, names.as_bytes()])]);
    }
    Some(parameters)
}

fn value<'a>(settings: &'a Settings, name: &str) -> Option<&'a String> {
    settings.iter().rfind(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

impl Login {
    fn new(mut packet: Settings, greeting: &Greeting) -> Result<Login> {
        let database =
            value(&packet, "database").or(value(&packet, "user")).cloned().unwrap_or_default();
        if greeting.database.as_ref().is_some_and(|served| *served != database) {
            return Err(Failure::input(format!(
                "it connects to the database `{database}`, which the scenario does not have. A scenario \
                 has one database, whose name is in PGDATABASE and DATABASE_URL. To give it this name, \
                 begin the schema with `\\connect {database}`"
            )));
        }
        // The server applies `options` first, so a parameter of its own wins over those.
        let mut settings = value(&packet, "options").map(|text| options(text)).unwrap_or_default();
        settings.extend(packet.extract_if(.., |(name, _)| name != "options"));
        for (name, value) in &settings {
            let letters = value.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
            if name == "replication"
                || name == "client_encoding" && !["utf8", "unicode"].contains(&&*letters)
            {
                return Err(Failure::input(format!(
                    "it connects with {name} = {value}, which is not supported"
                )));
            }
        }
        settings.retain(|(name, _)| !WITHOUT_EFFECT.contains(&name.as_str()));
        Ok(Login { database, settings })
    }

    /// Tells the client that it is in, and has a session with these `parameters` unless it has chosen others.
    /// By the `key` it can cancel a request.
    pub(crate) fn greet(&self, channel: &mut Channel, parameters: &[Message], key: u32) {
        let own_choice = |status: &Message| {
            let name = status.reader().text();
            let body =
                value(&self.settings, &name).map(|value| format!("{name}\0{value}\0").into_bytes());
            Message { tag: status.tag, body: body.unwrap_or(status.body.clone()) }
        };
        let mut messages = vec![Message::new(backend::AUTHENTICATION, &[&[0; 4]])];
        messages.extend(parameters.iter().map(own_choice));
        messages.extend([
            Message::new(backend::KEY_DATA, &[&[0, 0, 0, 1], &key.to_be_bytes()]),
            ready(Transaction::None),
        ]);
        channel.send(&messages);
    }
}

/// The settings in the parameter `options`. The server splits it at spaces, and knows a backslash
/// but no quotes.
fn options(text: &str) -> Settings {
    let (mut words, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (_, Some(word)) if !character.is_ascii_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let pairs = words.iter().filter_map(|word| {
        word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word).split_once('=')
    });
    pairs.map(|(name, value)| (name.replace('-', "_"), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn options_keep_their_quotes() {
        let settings =
            options(r#"-c search_path="Shop",'x' -cwork_mem=1MB --date-style=ISO,\ DMY"#);
        let expected =
            [("search_path", "\"Shop\",'x'"), ("work_mem", "1MB"), ("date_style", "ISO, DMY")];
        assert_eq!(settings, expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn an_extension_of_the_protocol_is_declined_by_name() {
        let (mut client, server) = UnixStream::pair().unwrap();
        let (mut channel, greeting) = (Channel::plain(server).unwrap(), Greeting::new());
        let parameters =
            [("user", &*greeting.secret), ("_pq_.trace", "on"), ("client_encoding", "UNICODE")];
        client.write_all(&crate::connect::login::startup_packet(&parameters)).unwrap();
        let login = Startup::default().read(&mut channel, &greeting).unwrap().unwrap();
        assert!(login.settings.is_empty());
        let mut answer = [0; 24];
        client.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"v\0\0\0\x17\0\x03\0\0\0\0\0\x01_pq_.trace\0");
    }
}
