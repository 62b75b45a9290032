//! The library that gives an application its time and its randomness, by way of `LD_PRELOAD`.
//!
//! It replaces functions of the C library. Each obeys the page that `reparent` shares with the
//! process (`layout`), and calls the real function if there is no page. `build.rs` compiles it.
#![no_std]
#![allow(unsafe_op_in_unsafe_fn)]

/// Defines a function in place of the C library's, which its body can call by the name in brackets.
macro_rules! replace {
    ($(fn $name:ident[$real:ident]($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            static REAL: crate::system::Real = crate::system::Real::new(concat!(stringify!($name), "\0"));
            let $real = |$($argument: $type),*| {
                let function: unsafe extern "C" fn($($type),*) -> $result = core::mem::transmute(REAL.address());
                function($($argument),*)
            };
            $body
        }
    )*};
}

mod clocks;
mod descriptors;
mod fork_server;
mod layout;
mod page;
mod python;
mod random;
mod system;
mod waits;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn() = on_load;

unsafe extern "C" fn on_load() {
    if let Some(page) = page::Page::get() {
        fork_server::on_load(page);
        random::replace_openssl();
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe { system::abort() }
}
