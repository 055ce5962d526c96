//! Jinja, Tera, YAML and JSON, from text to data that knows where it was written.
//!
//! A [`Renderer`] reads and caches the templates of one job. A [`RenderContext`] adds what templates can see: grains,
//! pillar, options and [`Functions`]. What the data means is left to `brine-compile`; the host is reached only
//! through [`Functions`].

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

pub mod address;
mod argument;
pub mod digest;
mod document;
mod encrypted;
mod jinja;
pub mod json;
pub mod limits;
pub mod merge;
mod pipeline;
pub mod python_regex;
mod renderer;
mod salt;
mod source;
mod tera;
pub mod text;
pub mod untrusted;
pub mod yaml;

pub use argument::{add_argument, parse_argument, parse_arguments};
pub use document::{Document, Mark};
pub use encrypted::{Cipher, each_scalar};
pub use jinja::Parses;
pub use renderer::{Engine, Functions, Language, Origin, RenderContext, Renderer, Script};
pub use salt::how_to_add_salt;
pub use source::{closest, pasting_hint, snippet};
