//! What the library needs of glibc and Linux, on x86-64 and AArch64.

use core::ffi::{c_char, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32};

pub(crate) type Pointer = *mut c_void;

#[link(name = "c")]
#[link(name = "dl")]
#[link(name = "pthread")]
unsafe extern "C" {
    pub(crate) fn abort() -> !;
    pub(crate) fn close(file: i32) -> i32;
    pub(crate) fn dlsym(library: Pointer, name: *const c_char) -> Pointer;
    pub(crate) fn getenv(name: *const c_char) -> *const c_char;
    pub(crate) fn getpeername(socket: i32, address: *mut u8, length: *mut u32) -> i32;
    pub(crate) fn getpid() -> i32;
    pub(crate) fn mmap(
        at: usize,
        size: usize,
        mode: i32,
        flags: i32,
        file: i32,
        from: i64,
    ) -> isize;
    pub(crate) fn open(path: *const c_char, flags: i32, ...) -> i32;
    pub(crate) fn pread(file: i32, buffer: *mut i64, size: usize, from: i64) -> isize;
    pub(crate) fn strtol(text: *const c_char, end: *mut *const c_char, base: i32) -> i64;
    fn __errno_location() -> *mut i32;
    fn dlvsym(library: Pointer, name: *const c_char, version: *const c_char) -> Pointer;
    fn pthread_getspecific(key: u32) -> usize;
    fn pthread_key_create(key: *mut u32, destructor: usize) -> i32;
    fn pthread_setspecific(key: u32, value: usize) -> i32;
}

pub(crate) const CLOSE_ON_EXEC: i32 = 0o2000000;
pub(crate) const EINTR: i32 = 4;
pub(crate) const ETIMEDOUT: i32 = 110;
pub(crate) const CLOCK_REALTIME: i32 = 0;
pub(crate) const CLOCK_MONOTONIC: i32 = 1;

/// The number of a system call, which differs between the two architectures.
const fn number(x86_64: i64, aarch64: i64) -> i64 {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

pub(crate) const SYS_CLOCK_GETTIME: i64 = number(228, 113);
pub(crate) const SYS_FUTEX: i64 = number(202, 98);
pub(crate) const SYS_GETRANDOM: i64 = number(318, 278);
pub(crate) const SYS_GETTID: i64 = number(186, 178);
pub(crate) const SYS_READ: i64 = number(0, 63);
pub(crate) const SYS_STATX: i64 = number(332, 291);

pub(crate) unsafe fn errno() -> &'static mut i32 {
    &mut *__errno_location()
}

/// A system call that the library does not look at.
pub(crate) unsafe fn system_call(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> i64 {
    static REAL: Real = Real::new("syscall\0");
    let function: unsafe extern "C" fn(i64, ...) -> i64 = core::mem::transmute(REAL.address());
    function(number, a, b, c, d, e, f)
}

/// A function of the C library that this library replaces.
pub(crate) struct Real {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Real {
    pub(crate) const fn new(name: &'static str) -> Real {
        Real { name, address: AtomicPtr::new(core::ptr::null_mut()) }
    }

    pub(crate) unsafe fn address(&self) -> Pointer {
        const NEXT: Pointer = usize::MAX as Pointer;
        let (mut address, name) = (self.address.load(Relaxed), self.name.as_ptr().cast());
        if !address.is_null() {
            return address;
        }
        // Before glibc 2.36, `dlsym` gives the version of these functions for an older structure.
        if cfg!(target_arch = "x86_64") && self.name.starts_with("pthread_cond_") {
            address = dlvsym(NEXT, name, c"GLIBC_2.3.2".as_ptr());
        }
        if address.is_null() {
            address = dlsym(NEXT, name);
        }
        self.address.store(address, Relaxed);
        address
    }
}

/// A counter that each thread has for itself.
pub(crate) struct Counter(AtomicU32);

impl Counter {
    pub(crate) const fn new() -> Counter {
        Counter(AtomicU32::new(u32::MAX))
    }

    /// Adds to it, and gives the sum. It begins at 0 again whenever `period` is another.
    pub(crate) unsafe fn add(&self, period: i64, amount: u32) -> u32 {
        let mut key = self.0.load(Relaxed);
        if key == u32::MAX && pthread_key_create(&mut key, 0) == 0 {
            key = self.0.compare_exchange(u32::MAX, key, Relaxed, Relaxed).err().unwrap_or(key);
        }
        let (stored, period) = (pthread_getspecific(key), (period ^ period >> 32) as u32 as usize);
        let sum = if stored >> 32 == period { stored as u32 } else { 0 }.saturating_add(amount);
        pthread_setspecific(key, period << 32 | sum as usize);
        sum
    }
}

pub(crate) const SECOND: i64 = 1_000_000;

/// A `timespec`. A `timeval` has the same fields, with microseconds for the nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Timespec {
    pub(crate) seconds: i64,
    pub(crate) fraction: i64,
}

impl Timespec {
    pub(crate) fn of(micros: i64) -> Timespec {
        Timespec { seconds: micros / SECOND, fraction: micros % SECOND * 1000 }
    }

    pub(crate) fn micros(self) -> i64 {
        self.seconds.saturating_mul(SECOND).saturating_add((self.fraction + 999) / 1000)
    }

    /// What a real clock shows so many microseconds from now.
    pub(crate) unsafe fn really_in(clock: i32, micros: i64) -> Timespec {
        let mut now = Timespec::default();
        system_call(SYS_CLOCK_GETTIME, [clock as usize, &raw mut now as usize, 0, 0, 0, 0]);
        Timespec::of(now.micros().saturating_add(micros))
    }
}
