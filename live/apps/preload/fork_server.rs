//! Stopping a process at its first connection, to fork it there for each run.
//!
//! The copies must not share anything that they could change, so only a simple process is forked. If a copy
//! later does something that its siblings could notice, it says so first, and `reparent` stops using them all.

use core::ffi::{CStr, c_char};
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use crate::descriptors::is_random_device;
use crate::layout::{ORDER_BYTES, ORDERS_VARIABLE, Word};
use crate::page::Page;
use crate::system::{
    CLOSE_ON_EXEC, EINTR, Pointer, SYS_READ, close, errno, getenv, getpid, open, system_call,
};

unsafe extern "C" {
    fn _exit(code: i32) -> !;
    fn closedir(folder: Pointer) -> i32;
    fn dup2(file: i32, number: i32) -> i32;
    fn fclose(file: Pointer) -> i32;
    fn fcntl(file: i32, command: i32, ...) -> i32;
    fn fgets(line: *mut c_char, size: i32, file: Pointer) -> Pointer;
    fn fopen(path: *const c_char, mode: *const c_char) -> Pointer;
    fn fork() -> i32;
    fn getpgrp() -> i32;
    fn opendir(path: *const c_char) -> Pointer;
    fn poll(files: *mut [i32; 2], count: u64, timeout: i32) -> i32;
    fn prctl(option: i32, ...) -> i32;
    fn readdir(folder: Pointer) -> Pointer;
    fn setpgid(pid: i32, group: i32) -> i32;
    fn setsockopt(socket: i32, level: i32, name: i32, value: *const i32, size: u32) -> i32;
    fn sigaction(signal: i32, new: *const SignalAction, old: *mut SignalAction) -> i32;
    fn signal(signal: i32, handler: usize) -> usize;
    fn socket(family: i32, kind: i32, protocol: i32) -> i32;
    fn strstr(text: *const c_char, part: *const c_char) -> Pointer;
    fn waitid(kind: i32, id: u32, info: *mut [u64; 16], options: i32) -> i32;
    fn waitpid(pid: i32, status: *mut i32, options: i32) -> i32;
    fn write(file: i32, buffer: *const i32, size: usize) -> isize;
}

type SignalAction = [usize; 19];

const GET_DESCRIPTOR_FLAGS: i32 = 1;
const GET_FILE_FLAGS: i32 = 3;
const WRITE_ONLY: i32 = 1;
const APPEND: i32 = 0o2000;
const SIGCHLD: i32 = 17;

/// Which descriptors the program has been started with.
static INHERITED: [AtomicBool; 1024] = [const { AtomicBool::new(false) }; 1024];

/// Only the process that `reparent` has started may serve, since another's parent would wait for it.
unsafe fn may_serve() -> bool {
    !getenv(ORDERS_VARIABLE.as_ptr()).is_null() && getpgrp() == getpid()
}

pub(crate) unsafe fn on_load(page: Page) {
    if page.read(Word::IsServing) != 0 {
        // This is a subprocess of a copy, and its variables lead to the server's page and port.
        page.write(Word::IsDisturbed, 1);
    } else if may_serve() {
        for (file, is_inherited) in (0..).zip(&INHERITED) {
            is_inherited.store(fcntl(file, GET_DESCRIPTOR_FLAGS) >= 0, SeqCst);
        }
    }
}

unsafe fn has_one_thread() -> bool {
    let (folder, mut entries) = (opendir(c"/proc/self/task".as_ptr()), 0);
    if !folder.is_null() {
        entries = core::iter::from_fn(|| readdir(folder).as_ref()).count();
        closedir(folder);
    }
    // The other two are `.` and `..`.
    entries == 3
}

unsafe fn has_no_child() -> bool {
    const EXITED_WITHOUT_WAITING_OR_REAPING: i32 = 4 | 1 | 0x100_0000;
    waitid(0, 0, &mut [0; 16], EXITED_WITHOUT_WAITING_OR_REAPING) < 0
}

unsafe fn shares_only_the_page() -> bool {
    let (maps, mut line, mut shared) =
        (fopen(c"/proc/self/maps".as_ptr(), c"re".as_ptr()), [0; 512], 0);
    if !maps.is_null() {
        while !fgets(line.as_mut_ptr(), line.len() as i32, maps).is_null() {
            shared += usize::from(!strstr(line.as_ptr(), c" rw-s ".as_ptr()).is_null());
        }
        fclose(maps);
    }
    shared == 1
}

/// Copies would share a file's position, a pipe's contents or a set of `epoll`. A log has no position.
unsafe fn has_only_plain_files(connecting: i32) -> bool {
    (0..).zip(&INHERITED).filter(|(file, _)| *file != connecting).all(|(file, is_inherited)| {
        let flags = fcntl(file, GET_FILE_FLAGS);
        flags < 0
            || flags & (WRITE_ONLY | APPEND) == WRITE_ONLY | APPEND
            || is_inherited.load(SeqCst)
            || is_random_device(file)
    })
}

/// Serves orders if the process can be forked, and then returns only in a copy. It is about to connect a socket.
pub(crate) unsafe fn serve(page: Page, connecting: i32, family: i32) {
    const SET_CHILD_SUBREAPER: i32 = 36;
    const IGNORE: usize = 1;
    if !(may_serve()
        && has_one_thread()
        && has_no_child()
        && shares_only_the_page()
        && has_only_plain_files(connecting))
    {
        return;
    }
    let (orders, mut own_action) = (open(getenv(ORDERS_VARIABLE.as_ptr()), CLOSE_ON_EXEC), [0; 19]);
    if orders < 0 {
        return;
    }
    crate::python::freeze();
    // With these, the kernel reaps each copy.
    sigaction(SIGCHLD, null(), &mut own_action);
    signal(SIGCHLD, IGNORE);
    prctl(SET_CHILD_SUBREAPER, 1);
    page.write(Word::IsServing, 1);
    let mut order = [0u8; ORDER_BYTES];
    loop {
        match system_call(
            SYS_READ,
            [orders as usize, &raw mut order as usize, ORDER_BYTES, 0, 0, 0],
        ) {
            1.. if fork() == 0 => break,
            1.. => {}
            -1 if *errno() == EINTR => {}
            _ => _exit(0),
        }
    }
    close(orders);
    let mut texts = order.split_inclusive(|byte| *byte == 0).map(|text| text.as_ptr().cast());
    let [own_page, status, stderr] = [(); 3].map(|()| texts.next().unwrap_or(c"".as_ptr()));
    fork_watched(status);
    sigaction(SIGCHLD, &own_action, null_mut());
    if !CStr::from_ptr(stderr).is_empty() {
        replace_file(2, open(stderr, WRITE_ONLY | APPEND));
    }
    replace_socket(connecting, family);
    if !Page::become_copy(own_page) {
        _exit(1);
    }
}

/// Returns in a new process. This one leads its group, and writes its own id and then the other's exit status
/// to a pipe. It stays until that is closed, so that the group's number is not used again while `reparent` has it.
unsafe fn fork_watched(pipe: *const c_char) {
    const DEFAULT: usize = 0;
    let (pipe, mut status) = (open(pipe, WRITE_ONLY), 0);
    setpgid(0, 0);
    signal(SIGCHLD, DEFAULT);
    write(pipe, &getpid(), 4);
    let copy = fork();
    if copy == 0 {
        close(pipe);
        return;
    }
    while copy > 0 && waitpid(copy, &mut status, 0) < 0 {}
    if copy > 0 && write(pipe, &status, 4) == 4 {
        poll(&mut [pipe, 0], 1, -1);
    }
    _exit(0)
}

unsafe fn replace_file(number: i32, new: i32) {
    const SET_DESCRIPTOR_FLAGS: i32 = 2;
    let flags = fcntl(number, GET_DESCRIPTOR_FLAGS);
    if dup2(new, number) < 0 {
        _exit(1);
    }
    fcntl(number, SET_DESCRIPTOR_FLAGS, flags);
    close(new);
}

/// A socket can connect only once, so each copy needs its own.
unsafe fn replace_socket(number: i32, family: i32) {
    const SET_FILE_FLAGS: i32 = 4;
    const STREAM: i32 = 1;
    const TCP: i32 = 6;
    const NO_DELAY: i32 = 1;
    let new = socket(family, STREAM, 0);
    fcntl(new, SET_FILE_FLAGS, fcntl(number, GET_FILE_FLAGS));
    setsockopt(new, TCP, NO_DELAY, &1, 4);
    replace_file(number, new);
}

/// A copy may remove a temporary file that the server has made for them all.
unsafe fn before_removal() {
    if let Some(server) = Page::of_server() {
        server.write(Word::IsDisturbed, 1);
    }
}

replace! {
    fn unlink[real](path: Pointer) -> i32 {
        before_removal();
        real(path)
    }

    fn unlinkat[real](folder: i32, path: Pointer, flags: i32) -> i32 {
        before_removal();
        real(folder, path, flags)
    }

    fn rmdir[real](path: Pointer) -> i32 {
        before_removal();
        real(path)
    }

    fn remove[real](path: Pointer) -> i32 {
        before_removal();
        real(path)
    }
}
