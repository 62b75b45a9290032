//! Running a little of our own Python in a process that is written in it.

use core::ffi::c_char;
use core::mem::transmute;
use core::ptr::null_mut;

use crate::layout::Word;
use crate::page::Page;
use crate::system::{Pointer, dlsym, errno};

/// It shows where a request comes from. The sending thread runs it, so a coroutine's callers show too.
const WRITE_STACK: &str = "__import__('faulthandler').dump_traceback(2, False)\0";

/// It has globals of its own, so that it adds no name to the program's.
const FREEZE: &str = concat!("exec(r'''", include_str!("freeze.py"), "''', {})\0");

unsafe fn functions() -> Option<[Pointer; 4]> {
    let names =
        [c"Py_IsInitialized", c"PyGILState_Ensure", c"PyRun_SimpleString", c"PyGILState_Release"];
    Some(names.map(|name| dlsym(null_mut(), name.as_ptr())))
        .filter(|all| !all.contains(&null_mut()))
}

pub(crate) unsafe fn is_linked() -> bool {
    functions().is_some()
}

pub(crate) unsafe fn freeze() {
    run(FREEZE);
}

unsafe fn run(script: &str) {
    let Some([is_ready, lock, run, unlock]) = functions() else { return };
    let before = *errno();
    if transmute::<Pointer, unsafe extern "C" fn() -> i32>(is_ready)() != 0 {
        let state = transmute::<Pointer, unsafe extern "C" fn() -> i32>(lock)();
        transmute::<Pointer, unsafe extern "C" fn(*const c_char) -> i32>(run)(
            script.as_ptr().cast(),
        );
        transmute::<Pointer, unsafe extern "C" fn(i32)>(unlock)(state);
    }
    *errno() = before;
}

replace! {
    fn send[real](socket: i32, buffer: Pointer, size: usize, flags: i32) -> isize {
        if Page::get().is_some_and(|page| page.read(Word::WritesStacks) != 0)  {
            run(WRITE_STACK);
        }
        real(socket, buffer, size, flags)
    }
}
