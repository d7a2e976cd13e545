//! Running.

use std::ptr;
use std::time::Duration;

use crate::error::checked;
use crate::{sys, Error, Executable, NDArray, Result, Signature, View, ViewMut};

/// A machine's settings. The default is all allowed processors, and no limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// How many threads a large kernel runs on.
    pub threads: Option<usize>,
    /// Bytes for each call.
    pub memory_limit: Option<usize>,
    /// For each call.
    pub timeout: Option<Duration>,
}

/// Runs an executable. Calls share no state, so one machine serves many threads.
#[derive(Debug)]
pub struct VirtualMachine {
    pub(crate) raw: *mut sys::Machine,
    pub(crate) executable: Executable,
}

// SAFETY: relayvm.h lets any number of threads use a machine at once.
unsafe impl Send for VirtualMachine {}
// SAFETY: as above.
unsafe impl Sync for VirtualMachine {}

impl VirtualMachine {
    /// Fails if a setting is zero.
    pub fn new(executable: &Executable, options: Options) -> Result<Self> {
        let counts = [options.threads, options.memory_limit];
        if counts.contains(&Some(0)) || options.timeout == Some(Duration::ZERO) {
            return Err(Error::Input(format!("a setting is zero in {options:?}")));
        }
        // To the library, zero means the default.
        let [threads, memory_limit] = counts.map(|n| n.unwrap_or(0).try_into().unwrap_or(i64::MAX));
        let options = sys::Options {
            threads,
            memory_limit,
            timeout: options.timeout.unwrap_or_default().as_secs_f64(),
        };
        let (executable, mut raw) = (executable.clone(), ptr::null_mut());
        // SAFETY: all pointers outlive the call, and the machine keeps the executable.
        checked(|error| unsafe {
            sys::relayvm_create_machine(executable.raw(), &options, &mut raw, error)
        })?;
        Ok(Self { raw, executable })
    }

    /// From now on, a GPU's kernels that have run in the same order before are replayed as a CUDA
    /// graph. This does nothing to a machine without a GPU.
    pub fn use_cuda_graphs(&mut self) -> Result<()> {
        // SAFETY: no call is running, as each borrows the machine.
        checked(|error| unsafe { sys::relayvm_use_cuda_graphs(self.raw, error) })
    }

    /// Calls `main`.
    pub fn run(&self, inputs: &[View<'_>]) -> Result<Vec<NDArray>> {
        self.function("main")?.call(inputs)
    }

    /// The function of that name, ready to call.
    pub fn function(&self, name: &str) -> Result<Function<'_>> {
        let signature = self.executable.signature(name)?;
        Ok(Function {
            machine: self,
            signature,
        })
    }
}

impl Drop for VirtualMachine {
    fn drop(&mut self) {
        // SAFETY: no call is running, as each borrows the machine.
        unsafe { sys::relayvm_free_machine(self.raw) }
    }
}

/// One of an executable's functions, on a machine.
#[derive(Clone, Copy, Debug)]
pub struct Function<'a> {
    machine: &'a VirtualMachine,
    signature: &'a Signature,
}

impl<'a> Function<'a> {
    /// Its inputs and outputs.
    pub fn signature(&self) -> &'a Signature {
        self.signature
    }

    /// Gives one array for each output.
    pub fn call(&self, inputs: &[View<'_>]) -> Result<Vec<NDArray>> {
        let (machine, count) = (self.machine.raw, self.signature.outputs.len());
        // SAFETY: the machine is borrowed, and the function is `relayvm_run`.
        unsafe { call(sys::relayvm_run, machine, self.signature, inputs, count) }
    }

    /// Copies the results into `outputs`, which must have their dtypes and shapes. After a failure,
    /// none has been written.
    pub fn call_into(&self, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
        let inputs: Vec<_> = inputs.iter().map(View::tensor).collect();
        let buffers: Vec<_> = outputs.iter().map(ViewMut::tensor).collect();
        // SAFETY: each view covers its shape, and the buffers are borrowed for writing.
        checked(|error| unsafe {
            sys::relayvm_run_into(
                self.machine.raw,
                self.signature.c_name.as_ptr(),
                inputs.as_ptr(),
                inputs.len() as i64,
                buffers.as_ptr(),
                buffers.len() as i64,
                error,
            )
        })?;
        outputs.iter_mut().for_each(ViewMut::settle);
        Ok(())
    }
}

/// Calls a function of the library on a machine or a state, and adopts `count` outputs.
///
/// # Safety
/// `run` is `relayvm_run` or `relayvm_run_state`, and `subject` is valid for it.
pub(crate) unsafe fn call<T>(
    run: sys::Run<T>,
    subject: *mut T,
    signature: &Signature,
    inputs: &[View<'_>],
    count: usize,
) -> Result<Vec<NDArray>> {
    let inputs: Vec<_> = inputs.iter().map(View::tensor).collect();
    let mut outputs = vec![ptr::null_mut(); count];
    // SAFETY: each view covers its shape, and is only read, and only during the call.
    checked(|error| unsafe {
        run(
            subject,
            signature.c_name.as_ptr(),
            inputs.as_ptr(),
            inputs.len() as i64,
            outputs.as_mut_ptr(),
            count as i64,
            error,
        )
    })?;
    // SAFETY: after a success, each output is ours.
    let adopt = |output| unsafe { NDArray::adopt(output) };
    Ok(outputs.into_iter().map(adopt).collect())
}
