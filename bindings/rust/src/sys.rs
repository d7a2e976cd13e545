//! The declarations of `relayvm.h`.

use std::ffi::{c_char, c_int, c_void};

pub const OK: c_int = 0;
pub const SYSTEM_ERROR: c_int = 1;
pub const FORMAT_ERROR: c_int = 2;
pub const INPUT_ERROR: c_int = 3;
pub const CPU: i32 = 1;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub dtype: DataType,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

#[repr(C)]
pub struct ManagedTensor {
    pub version: [u32; 2],
    pub manager_ctx: *mut c_void,
    pub deleter: unsafe extern "C" fn(*mut ManagedTensor),
    pub flags: u64,
    pub tensor: Tensor,
}

#[repr(C)]
pub struct Error {
    pub status: c_int,
    pub system_code: c_int,
    pub message: [c_char; 2048],
}

#[repr(C)]
pub struct Entry {
    pub name: *const c_char,
    pub inputs: i64,
    pub outputs: i64,
}

#[repr(C)]
pub struct Port {
    pub name: *const c_char,
    pub is_tensor: c_int,
    pub dtype: DataType,
    pub rank: i64,
    pub shape: *const i64,
}

#[repr(C)]
pub struct Options {
    pub threads: i64,
    pub memory_limit: i64,
    pub timeout: f64,
}

#[repr(C)]
pub struct Executable([u8; 0]);

#[repr(C)]
pub struct Machine([u8; 0]);

#[repr(C)]
pub struct State([u8; 0]);

pub type GetPort = unsafe extern "C" fn(*mut Executable, *const c_char, i64, *mut Port) -> c_int;

/// `relayvm_run` on a machine, or `relayvm_run_state` on a state.
pub type Run<T> = unsafe extern "C" fn(
    *mut T,
    *const c_char,
    *const Tensor,
    i64,
    *mut *mut ManagedTensor,
    i64,
    *mut Error,
) -> c_int;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Interrupt {
    pub should_stop: Option<unsafe extern "C" fn(*const c_void) -> c_int>,
    pub context: *const c_void,
}

extern "C" {
    pub fn relayvm_load_file(
        path: *const c_char,
        verify: c_int,
        executable: *mut *mut Executable,
        error: *mut Error,
    ) -> c_int;
    pub fn relayvm_load_mapped(
        path: *const c_char,
        verify: c_int,
        executable: *mut *mut Executable,
        error: *mut Error,
    ) -> c_int;
    pub fn relayvm_load_bytes(
        bytes: *const c_void,
        size: i64,
        verify: c_int,
        executable: *mut *mut Executable,
        error: *mut Error,
    ) -> c_int;
    pub fn relayvm_free_executable(executable: *mut Executable);

    pub fn relayvm_get_entry(executable: *mut Executable, index: i64, entry: *mut Entry) -> c_int;
    pub fn relayvm_get_input(
        executable: *mut Executable,
        entry: *const c_char,
        index: i64,
        port: *mut Port,
    ) -> c_int;
    pub fn relayvm_get_output(
        executable: *mut Executable,
        entry: *const c_char,
        index: i64,
        port: *mut Port,
    ) -> c_int;
    pub fn relayvm_size_name(executable: *mut Executable, size: i64) -> *const c_char;

    pub fn relayvm_create_machine(
        executable: *mut Executable,
        options: *const Options,
        machine: *mut *mut Machine,
        error: *mut Error,
    ) -> c_int;
    pub fn relayvm_free_machine(machine: *mut Machine);
    pub fn relayvm_use_cuda_graphs(machine: *mut Machine, error: *mut Error) -> c_int;
    pub fn relayvm_run(
        machine: *mut Machine,
        entry: *const c_char,
        inputs: *const Tensor,
        input_count: i64,
        outputs: *mut *mut ManagedTensor,
        output_count: i64,
        error: *mut Error,
    ) -> c_int;
    pub fn relayvm_run_into(
        machine: *mut Machine,
        entry: *const c_char,
        inputs: *const Tensor,
        input_count: i64,
        outputs: *const Tensor,
        output_count: i64,
        error: *mut Error,
    ) -> c_int;
    pub fn relayvm_create_state(
        machine: *mut Machine,
        inputs: *const Tensor,
        input_count: i64,
        state: *mut *mut State,
        error: *mut Error,
    ) -> c_int;
    pub fn relayvm_free_state(state: *mut State);
    pub fn relayvm_run_state(
        state: *mut State,
        entry: *const c_char,
        inputs: *const Tensor,
        input_count: i64,
        outputs: *mut *mut ManagedTensor,
        output_count: i64,
        error: *mut Error,
    ) -> c_int;
    pub fn relayvm_set_interrupt(interrupt: Interrupt) -> Interrupt;
    pub fn relayvm_trim();
}

/// Copies a C string.
///
/// # Safety
/// `text` points to one.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = unsafe { std::ffi::CStr::from_ptr(text) };
    text.to_string_lossy().into_owned()
}
