//! A loaded file, and its functions' signatures.

use std::ffi::{c_int, CStr, CString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, ptr, slice};

use crate::error::checked;
use crate::{sys, DType, Error, Result};

/// An immutable program. Clones share it, and its machines keep it loaded.
#[derive(Clone)]
pub struct Executable(Arc<Loaded>);

struct Loaded {
    raw: *mut sys::Executable,
    signatures: Vec<Signature>,
}

// SAFETY: nothing in an executable changes after loading.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: each machine holds a clone, so all have been freed.
        unsafe { sys::relayvm_free_executable(self.raw) }
    }
}

/// A function that a host may call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// Such as `main`.
    pub name: String,
    /// In the order in which a call takes them.
    pub inputs: Vec<Port>,
    /// In the order in which a call gives them.
    pub outputs: Vec<Port>,
    pub(crate) c_name: CString,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The model's name for it.
    pub name: String,
    /// `None` for any other value, which only Python can pass or receive.
    pub tensor: Option<TensorType>,
}

/// What a port's tensor must be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorType {
    /// The type of its elements.
    pub dtype: DType,
    /// One size for each axis.
    pub shape: Vec<Size>,
}

/// The size of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Size {
    /// Always this.
    Fixed(usize),
    /// It varies, but within a call equals all others of that name.
    Named(String),
    /// It varies.
    Any,
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_bytes())
        .map_err(|_| Error::Input("the path holds a null character".into()))
}

impl Executable {
    /// Copies a `.rvm` file into memory and checks all of it.
    ///
    /// # Safety
    /// The file holds native code, and the checks catch damage, not malice: it must come from
    /// relayvm's compiler.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = c_path(path.as_ref())?;
        // SAFETY: all pointers outlive the call.
        Self::open(|raw, error| unsafe { sys::relayvm_load_file(path.as_ptr(), 1, raw, error) })
    }

    /// Maps a `.rvm` file, whose pages all processes then share, and checks all of it.
    ///
    /// # Safety
    /// As for [`load`](Self::load). While the file is loaded it may be renamed over, but not
    /// written in place.
    pub unsafe fn load_mapped(path: impl AsRef<Path>) -> Result<Self> {
        let path = c_path(path.as_ref())?;
        // SAFETY: all pointers outlive the call.
        Self::open(|raw, error| unsafe { sys::relayvm_load_mapped(path.as_ptr(), 1, raw, error) })
    }

    /// Copies an image and checks all of it.
    ///
    /// # Safety
    /// The image holds native code: it must come from relayvm's compiler.
    pub unsafe fn from_bytes(image: &[u8]) -> Result<Self> {
        let (data, size) = (image.as_ptr().cast(), image.len() as i64);
        // SAFETY: all pointers outlive the call.
        Self::open(|raw, error| unsafe { sys::relayvm_load_bytes(data, size, 1, raw, error) })
    }

    /// All of its functions.
    pub fn signatures(&self) -> &[Signature] {
        &self.0.signatures
    }

    /// The function of that name.
    pub fn signature(&self, name: &str) -> Result<&Signature> {
        let all = self.signatures();
        all.iter()
            .find(|each| each.name == name)
            .ok_or_else(|| Error::Input(format!("there is no function {name:?} in {self:?}")))
    }

    pub(crate) fn raw(&self) -> *mut sys::Executable {
        self.0.raw
    }

    fn open(
        load: impl FnOnce(*mut *mut sys::Executable, *mut sys::Error) -> c_int,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        checked(|error| load(&mut raw, error))?;
        let signatures = Vec::new();
        let mut loaded = Loaded { raw, signatures };
        loaded.signatures = (0..).map_while(|index| loaded.signature(index)).collect();
        Ok(Self(Arc::new(loaded)))
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.signatures().iter().map(|each| &each.name).collect();
        write!(f, "Executable({names:?})")
    }
}

impl Loaded {
    fn signature(&self, index: i64) -> Option<Signature> {
        let mut entry = MaybeUninit::uninit();
        // SAFETY: the entry is filled in if there is one, and its name lives as long as `self`.
        let name = unsafe {
            if sys::relayvm_get_entry(self.raw, index, entry.as_mut_ptr()) == 0 {
                return None;
            }
            CStr::from_ptr(entry.assume_init().name)
        };
        let ports = |get| (0..).map_while(|at| self.port(get, name, at)).collect();
        Some(Signature {
            name: name.to_string_lossy().into_owned(),
            inputs: ports(sys::relayvm_get_input),
            outputs: ports(sys::relayvm_get_output),
            c_name: name.into(),
        })
    }

    fn port(&self, get: sys::GetPort, entry: &CStr, index: i64) -> Option<Port> {
        let mut port = MaybeUninit::uninit();
        // SAFETY: the port is filled in if there is one, and a tensor's has `rank` sizes.
        unsafe {
            if get(self.raw, entry.as_ptr(), index, port.as_mut_ptr()) == 0 {
                return None;
            }
            let port = port.assume_init();
            let tensor = (port.is_tensor != 0).then(|| {
                let sizes = slice::from_raw_parts(port.shape, port.rank as usize);
                TensorType {
                    dtype: DType(port.dtype),
                    shape: sizes.iter().map(|&size| self.size(size)).collect(),
                }
            });
            let name = sys::string(port.name);
            Some(Port { name, tensor })
        }
    }

    fn size(&self, size: i64) -> Size {
        if let Ok(fixed) = size.try_into() {
            return Size::Fixed(fixed);
        }
        // SAFETY: it takes any size, and gives null or a C string.
        unsafe {
            match sys::relayvm_size_name(self.raw, size) {
                name if name.is_null() => Size::Any,
                name => Size::Named(sys::string(name)),
            }
        }
    }
}
