//! A socket that carries messages, and never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};

use super::message::Message;

const READ_SIZE: usize = 16 << 10;

pub(crate) trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub(crate) struct Channel {
    stream: Box<dyn Stream>,
    /// The socket below any TLS.
    pub(crate) socket: OwnedFd,
    received: Vec<u8>,
    /// How much of `received` has been taken.
    taken: usize,
    unsent: Vec<u8>,
    scratch: Vec<u8>,
    pub(crate) is_closed: bool,
}

impl Channel {
    pub(crate) fn plain(stream: impl Stream + AsFd + 'static) -> io::Result<Channel> {
        Channel::new(stream.as_fd().try_clone_to_owned()?, Box::new(stream))
    }

    pub(crate) fn new(socket: OwnedFd, stream: Box<dyn Stream>) -> io::Result<Channel> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        let (received, unsent, scratch) = (Vec::new(), Vec::new(), vec![0; READ_SIZE]);
        Ok(Channel { stream, socket, received, taken: 0, unsent, scratch, is_closed: false })
    }

    pub(crate) fn send<'a>(&mut self, messages: impl IntoIterator<Item = &'a Message>) {
        for Message { tag, body } in messages {
            self.unsent.push(*tag);
            self.unsent.extend_from_slice(&(body.len() as u32 + 4).to_be_bytes());
            self.unsent.extend_from_slice(body);
        }
        self.write();
    }

    pub(crate) fn send_bytes(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
        self.write();
    }

    /// A peer that has gone may have said why first, so only a read closes the channel.
    fn write(&mut self) {
        while !self.unsent.is_empty() {
            match self.stream.write(&self.unsent) {
                Ok(length @ 1..) => drop(self.unsent.drain(..length)),
                Err(error) if must_wait(&error) => break,
                _ => self.unsent.clear(),
            }
        }
        _ = self.stream.flush();
    }

    fn read(&mut self) -> bool {
        self.write();
        self.received.drain(..std::mem::take(&mut self.taken));
        match self.stream.read(&mut self.scratch) {
            Ok(length @ 1..) => {
                self.received.extend_from_slice(&self.scratch[..length]);
                return true;
            }
            Err(error) if must_wait(&error) => {}
            _ => self.is_closed = true,
        }
        false
    }

    /// The next frame that has arrived whole, whose length comes after so many bytes of tag.
    fn frame(&mut self, tag: usize) -> Option<&[u8]> {
        loop {
            let left = &self.received[self.taken..];
            let length = left.get(tag..).and_then(<[u8]>::first_chunk).copied();
            let length = length.map(|length| tag + u32::from_be_bytes(length).max(4) as usize);
            if let Some(length) = length.filter(|length| *length <= left.len()) {
                self.taken += length;
                return Some(&self.received[self.taken - length..self.taken]);
            }
            self.read().then_some(())?;
        }
    }

    /// The next message, if it has arrived.
    pub(crate) fn receive(&mut self) -> Option<Message> {
        self.frame(1).map(|frame| Message { tag: frame[0], body: frame[5..].to_vec() })
    }

    /// The same for a startup packet, which has no tag.
    pub(crate) fn receive_startup(&mut self) -> Option<Vec<u8>> {
        self.frame(0).map(|frame| frame[4..].to_vec())
    }

    /// Whether the peer has gone, and has sent nothing that is yet to be read from the socket.
    pub(crate) fn has_ended(&self) -> bool {
        let peeked = rustix::net::recv(&self.socket, &mut [0; 1], rustix::net::RecvFlags::PEEK);
        peeked.map_or_else(|error| !must_wait(&error.into()), |(_, length)| length == 0)
    }

    pub(crate) fn interest(&self) -> PollFd<'_> {
        let writes = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.socket, PollFlags::IN | writes)
    }
}

fn must_wait(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
