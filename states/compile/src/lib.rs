//! Top files, includes and requisites, from SLS files to a [`Graph`].

mod graph;

pub use graph::{Graph, Order, Requisite, RequisiteKind, State};
