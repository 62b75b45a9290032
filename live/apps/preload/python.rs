//! Having Python write its stack to standard error as it sends a request, so that a trace can name the line.
//!
//! Only a run that is made for that purpose asks for it. The sending thread does it, so a coroutine's callers show too.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::ptr::null_mut;

use crate::layout::Word;
use crate::page::Page;
use crate::system::{Pointer, dlsym, errno};

const SCRIPT: &CStr = c"__import__('faulthandler').dump_traceback(2, False)";

unsafe fn functions() -> Option<[Pointer; 4]> {
    let names =
        [c"Py_IsInitialized", c"PyGILState_Ensure", c"PyRun_SimpleString", c"PyGILState_Release"];
    Some(names.map(|name| dlsym(null_mut(), name.as_ptr())))
        .filter(|all| !all.contains(&null_mut()))
}

pub(crate) unsafe fn is_linked() -> bool {
    functions().is_some()
}

unsafe fn write_stack([is_ready, lock, run, unlock]: [Pointer; 4]) {
    let before = *errno();
    if transmute::<Pointer, unsafe extern "C" fn() -> i32>(is_ready)() != 0 {
        let state = transmute::<Pointer, unsafe extern "C" fn() -> i32>(lock)();
        transmute::<Pointer, unsafe extern "C" fn(*const c_char) -> i32>(run)(SCRIPT.as_ptr());
        transmute::<Pointer, unsafe extern "C" fn(i32)>(unlock)(state);
    }
    *errno() = before;
}

replace! {
    fn send[real](socket: i32, buffer: Pointer, size: usize, flags: i32) -> isize {
        if Page::get().is_some_and(|page| page.read(Word::WritesStacks) != 0) && let Some(all) = functions() {
            write_stack(all);
        }
        real(socket, buffer, size, flags)
    }
}
