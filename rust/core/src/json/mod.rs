//! JSON at the level of bytes.

pub mod canonical;
pub mod scalar;
pub mod string;
