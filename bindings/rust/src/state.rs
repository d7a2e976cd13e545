//! What a program keeps from one call to the next.

use std::ptr;

use crate::error::checked;
use crate::machine::call;
use crate::{sys, NDArray, Result, View, VirtualMachine};

/// A program's state, such as a cache, which calls change in place.
///
/// An [`Error::Input`](crate::Error::Input) leaves it as it was. Any other failure loses it, and
/// later calls say so.
#[derive(Debug)]
pub struct State<'a> {
    raw: *mut sys::State,
    machine: &'a VirtualMachine,
}

// SAFETY: relayvm.h lets any one thread use a state at a time, and calls borrow it mutably.
unsafe impl Send for State<'_> {}

impl VirtualMachine {
    /// Calls the function `initial_state`, and holds its result for later calls.
    pub fn new_state(&self, inputs: &[View<'_>]) -> Result<State<'_>> {
        let inputs: Vec<_> = inputs.iter().map(View::tensor).collect();
        let (count, mut raw) = (inputs.len() as i64, ptr::null_mut());
        // SAFETY: each view covers its shape, and the state keeps none of their memory.
        checked(|error| unsafe {
            sys::relayvm_create_state(self.raw, inputs.as_ptr(), count, &mut raw, error)
        })?;
        Ok(State { raw, machine: self })
    }
}

impl State<'_> {
    /// Calls `main` on the state and these inputs. Gives its outputs, but for the state.
    pub fn run(&mut self, inputs: &[View<'_>]) -> Result<Vec<NDArray>> {
        self.call("main", inputs)
    }

    /// Calls the function of that name, as `run` calls `main`.
    pub fn call(&mut self, name: &str, inputs: &[View<'_>]) -> Result<Vec<NDArray>> {
        let signature = self.machine.executable.signature(name)?;
        let count = signature.outputs.len().saturating_sub(1);
        // SAFETY: the state is borrowed, and the function is `relayvm_run_state`.
        unsafe { call(sys::relayvm_run_state, self.raw, signature, inputs, count) }
    }
}

impl Drop for State<'_> {
    fn drop(&mut self) {
        // SAFETY: no call is running, and the machine is still borrowed.
        unsafe { sys::relayvm_free_state(self.raw) }
    }
}
