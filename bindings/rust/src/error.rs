//! Failures as values.

use std::ffi::c_int;
use std::{fmt, io};

use crate::{sys, DType};

/// What a call into relayvm gives.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. A machine still works after any of these.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or mapped.
    System(io::Error),
    /// A file is damaged, too new, or for another processor.
    Format(String),
    /// An argument does not fit.
    Input(String),
    /// A run failed: a bad index or size, or a limit on time, memory or depth.
    Execution(String),
    /// An array was read as elements of another type.
    DType {
        /// The array's.
        actual: DType,
        /// The element type's.
        requested: DType,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System(cause) => cause.fmt(f),
            Self::Format(text) | Self::Input(text) | Self::Execution(text) => f.write_str(text),
            Self::DType { actual, requested } => {
                write!(f, "the array has dtype {actual}, not {requested}")
            }
        }
    }
}

impl std::error::Error for Error {}

/// Hands `call` an error to fill in, and turns its status into a `Result`.
pub(crate) fn checked(call: impl FnOnce(*mut sys::Error) -> c_int) -> Result<()> {
    let mut error = sys::Error {
        status: sys::OK,
        system_code: 0,
        message: [0; 2048],
    };
    let status = call(&mut error);
    // SAFETY: the message starts as zeros, and the library always ends it with one.
    let message = || unsafe { sys::string(error.message.as_ptr()) };
    Err(match status {
        sys::OK => return Ok(()),
        sys::SYSTEM_ERROR => {
            let kind = io::Error::from_raw_os_error(error.system_code).kind();
            Error::System(io::Error::new(kind, message()))
        }
        sys::FORMAT_ERROR => Error::Format(message()),
        sys::INPUT_ERROR => Error::Input(message()),
        _ => Error::Execution(message()),
    })
}
