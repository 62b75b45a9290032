//! The shared page, as the process sees it.

use core::ffi::c_char;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI64, AtomicIsize};

use crate::layout::{BYTES, VARIABLE, Word};
use crate::system::{CLOSE_ON_EXEC, close, errno, getenv, mmap, open, pread, strtol};

/// What `mmap` gives for a failure.
const NO_PAGE: isize = -1;

static ADDRESS: AtomicIsize = AtomicIsize::new(0);
static SERVER: AtomicIsize = AtomicIsize::new(NO_PAGE);

#[derive(Clone, Copy)]
pub(crate) struct Page(*const AtomicI64);

impl Page {
    /// Another library may ask for the time before this one is initialised, so any call can map the page.
    pub(crate) unsafe fn get() -> Option<Page> {
        if ADDRESS.load(SeqCst) == 0 {
            let before = *errno();
            ADDRESS.store(map(getenv(VARIABLE.as_ptr())), SeqCst);
            *errno() = before;
        }
        Page::at_address(ADDRESS.load(SeqCst))
    }

    fn at_address(address: isize) -> Option<Page> {
        (address != NO_PAGE).then_some(Page(address as *const AtomicI64))
    }

    /// The page of the fork server that this process is a copy of.
    pub(crate) fn of_server() -> Option<Page> {
        Page::at_address(SERVER.load(SeqCst))
    }

    /// Leaves the fork server's page for the one that `text` names. Returns whether that is there.
    pub(crate) unsafe fn become_copy(text: *const c_char) -> bool {
        SERVER.store(ADDRESS.swap(map(text), SeqCst), SeqCst);
        Page::get().is_some()
    }

    pub(crate) unsafe fn at(self, index: usize) -> &'static AtomicI64 {
        &*self.0.add(index)
    }

    pub(crate) unsafe fn read(self, word: Word) -> i64 {
        self.at(word as usize).load(SeqCst)
    }

    pub(crate) unsafe fn write(self, word: Word, value: i64) {
        self.at(word as usize).store(value, SeqCst);
    }

    /// Adds to a word, and gives what it had before.
    pub(crate) unsafe fn add(self, word: Word, amount: i64) -> i64 {
        self.at(word as usize).fetch_add(amount, SeqCst)
    }
}

unsafe fn map(mut text: *const c_char) -> isize {
    const FOR_READING_AND_WRITING: i32 = 2;
    const READ_WRITE: i32 = 3;
    const SHARED: i32 = 1;
    if text.is_null() {
        return NO_PAGE;
    }
    let (serial, mut found) = (strtol(text, &mut text, 10), 0);
    if *text == 0 {
        return NO_PAGE;
    }
    let file = open(text.add(1), FOR_READING_AND_WRITING | CLOSE_ON_EXEC);
    let is_ours = pread(file, &mut found, 8, Word::Serial as i64 * 8) == 8 && found == serial;
    let address = if is_ours { mmap(0, BYTES, READ_WRITE, SHARED, file, 0) } else { NO_PAGE };
    close(file);
    address
}
