//! The accounts, databases and grants of MariaDB and MySQL, through their command-line client.

mod client;
mod database;
mod functions;
mod grants;
mod login;
mod password;
mod privileges;
mod query;
mod quoting;
mod results;
mod tls;
mod user;

use brine_api::{Resource, Subject};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[database::STATES, grants::STATES, query::STATES, user::STATES],
    functions: &[functions::FUNCTIONS],
    ..Subject::EMPTY
};

/// The connection arguments that only Salt's Python driver has.
const LACKS: &[&str] = &["connection_default_group", "connection_conv"];
/// The client always speaks UTF-8, and the server converts. The server also knows where it keeps its passwords.
const INERT: &[&str] = &["connection_charset", "password_column"];

fn resources() -> Vec<Resource> {
    vec![Resource::Named("MySQL".into())]
}
