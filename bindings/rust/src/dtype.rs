//! The types of elements.

use std::fmt;

use crate::sys;

/// An element's type, as DLPack codes it. It prints as its name, such as `float32`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType(pub(crate) sys::DataType);

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const BOOL: u8 = 6;

impl DType {
    /// IEEE half precision. Rust has no stable type for it, so it travels as bytes.
    pub const FLOAT16: Self = Self::new(FLOAT, 16);
    /// The upper half of a float32. It travels as bytes.
    pub const BFLOAT16: Self = Self::new(BFLOAT, 16);

    const fn new(code: u8, bits: u8) -> Self {
        let lanes = 1;
        Self(sys::DataType { code, bits, lanes })
    }

    /// The dtype of a Rust type.
    pub const fn of<T: Element>() -> Self {
        T::DTYPE
    }

    /// The size of one element.
    pub const fn bytes(self) -> usize {
        self.0.bits as usize / 8
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sys::DataType { code, bits, .. } = self.0;
        match code {
            INT => write!(f, "int{bits}"),
            UINT => write!(f, "uint{bits}"),
            FLOAT => write!(f, "float{bits}"),
            BFLOAT => write!(f, "bfloat{bits}"),
            BOOL => f.write_str("bool"),
            _ => write!(f, "float{bits} with DLPack code {code}"),
        }
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is laid out as one of the dtypes.
pub trait Element: Copy + sealed::Sealed {
    /// Which one.
    const DTYPE: DType;
}

macro_rules! elements {
    ($code:ident: $($element:ty),+) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::new($code, 8 * size_of::<$element>() as u8);
        }
    )+};
}

elements!(INT: i8, i16, i32, i64);
elements!(UINT: u8, u16, u32, u64);
elements!(FLOAT: f32, f64);
elements!(BOOL: bool);
