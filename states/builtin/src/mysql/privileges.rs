//! The two halves of a grant as a state writes them: which privileges, and on what.

use std::fmt;

use brine_api::arguments::Argument;
use brine_api::{Result, fail};
use brine_proto::Value;

use super::client::Server;
use super::quoting::identifier;
use crate::sql::Text;

pub(super) const ALL: &str = "ALL PRIVILEGES";
pub(super) const GRANT_OPTION: &str = "GRANT OPTION";
pub(super) const USAGE: &str = "USAGE";

/// MariaDB takes the first name of each pair, and reports the second.
const ALIASES: [(&str, &str); 5] = [
    ("REPLICATION CLIENT", "BINLOG MONITOR"),
    ("REPLICATION REPLICA", "REPLICATION SLAVE"),
    ("REPLICATION REPLICA ADMIN", "REPLICATION SLAVE ADMIN"),
    ("REPLICA MONITOR", "SLAVE MONITOR"),
    ("READ ONLY ADMIN", "READ_ONLY ADMIN"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Privilege {
    /// In capitals.
    pub name: String,
    /// In lower case.
    pub column: Option<String>,
}

impl Privilege {
    pub(super) fn new(name: &str, column: Option<&str>) -> Self {
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ").to_uppercase();
        Self { name: if name == "ALL" { ALL.into() } else { name }, column: column.map(str::to_lowercase) }
    }

    /// The privilege under the server's own name. Only a name from `known` gets into SQL.
    pub(super) fn as_known(&self, known: &[String]) -> Result<Self> {
        let alias = ALIASES.iter().find(|(alias, _)| *alias == self.name).map(|(_, name)| *name);
        match [&*self.name]
            .into_iter()
            .chain(alias)
            .find(|name| *name == ALL || known.iter().any(|known| known == name))
        {
            Some(name) => Ok(Self { name: name.to_owned(), ..self.clone() }),
            None => fail!("the server has no privilege {}", self.name),
        }
    }
}

/// As in SQL.
impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.column.iter().try_for_each(|column| write!(f, " ({})", identifier(column)))
    }
}

pub(super) struct Privileges(pub Vec<Privilege>);

impl Argument for Privileges {
    fn kind() -> String {
        "text, or a list".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let text = crate::sql::list(Vec::<Text>::parse(value)?);
        parse_privileges(&text)
            .map(Self)
            .ok_or_else(|| format!("must be privileges such as `select, update (email)`, not `{text}`"))
    }
}

fn parse_privileges(mut text: &str) -> Option<Vec<Privilege>> {
    let mut privileges = Vec::new();
    loop {
        let (name, mut rest) = text.split_at(text.find([',', '(']).unwrap_or(text.len()));
        if name.trim().is_empty() {
            return None;
        }
        if rest.starts_with('(') {
            while !rest.starts_with(')') {
                let (column, after) = take_name(rest.strip_prefix(['(', ','])?.trim_start())?;
                privileges.push(Privilege::new(name, Some(&column)));
                rest = after.trim_start();
            }
            rest = rest[1..].trim_start();
        } else {
            privileges.push(Privilege::new(name, None));
        }
        if rest.is_empty() {
            return Some(privileges);
        }
        text = rest.strip_prefix(',')?;
    }
}

/// The name at the start of some SQL, with or without backticks, and what follows it.
fn take_name(sql: &str) -> Option<(String, &str)> {
    let Some(mut rest) = sql.strip_prefix('`') else {
        let (name, rest) =
            sql.split_at(sql.find(|c: char| c.is_whitespace() || ".,()`'\";".contains(c)).unwrap_or(sql.len()));
        return (!name.is_empty()).then(|| (name.to_owned(), rest));
    };
    let mut name = String::new();
    loop {
        let (part, after) = rest.split_once('`')?;
        name += part;
        let Some(after) = after.strip_prefix('`') else { return (!name.is_empty()).then_some((name, after)) };
        name.push('`');
        rest = after;
    }
}

/// What a grant is on, with names as the catalogs have them.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Level {
    Global,
    /// A pattern.
    Database(String),
    Table(String, String),
}

impl Level {
    /// Reads the argument `database`. Without `escape`, its two parts are written as in SQL.
    pub(super) fn parse(text: &str, escape: bool) -> Result<Self> {
        let as_in_sql = || {
            let (database, rest) = take_name(text)?;
            let (table, rest) = take_name(rest.strip_prefix('.')?)?;
            rest.is_empty().then_some((database, table))
        };
        let plain = || text.rsplit_once('.').map(|(database, table)| (database.to_owned(), table.to_owned()));
        match if escape { plain() } else { as_in_sql() } {
            Some((database, table))
                if !database.is_empty() && !table.is_empty() && (database != "*" || table == "*") =>
            {
                Ok(match (&*database, &*table) {
                    ("*", _) => Self::Global,
                    (_, "*") => Self::Database(database),
                    _ => Self::Table(database, table),
                })
            }
            _ => fail!("`database` must be `*.*`, `DATABASE.*` or `DATABASE.TABLE`, not {text:?}"),
        }
    }

    /// The level to grant on. With `escape`, the same name with `_` as a wildcard follows, since a grant there covers it.
    pub(super) fn spellings(self, server: Server, escape: bool) -> Vec<Self> {
        let mut levels = match self {
            Self::Global => vec![self],
            Self::Table(database, table) => vec![Self::Table(server.folded(&database), server.folded(&table))],
            Self::Database(name) if escape && server.has_wildcards => {
                let loose = server.folded(&name).replace('\\', r"\\");
                vec![Self::Database(loose.replace('_', r"\_")), Self::Database(loose)]
            }
            Self::Database(name) => vec![Self::Database(server.folded(&name))],
        };
        levels.dedup();
        levels
    }
}

/// As in SQL, and in `SHOW GRANTS`.
impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global => f.write_str("*.*"),
            Self::Database(database) => write!(f, "{}.*", identifier(database)),
            Self::Table(database, table) => write!(f, "{}.{}", identifier(database), identifier(table)),
        }
    }
}
