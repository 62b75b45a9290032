//! Opening a socket to a server, and authenticating.
//!
//! A client library would do this, but would then keep the socket to itself. The proxy needs to
//! pass messages over it unchanged.

use std::error::Error;
use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use ring::{digest, hmac, pbkdf2};
use rustls::pki_types::ServerName;

use super::address::Address;
use super::tls::{end_point, tls_config};
use crate::wire::channel::Channel;
use crate::wire::message::{Message, frontend};

pub(crate) const PROTOCOL_VERSION: u32 = 3 << 16;
pub(crate) const SSL_REQUEST: u32 = 80_877_103;

pub(super) type Refusal = Box<dyn Error>;

/// The channel, and the login that is to follow on it.
pub(super) fn open(address: &Address) -> Result<(Channel, Authentication<'_>), Refusal> {
    let login = |end_point| Authentication { address, end_point, scram: None, is_bound: false };
    if let Some(socket) = address.socket() {
        return Ok((Channel::plain(UnixStream::connect(socket)?)?, login(None)));
    }
    let (host, timeout) =
        (address.get("hostaddr").unwrap_or(&address.host), address.connect_timeout());
    let mut tried = Err(std::io::Error::other("the host has no address"));
    for place in (host, address.port).to_socket_addrs()? {
        tried = tried.or_else(|_| TcpStream::connect_timeout(&place, timeout));
    }
    let mut stream = tried?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    let (mode, mut answer) = (address.ssl_mode(), [0]);
    if mode != "disable" {
        stream.write_all(&[8, SSL_REQUEST].map(u32::to_be_bytes).concat())?;
        stream
            .read_exact(&mut answer)
            .map_err(|_| format!("no answer in {} s", timeout.as_secs()))?;
    }
    match answer {
        [b'S'] => {
            let name = ServerName::try_from(address.host.clone())?;
            let mut tls = rustls::ClientConnection::new(tls_config(address)?.into(), name)?;
            tls.complete_io(&mut stream).map_err(|error| format!("TLS: {error}"))?;
            let socket = stream.as_fd().try_clone_to_owned()?;
            let certificate = tls.peer_certificates().and_then(<[_]>::first);
            let login = login(
                certificate.filter(|_| address.requires_channel_binding()).and_then(end_point),
            );
            Ok((Channel::new(socket, Box::new(rustls::StreamOwned::new(tls, stream)))?, login))
        }
        _ if ["disable", "allow", "prefer"].contains(&mode) => {
            Ok((Channel::plain(stream)?, login(None)))
        }
        _ => Err(format!("the server has no TLS, which the sslmode `{mode}` needs").into()),
    }
}

pub(crate) fn startup_packet(parameters: &[(&str, &str)]) -> Vec<u8> {
    let text =
        String::from_iter(parameters.iter().map(|(name, value)| format!("{name}\0{value}\0")));
    let head = [text.len() as u32 + 9, PROTOCOL_VERSION].map(u32::to_be_bytes).concat();
    [&head, text.as_bytes(), b"\0"].concat()
}

/// What a server stores of a SCRAM password, so that its log never has the password itself. Ours are
/// random, so one round of hashing is as safe as the usual 4,096, and each login is quicker.
pub(crate) fn verifier(password: &str) -> String {
    let (salt, mut salted) = (rand::random::<[u8; 16]>(), [0; digest::SHA256_OUTPUT_LEN]);
    let rounds = std::num::NonZeroU32::MIN;
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, password.as_bytes(), &mut salted);
    let key = |name: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), name.as_bytes());
    let stored = digest::digest(&digest::SHA256, key("Client Key").as_ref());
    let [salt, stored, server] = [&salt, stored.as_ref(), key("Server Key").as_ref()]
        .map(|part| BASE64_STANDARD.encode(part));
    format!("{SCRAM_SHA_256}${rounds}:{salt}${stored}:{server}")
}

/// Answers a server's requests for a password.
pub(super) struct Authentication<'a> {
    address: &'a Address,
    /// The hash of the server's certificate, if the login is to be bound to it.
    end_point: Option<Vec<u8>>,
    scram: Option<ScramSha256>,
    is_bound: bool,
}

impl Authentication<'_> {
    pub(super) fn answer(&mut self, request: &Message) -> Result<Option<Message>, Refusal> {
        const OK: usize = 0;
        const CLEARTEXT: usize = 3;
        const MD5: usize = 5;
        const SASL: usize = 10;
        const SASL_CONTINUE: usize = 11;
        const SASL_FINAL: usize = 12;
        let missing = "the server wants a password: give it in --on, in PGPASSWORD or in ~/.pgpass";
        let password = || self.address.password().map(String::into_bytes).ok_or(missing);
        let mut reader = request.reader();
        let kind = reader.number(4);
        let can_bind =
            self.end_point.is_some() && [SASL, SASL_CONTINUE, SASL_FINAL].contains(&kind);
        if self.address.requires_channel_binding() && !can_bind && !self.is_bound {
            return Err(
                "channel binding is required, and that needs TLS and a login by SCRAM".into()
            );
        }
        let body = match (kind, &mut self.scram) {
            (OK, None) => return Ok(None),
            (CLEARTEXT, _) => [password()?, vec![0]].concat(),
            (MD5, _) => {
                let hash =
                    md5_hash(self.address.user.as_bytes(), &password()?, reader.0.try_into()?);
                (hash + "\0").into_bytes()
            }
            (SASL, scram) => {
                let (mechanism, binding) = match self.end_point.clone() {
                    Some(hash) => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
                    None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                };
                let first = scram.insert(ScramSha256::new(&password()?, binding));
                let length = (first.message().len() as u32).to_be_bytes();
                [mechanism.as_bytes(), b"\0", &length, first.message()].concat()
            }
            (SASL_CONTINUE, Some(scram)) => {
                scram.update(reader.0).map(|()| scram.message().to_vec())?
            }
            (SASL_FINAL, Some(scram)) => {
                scram.finish(reader.0)?;
                (self.scram, self.is_bound) = (None, self.end_point.is_some());
                return Ok(None);
            }
            _ => {
                return Err("the server wants another login than by password or certificate".into());
            }
        };
        Ok(Some(Message { tag: frontend::PASSWORD, body }))
    }
}
