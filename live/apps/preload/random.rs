//! Random bytes, from the stream that the page names.

use crate::layout::Word;
use crate::page::Page;
use crate::system::{SYS_GETTID, dlsym, getpid, system_call};

/// The output function of SplitMix64.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

pub(crate) unsafe fn is_main_thread() -> bool {
    system_call(SYS_GETTID, [0; 6]) == i64::from(getpid())
}

/// Main threads have a stream to themselves, so that a helper thread cannot shift their values.
pub(crate) unsafe fn fill(page: Page, buffer: *mut u8, length: usize) {
    let is_main = is_main_thread();
    let draws = if is_main { Word::MainDraws } else { Word::OtherDraws };
    let first = page.add(draws, length.div_ceil(8) as i64) as u64;
    let seed = mix(page.read(Word::Stream) as u64 ^ u64::from(is_main));
    let mirror = page.read(Word::Mirror) as u64;
    for (offset, count) in (0..length).step_by(8).zip(first..) {
        let word = mix(seed.wrapping_add(count.wrapping_mul(0x9e37_79b9_7f4a_7c15))) ^ mirror;
        buffer.add(offset).copy_from(word.to_le_bytes().as_ptr(), (length - offset).min(8));
    }
}

unsafe fn word(page: Page) -> u32 {
    let mut bytes = [0; 4];
    fill(page, bytes.as_mut_ptr(), bytes.len());
    u32::from_le_bytes(bytes)
}

replace! {
    fn getrandom[real](buffer: *mut u8, length: usize, flags: u32) -> isize {
        let Some(page) = Page::get() else { return real(buffer, length, flags) };
        fill(page, buffer, length);
        length as isize
    }

    fn getentropy[real](buffer: *mut u8, length: usize) -> i32 {
        let Some(page) = Page::get() else { return real(buffer, length) };
        fill(page, buffer, length);
        0
    }

    fn arc4random[real]() -> u32 {
        Page::get().map_or_else(real, |page| word(page))
    }

    fn arc4random_uniform[real](bound: u32) -> u32 {
        let Some(page) = Page::get() else { return real(bound) };
        ((u64::from(word(page)) * u64::from(bound)) >> 32) as u32
    }

    fn arc4random_buf[real](buffer: *mut u8, length: usize) -> () {
        let Some(page) = Page::get() else { return real(buffer, length) };
        fill(page, buffer, length);
    }
}

/// OpenSSL's `RAND_METHOD`.
#[repr(C)]
struct Method {
    seed: usize,
    bytes: unsafe extern "C" fn(*mut u8, i32) -> i32,
    cleanup: usize,
    add: usize,
    pseudo_bytes: unsafe extern "C" fn(*mut u8, i32) -> i32,
    status: extern "C" fn() -> i32,
}

/// OpenSSL mixes the process's id and an address into its generator, so a seed does not fix its bytes.
pub(crate) unsafe fn replace_openssl() {
    unsafe extern "C" fn bytes(buffer: *mut u8, length: i32) -> i32 {
        Page::get().map(|page| fill(page, buffer, length.max(0) as usize)).is_some().into()
    }
    extern "C" fn status() -> i32 {
        1
    }
    static METHOD: Method =
        Method { seed: 0, bytes, cleanup: 0, add: 0, pseudo_bytes: bytes, status };
    let set: Option<unsafe extern "C" fn(&'static Method) -> i32> =
        core::mem::transmute(dlsym(core::ptr::null_mut(), c"RAND_set_rand_method".as_ptr()));
    if let Some(set) = set {
        set(&METHOD);
    }
}
