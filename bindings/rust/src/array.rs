//! Results.

use std::{fmt, slice};

use crate::view::settle_bools;
use crate::{sys, DType, Element, Error, Result, View};

/// A dense row-major result. It owns its memory, and outlives its machine and executable.
pub struct NDArray(*mut sys::ManagedTensor);

// SAFETY: nothing else reaches a result's memory, and any thread may free it.
unsafe impl Send for NDArray {}
// SAFETY: writing needs `&mut`.
unsafe impl Sync for NDArray {}

impl NDArray {
    /// # Safety
    /// `managed` is an output of `relayvm_run` that has no other owner.
    pub(crate) unsafe fn adopt(managed: *mut sys::ManagedTensor) -> Self {
        let array = Self(managed);
        // SAFETY: the array has just been handed these bytes.
        unsafe { settle_bools(array.dtype(), array.data(), array.byte_count()) };
        array
    }

    /// Its sizes. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        let tensor = self.tensor();
        // SAFETY: relayvm runs only on 64-bit machines, and a result's sizes are not negative.
        unsafe { slice::from_raw_parts(tensor.shape.cast(), tensor.ndim as usize) }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        DType(self.tensor().dtype)
    }

    /// Its number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether one of its sizes is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let data = self.elements()?;
        // SAFETY: the type has been checked, and a result is aligned and never null.
        Ok(unsafe { slice::from_raw_parts(data, self.len()) })
    }

    /// Its elements, if they are of type `T`. Writing to them changes nothing else.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let data = self.elements()?;
        // SAFETY: as for `as_slice`, and no two results share memory.
        Ok(unsafe { slice::from_raw_parts_mut(data, self.len()) })
    }

    /// Its memory, whatever its dtype.
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: a result is dense and never null.
        unsafe { slice::from_raw_parts(self.data(), self.byte_count()) }
    }

    /// It as an input of another call, without a copy.
    pub fn view(&self) -> View<'_> {
        View::unchecked(self.as_bytes(), self.dtype(), self.shape())
    }

    fn elements<T: Element>(&self) -> Result<*mut T> {
        let (actual, requested) = (self.dtype(), T::DTYPE);
        if actual != requested {
            return Err(Error::DType { actual, requested });
        }
        Ok(self.data().cast())
    }

    fn byte_count(&self) -> usize {
        self.len() * self.dtype().bytes()
    }

    fn data(&self) -> *mut u8 {
        let tensor = self.tensor();
        (tensor.data.cast::<u8>()).wrapping_add(tensor.byte_offset as usize)
    }

    fn tensor(&self) -> &sys::Tensor {
        // SAFETY: it lives until `drop`.
        unsafe { &(*self.0).tensor }
    }
}

impl Drop for NDArray {
    fn drop(&mut self) {
        // SAFETY: this is its one owner.
        unsafe { ((*self.0).deleter)(self.0) }
    }
}

impl fmt::Debug for NDArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NDArray({}{:?})", self.dtype(), self.shape())
    }
}
