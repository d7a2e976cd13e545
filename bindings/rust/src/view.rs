//! The caller's own memory, as dense row-major tensors.

use std::marker::PhantomData;
use std::{ptr, slice};

use crate::{sys, DType, Element, Error, Result};

/// An input. It borrows its elements, which a run never writes.
#[derive(Clone, Debug)]
pub struct View<'a> {
    layout: Layout,
    bytes: &'a [u8],
}

impl<'a> View<'a> {
    /// Fails unless `shape` has just that many elements.
    pub fn new<T: Element>(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::from_bytes(bytes_of(elements), T::DTYPE, shape)
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: &'a T) -> Self {
        Self::unchecked(bytes_of(slice::from_ref(value)), T::DTYPE, &[])
    }

    /// For a dtype that Rust lacks, or data straight from a request. It need not be aligned.
    pub fn from_bytes(bytes: &'a [u8], dtype: DType, shape: &[usize]) -> Result<Self> {
        if dtype == bool::DTYPE && bytes.iter().any(|&byte| byte > 1) {
            return Err(Error::Input("a bool must be 0 or 1".into()));
        }
        let layout = Layout::new(dtype, shape, bytes.len())?;
        Ok(Self { layout, bytes })
    }

    pub(crate) fn unchecked(bytes: &'a [u8], dtype: DType, shape: &[usize]) -> Self {
        let shape = shape.iter().map(|&size| size as i64).collect();
        let layout = Layout { dtype, shape };
        Self { layout, bytes }
    }

    pub(crate) fn tensor(&self) -> sys::Tensor {
        self.layout.tensor(self.bytes.as_ptr().cast_mut())
    }
}

/// Room for a result.
#[derive(Debug)]
pub struct ViewMut<'a> {
    layout: Layout,
    data: *mut u8,
    bytes: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a `&mut` slice of plain numbers.
unsafe impl Send for ViewMut<'_> {}

impl<'a> ViewMut<'a> {
    /// Fails unless `shape` has just that many elements.
    pub fn new<T: Element>(elements: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self::over(elements, T::DTYPE, shape)
    }

    /// For a dtype that Rust lacks. The bytes need not be aligned.
    pub fn from_bytes(bytes: &'a mut [u8], dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::over(bytes, dtype, shape)
    }

    fn over<T: Element>(room: &'a mut [T], dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = size_of_val(room);
        Ok(Self {
            layout: Layout::new(dtype, shape, bytes)?,
            data: room.as_mut_ptr().cast(),
            bytes,
            borrow: PhantomData,
        })
    }

    pub(crate) fn tensor(&self) -> sys::Tensor {
        self.layout.tensor(self.data)
    }

    pub(crate) fn settle(&mut self) {
        // SAFETY: those bytes are borrowed for as long as this lives.
        unsafe { settle_bools(self.layout.dtype, self.data, self.bytes) }
    }
}

/// A model can reinterpret any byte as a bool, but Rust allows only 0 and 1.
///
/// # Safety
/// `data` points to `bytes` bytes that nothing else is using.
pub(crate) unsafe fn settle_bools(dtype: DType, data: *mut u8, bytes: usize) {
    if dtype == bool::DTYPE {
        // SAFETY: the caller's promise.
        for byte in unsafe { slice::from_raw_parts_mut(data, bytes) } {
            *byte = u8::from(*byte != 0);
        }
    }
}

fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: no element type has padding.
    unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

#[derive(Clone, Debug)]
struct Layout {
    dtype: DType,
    shape: Vec<i64>,
}

impl Layout {
    fn new(dtype: DType, shape: &[usize], bytes: usize) -> Result<Self> {
        let needed = (shape.iter()).try_fold(dtype.bytes(), |total, &size| total.checked_mul(size));
        let sizes: Option<Vec<i64>> = shape.iter().map(|&size| size.try_into().ok()).collect();
        match (needed, sizes) {
            (Some(needed), Some(shape)) if needed == bytes => Ok(Self { dtype, shape }),
            (Some(needed), Some(_)) => Err(Error::Input(format!(
                "{dtype} of shape {shape:?} takes {needed} bytes, but the slice has {bytes}"
            ))),
            _ => Err(Error::Input(format!("the shape {shape:?} is too large"))),
        }
    }

    fn tensor(&self, data: *mut u8) -> sys::Tensor {
        sys::Tensor {
            data: data.cast(),
            device_type: sys::CPU,
            device_id: 0,
            ndim: self.shape.len().try_into().unwrap_or(-1), // Which the library refuses.
            dtype: self.dtype.0,
            shape: self.shape.as_ptr(),
            strides: ptr::null(),
            byte_offset: 0,
        }
    }
}
