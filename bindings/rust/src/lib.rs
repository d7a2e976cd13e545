//! Loads and runs models that relayvm has compiled, through `librelayvm`.
//!
//! An [`Executable`] is a loaded file. A [`VirtualMachine`] runs it, for any number of threads at
//! once. Inputs are [`View`]s of the caller's slices, and results are [`NDArray`]s.

mod array;
mod cancel;
mod dtype;
mod error;
mod executable;
mod machine;
mod state;
mod sys;
mod view;

pub use array::NDArray;
pub use cancel::cancellable;
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use executable::{Executable, Port, Signature, Size, TensorType};
pub use machine::{Function, Options, VirtualMachine};
pub use state::State;
pub use view::{View, ViewMut};

/// Gives the memory that the process keeps for later runs back to the system.
pub fn trim() {
    // SAFETY: it may be called at any time, from any thread.
    unsafe { sys::relayvm_trim() }
}
