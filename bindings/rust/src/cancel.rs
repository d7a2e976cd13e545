//! Stopping calls from another thread.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::sys;

/// Does `work`. Once `flag` is set, the calls that it makes on this thread end with
/// [`Error::Execution`](crate::Error::Execution), within about 0.1 seconds.
pub fn cancellable<T>(flag: &AtomicBool, work: impl FnOnce() -> T) -> T {
    unsafe extern "C" fn is_set(flag: *const c_void) -> c_int {
        // SAFETY: the library gives back the pointer below, while its borrow lasts.
        let flag = unsafe { &*flag.cast::<AtomicBool>() };
        flag.load(Ordering::Relaxed).into()
    }

    /// Puts the outer interrupt back, even after a panic.
    struct Restore(sys::Interrupt);

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: whoever set the outer one is still waiting for this scope to end.
            unsafe { sys::relayvm_set_interrupt(self.0) };
        }
    }

    let interrupt = sys::Interrupt {
        should_stop: Some(is_set),
        context: (flag as *const AtomicBool).cast(),
    };
    // SAFETY: `flag` outlives the guard, which withdraws it.
    let _outer = Restore(unsafe { sys::relayvm_set_interrupt(interrupt) });
    work()
}
