//! Stopping calls from another thread.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::sys;

/// Does `work`. Once `flag` is set, the calls that it makes on this thread end with
/// [`Error::Execution`](crate::Error::Execution), within about 0.1 seconds. That includes those
/// inside another `cancellable`.
pub fn cancellable<T>(flag: &AtomicBool, work: impl FnOnce() -> T) -> T {
    let none = sys::Interrupt {
        should_stop: None,
        context: ptr::null(),
    };
    // SAFETY: an interrupt without a function is never called.
    let outer = unsafe { sys::relayvm_set_interrupt(none) };
    let scope = Scope { flag, outer };
    let interrupt = sys::Interrupt {
        should_stop: Some(is_cancelled),
        context: (&scope as *const Scope<'_>).cast(),
    };
    // SAFETY: `scope` never moves, and withdraws the interrupt when it is dropped.
    unsafe { sys::relayvm_set_interrupt(interrupt) };
    work()
}

/// Puts the outer interrupt back, even after a panic.
struct Scope<'a> {
    flag: &'a AtomicBool,
    outer: sys::Interrupt,
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        // SAFETY: whoever set the outer one is still waiting for this scope to end.
        unsafe { sys::relayvm_set_interrupt(self.outer) };
    }
}

unsafe extern "C" fn is_cancelled(scope: *const c_void) -> c_int {
    // SAFETY: the library gives back the context above, while its scope lasts.
    let Scope { flag, outer } = unsafe { &*scope.cast::<Scope<'_>>() };
    // SAFETY: the outer interrupt lasts longer, and this is the thread that set it.
    let says_stop = |ask: unsafe extern "C" fn(_) -> c_int| unsafe { ask(outer.context) } != 0;
    (flag.load(Ordering::Relaxed) || outer.should_stop.is_some_and(says_stop)).into()
}
