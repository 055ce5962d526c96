//! Values on their way into statements and out of rows.

use std::borrow::Cow;

use brine_proto::job::Status;
use brine_proto::{Digest, JobId, MinionId, frame};
use serde::de::DeserializeOwned;

use crate::error::{Result, damaged};

/// A parameter, or a value that was read. A boolean is a number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cell<'a> {
    Number(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
    List(Vec<String>),
}

impl<'a> Cell<'a> {
    fn is_null(&self) -> bool {
        matches!(self, Self::Number(None) | Self::Text(None) | Self::Bytes(None))
    }

    fn text(self) -> Result<Cow<'a, str>> {
        if let Self::Text(Some(text)) = self { Ok(text) } else { Err(damaged("a text is missing")) }
    }

    pub(crate) fn bytes(self) -> Result<Cow<'a, [u8]>> {
        if let Self::Bytes(Some(bytes)) = self { Ok(bytes) } else { Err(damaged("a value is missing")) }
    }

    /// Finds the one of `all` whose name the cell holds.
    pub(crate) fn named<T: Copy>(self, all: &[T], name_of: fn(T) -> &'static str) -> Result<T> {
        let name = self.text()?;
        all.iter().copied().find(|known| name_of(*known) == name).ok_or_else(|| damaged(&name))
    }
}

pub(crate) trait IntoCell<'a> {
    const NULL: Cell<'static>;

    fn into_cell(self) -> Cell<'a>;
}

macro_rules! into_cell {
    ($kind:ident: $($type:ty => |$value:ident| $cell:expr),+) => {$(
        impl<'a> IntoCell<'a> for $type {
            const NULL: Cell<'static> = Cell::$kind(None);

            fn into_cell(self) -> Cell<'a> {
                let $value = self;
                Cell::$kind(Some($cell))
            }
        }
    )+};
}

into_cell!(Number: i64 => |n| n, u64 => |n| n.cast_signed(), u32 => |n| n.into(), bool => |flag| flag.into());
into_cell!(Bytes: &'a [u8] => |bytes| bytes.into(), &'a Vec<u8> => |bytes| bytes.into(), Vec<u8> => |bytes| bytes.into());
into_cell!(Text:
    &'a str => |text| without_nul(text),
    &'a String => |text| without_nul(text),
    &'a MinionId => |id| id.as_str().into(),
    &'a JobId => |id| id.as_str().into(),
    Digest => |digest| digest.to_string().into()
);

/// PostgreSQL's text cannot hold a NUL.
pub(crate) fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

impl<'a, T: IntoCell<'a>> IntoCell<'a> for Option<T> {
    const NULL: Cell<'static> = T::NULL;

    fn into_cell(self) -> Cell<'a> {
        self.map_or(T::NULL, T::into_cell)
    }
}

/// Makes an array of parameters.
macro_rules! cells {
    ($($value:expr),* $(,)?) => { [$($crate::sql::cell::IntoCell::into_cell($value)),*] };
}
pub(crate) use cells;

pub(crate) trait FromCell: Sized {
    fn from_cell(cell: Cell<'_>) -> Result<Self>;
}

macro_rules! from_cell {
    (|$cell:ident| $($type:ty => $value:expr),+) => {$(
        impl FromCell for $type {
            fn from_cell($cell: Cell<'_>) -> Result<Self> {
                $value
            }
        }
    )+};
}

from_cell!(|cell|
    i64 => if let Cell::Number(Some(number)) = cell { Ok(number) } else { Err(damaged("a number is missing")) },
    u64 => i64::from_cell(cell).map(i64::cast_unsigned),
    u32 => i64::from_cell(cell)?.try_into().map_err(damaged),
    bool => i64::from_cell(cell).map(|number| number != 0),
    Vec<u8> => cell.bytes().map(Cow::into_owned),
    String => cell.text().map(Cow::into_owned),
    MinionId => cell.text()?.parse().map_err(damaged),
    JobId => cell.text()?.parse().map_err(damaged),
    Digest => cell.text()?.parse().map_err(damaged),
    Status => cell.text()?.parse().map_err(damaged)
);

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Cell<'_>) -> Result<Self> {
        (!cell.is_null()).then(|| T::from_cell(cell)).transpose()
    }
}

/// A column that holds MessagePack.
pub(crate) struct Encoded<T>(pub(crate) T);

impl<T: DeserializeOwned> FromCell for Encoded<T> {
    fn from_cell(cell: Cell<'_>) -> Result<Self> {
        frame::from_bytes(&cell.bytes()?).map(Self).map_err(damaged)
    }
}

/// A database's own row.
pub(crate) trait Columns {
    fn index_of(&self, name: &str) -> Option<usize>;

    fn cell(&self, index: usize) -> Result<Cell<'_>>;
}

/// A row of a result. Columns are read by name.
pub(crate) struct Row<'a>(pub(crate) &'a dyn Columns);

impl Row<'_> {
    pub(crate) fn cell(&self, column: &str) -> Result<Cell<'_>> {
        self.0.cell(self.0.index_of(column).ok_or_else(|| damaged(format_args!("it has no column `{column}`")))?)
    }

    pub(crate) fn get<T: FromCell>(&self, column: &str) -> Result<T> {
        T::from_cell(self.cell(column)?)
    }

    /// Reads the column of a query that has just one.
    pub(crate) fn only<T: FromCell>(&self) -> Result<T> {
        T::from_cell(self.0.cell(0)?)
    }

    pub(crate) fn decoded<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        self.get(column).map(|Encoded(value)| value)
    }

    /// Does the same as [`Self::decoded`] for a column that may be null.
    pub(crate) fn maybe_decoded<T: DeserializeOwned>(&self, column: &str) -> Result<Option<T>> {
        Ok(self.get::<Option<Encoded<T>>>(column)?.map(|Encoded(value)| value))
    }
}
