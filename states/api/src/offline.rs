//! What `master check` needs to know of a state, which it examines without a host and without running it.

use brine_proto::Map;

/// Each function here is given arguments as the SLS file has them, since they may not parse.
#[derive(Clone, Copy)]
pub struct Offline {
    /// An argument that lists files which the state always needs, and never renders.
    pub plain_files: Option<&'static str>,
    /// Switches that, when off, let the state leave its sources unread.
    pub sources_depend_on: &'static [&'static str],
    /// The execution functions that the state calls.
    pub called_functions: fn(arguments: &Map) -> Vec<&str>,
    /// Whether running this state might prevent the `error` of a later one, by supplying what its template reads.
    pub might_prevent: fn(arguments: &Map, later_arguments: &Map, error: &str) -> bool,
}

impl Offline {
    pub const NONE: Self = Self {
        plain_files: None,
        sources_depend_on: &[],
        called_functions: |_| Vec::new(),
        might_prevent: |_, _, _| false,
    };
}
