//! Typed arguments. The [`arguments!`](crate::arguments!) macro declares a struct of them, and each field's type
//! implements [`Argument`].

mod fields;
mod foreign;
mod types;

pub use fields::{Argument, Field, Fields, Others, Parameter, Reader};
pub use types::{AbsolutePath, Line, Word};
