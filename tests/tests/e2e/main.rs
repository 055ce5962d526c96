//! End-to-end tests of the freshly built binaries. They need no root and touch nothing outside scratch folders.

mod conformance;
mod language;
