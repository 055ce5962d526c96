//! Names and values in SQL. They are right only in a session that began with [`SESSION`].

use std::fmt;

use brine_api::{Result, fail};

/// Whatever the server's own mode is, a backslash is then an ordinary character, for the client too.
pub(super) const SESSION: &str = "SET SESSION sql_mode = 'NO_BACKSLASH_ESCAPES', sql_quote_show_create = 1;";

pub(super) fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(super) struct Account {
    pub user: String,
    pub host: String,
}

impl Account {
    /// An empty `user` is the anonymous one.
    pub(super) fn new(user: &str, host: &str) -> Result<Self> {
        if user.contains('\0') {
            fail!("a user's name must not hold a NUL character");
        }
        // The server stores a host in lower case.
        Ok(Self { user: user.to_owned(), host: host.to_lowercase() })
    }

    pub(super) fn sql(&self) -> String {
        format!("{}@{}", literal(&self.user), literal(&self.host))
    }

    /// Its row, for the end of a `SELECT`.
    pub(super) fn row(&self) -> String {
        format!("FROM mysql.user WHERE {}", self.condition())
    }

    pub(super) fn condition(&self) -> String {
        format!("User = {} AND Host = {}", literal(&self.user), literal(&self.host))
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.user, self.host)
    }
}
