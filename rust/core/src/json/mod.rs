//! JSON at the level of bytes.

pub mod canonical;
pub mod scalar;
pub mod string;

/// Ends a list or an object whose items were each written with a comma after them.
#[inline]
pub fn close(out: &mut Vec<u8>, ending: u8) {
    out.pop_if(|last| *last == b',');
    out.push(ending);
}
