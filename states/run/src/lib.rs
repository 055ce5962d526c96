//! The scheduler and the one state lifecycle.
