//! Inserts and upserts, which each database batches in its own way.

use std::borrow::Cow;

/// Adds a row, or updates the one with the same key. A row has the columns of `key`, then those of `rest`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Put {
    pub(crate) table: Cow<'static, str>,
    /// This is empty where rows are always new.
    pub(crate) key: &'static [&'static str],
    pub(crate) rest: Cow<'static, str>,
    /// A condition on the update.
    pub(crate) only_if: &'static str,
}

impl Put {
    pub(crate) const fn new(table: &'static str, key: &'static [&'static str], rest: &'static str) -> Self {
        Self { table: Cow::Borrowed(table), key, rest: Cow::Borrowed(rest), only_if: "" }
    }

    pub(crate) const fn only_if(mut self, condition: &'static str) -> Self {
        self.only_if = condition;
        self
    }

    /// `rows` is the clause that gives the rows, such as `VALUES ($1, $2)`.
    pub(crate) fn statement(&self, rows: &str) -> String {
        let Self { table, rest, only_if, .. } = self;
        if self.key.is_empty() {
            return format!("INSERT INTO {table} ({rest}) {rows}");
        }
        let key = self.key.join(", ");
        let updates: Vec<_> = rest.split(',').map(|column| format!("{0} = excluded.{0}", column.trim())).collect();
        let condition = if only_if.is_empty() { String::new() } else { format!(" WHERE {only_if}") };
        let updates = updates.join(", ");
        format!("INSERT INTO {table} ({key}, {rest}) {rows} ON CONFLICT ({key}) DO UPDATE SET {updates}{condition}")
    }
}
