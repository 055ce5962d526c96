//! The `backup` argument of the states that edit a file.

use brine_api::arguments::Argument;
use brine_proto::Value;

/// The suffix of the copy that an edit leaves, or `False` for no copy.
pub(super) struct BackupSuffix(pub(super) Option<String>);

impl Argument for BackupSuffix {
    fn kind() -> String {
        "suffix, or `False`".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Ok(Self(match value {
            Value::Bool(true) => Some(".bak".into()),
            value if value.is_truthy() => Some(String::parse(value)?),
            _ => None,
        }))
    }

    fn nothing() -> Option<Self> {
        Some(Self(None))
    }
}
