//! JSON at the level of bytes.

pub mod canonical;
pub mod string;
