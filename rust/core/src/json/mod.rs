//! JSON at the level of bytes.

pub mod string;
