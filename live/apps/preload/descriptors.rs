//! Connections to the proxy, and reads of them and of `/dev/urandom`.

use crate::fork_server;
use crate::layout::Word;
use crate::page::Page;
use crate::random::{fill, is_main_thread};
use crate::system::{Pointer, SYS_STATX, errno, getpeername, system_call};

/// Whether a socket's address has the `port` that this word of the page has.
unsafe fn has_port(page: Page, port: Word, address: *const u8) -> bool {
    const INTERNET: [u16; 2] = [2, 10];
    let [family, own] = address.cast::<[u16; 2]>().read_unaligned();
    INTERNET.contains(&family) && i64::from(u16::from_be(own)) == page.read(port)
}

/// Begins the next interval if a read has had a reply. A process may look at its clock between a
/// request and its wait for the reply, and what it sees must not depend on how soon we answer.
unsafe fn received(socket: i32, length: isize) -> isize {
    if let Some(page) = Page::get()
        && length > 0
        && page.read(Word::NextInterval) != page.read(Word::Interval)
    {
        let (before, mut address) = (*errno(), [0; 128]);
        if getpeername(socket, address.as_mut_ptr(), &mut 128) == 0
            && has_port(page, Word::RealPort, address.as_ptr())
        {
            page.write(Word::WallOrigin, page.read(Word::NextWallOrigin));
            page.write(Word::Interval, page.read(Word::NextInterval));
        }
        *errno() = before;
    }
    length
}

pub(crate) unsafe fn is_random_device(file: i32) -> bool {
    const EMPTY_PATH: usize = 0x1000;
    const TYPE: usize = 1;
    const CHARACTER_DEVICE: u32 = 2;
    let (before, mut status) = (*errno(), [0u32; 64]);
    let path = c"".as_ptr() as usize;
    system_call(SYS_STATX, [file as usize, path, EMPTY_PATH, TYPE, &raw mut status as usize, 0]);
    *errno() = before;
    let (kind, major, minor) = (status[7] >> 12 & 0xf, status[32], status[33]);
    matches!((kind, major, minor), (CHARACTER_DEVICE, 1, 8 | 9))
}

unsafe fn was_read(file: i32, buffer: *mut u8, length: isize) -> isize {
    if let Some(page) = Page::get().filter(|_| length > 0 && is_random_device(file)) {
        fill(page, buffer, length as usize);
    }
    received(file, length)
}

replace! {
    fn connect[real](socket: i32, address: *const u8, length: u32) -> i32 {
        let mut copy = [0u16; 64];
        let is_to_proxy = |page: &Page| (4..=128).contains(&length) && has_port(*page, Word::Port, address);
        let Some(page) = Page::get().filter(is_to_proxy) else { return real(socket, address, length) };
        address.copy_to(copy.as_mut_ptr().cast(), length as usize);
        if page.read(Word::HasConnected) == 0 {
            fork_server::serve(page, socket, copy[0].into());
        }
        // A copy has another page.
        let page = Page::get().unwrap_or(page);
        page.write(Word::HasConnected, 1);
        page.write(Word::IsPython, crate::python::is_linked().into());
        page.add(Word::HasThreadConnected, (!is_main_thread()).into());
        copy[1] = (page.read(Word::RealPort) as u16).to_be();
        real(socket, copy.as_ptr().cast(), length)
    }

    fn read[real](file: i32, buffer: *mut u8, size: usize) -> isize {
        was_read(file, buffer, real(file, buffer, size))
    }

    fn __read_chk[real](file: i32, buffer: *mut u8, size: usize, room: usize) -> isize {
        was_read(file, buffer, real(file, buffer, size, room))
    }

    fn readv[real](file: i32, buffers: Pointer, count: i32) -> isize {
        received(file, real(file, buffers, count))
    }

    fn recv[real](socket: i32, buffer: Pointer, size: usize, flags: i32) -> isize {
        received(socket, real(socket, buffer, size, flags))
    }

    fn __recv_chk[real](socket: i32, buffer: Pointer, size: usize, room: usize, flags: i32) -> isize {
        received(socket, real(socket, buffer, size, room, flags))
    }

    fn recvfrom[real](socket: i32, buffer: Pointer, size: usize, flags: i32, from: Pointer, length: Pointer) -> isize {
        received(socket, real(socket, buffer, size, flags, from, length))
    }

    fn recvmsg[real](socket: i32, message: Pointer, flags: i32) -> isize {
        received(socket, real(socket, message, flags))
    }
}
