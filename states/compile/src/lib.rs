//! Top files, includes and requisites, from SLS files to a [`Graph`]; and a minion's [`pillar`].
//!
//! A [`Compiler`] picks SLS files through the top file and renders them into [`HighData`], which becomes a graph.
//! Files come through the render context's tree, and nothing here runs a state or looks at the host.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod chunk;
mod compiler;
mod declaration;
pub mod explain;
mod extend;
mod graph;
mod groups;
mod high;
mod index;
mod link;
mod load;
mod lower;
mod order;
pub mod pillar;
pub mod plain;
mod reference;
mod subset;
mod survey;
mod top;

pub use compiler::{Compiler, Matches, Progress, Unwatched};
pub use graph::{Graph, Order, Requisite, RequisiteKind, State};
pub use groups::Groups;
pub use high::HighData;
pub use link::MAX_LINKS;
pub use survey::{Survey, SurveyError};
