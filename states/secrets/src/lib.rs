//! Finds the values that a job must not show, and takes them out of its output.
//!
//! [`Secrets`] collects a job's secrets from its pillar, its arguments and what it decrypts. Its [`Redactor`] hides
//! them in text, data and streams. It finds a secret by its value, or by its position: under a key such as `password`,
//! or inside a URL or a command line. [`key_files`] says where a host keeps its decryption keys, and decrypts age.
//!
//! The caller decides what to hide and when. This crate starts no process, so gpg is left to `brine-host`.

mod arguments;
mod data;
mod diffs;
mod index;
pub mod key_files;
mod keys;
mod known;
#[cfg(test)]
mod odd_text;
mod patterns;
mod places;
mod redactor;
mod shapes;
mod source;
mod stream;
mod text;
mod unified;

pub use known::Secrets;
pub use redactor::Redactor;
pub use stream::Held;
pub use text::Style;
pub use unified::{MAX_DIFFED_BYTES, diff_without_secrets, unified_diff};
