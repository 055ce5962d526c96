//! The HTTP API, through real sockets. The web page's own test is `tests/web.sh`.

mod access;
mod client;
mod events;
mod fleet;
mod hooks;
mod jobs;
mod planted_secrets;
mod rollouts;
mod salt_api;
mod scopes;
mod server;
mod trees;
