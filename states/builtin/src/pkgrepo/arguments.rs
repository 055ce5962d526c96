//! The arguments of `pkgrepo.managed`, which both apt and dnf read.

use std::ops::Deref;

use brine_api::arguments::{AbsolutePath, Argument, Line, Others};
use brine_api::{Result, arguments};
use brine_proto::Value;

use super::apt::Overrides;
use super::keys;

/// `text` on one line.
pub(super) fn unfolded(text: &str) -> String {
    text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

/// One line, which an SLS file may fold over several.
pub(super) struct Folded(Line);

impl Argument for Folded {
    fn kind() -> String {
        "text".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Line::parse(&unfolded(&String::parse(value)?).into()).map(Self)
    }
}

impl Deref for Folded {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

arguments! {
    /// Configures a repository. For apt, an entry with the same type, address, release, a shared component and
    /// a shared architecture is updated where it stands, in a `.list` or a `.sources` file. Other entries of that
    /// release get its `signed-by` and `trusted`, since apt wants them alike. If apt then refuses its sources or cannot
    /// fetch this repository, the change is undone and the state fails, which a dry run cannot predict.
    ///
    /// A line or a stanza is split if a change concerns only a part of it. It keeps its other components. It keeps its
    /// other architectures and the options that the state does not name, unless it is in `file`; even there it keeps
    /// the host's own architecture. It keeps its `signed-by` if the state says nothing of keys.
    ///
    /// For dnf 5, a contrary setting in `repos.override.d` is corrected too.
    pub(super) struct Managed {
        /// apt: the line as in `sources.list`. dnf: the repository's id.
        pub(super) name: Folded,
        /// The file for a new entry. Absent: `/etc/apt/sources.list`, or the id's own in `/etc/yum.repos.d`.
        pub(super) file: Option<AbsolutePath>,
        /// Whether the repository is in use.
        pub(super) enabled: Option<bool>,
        /// The opposite of `enabled`.
        pub(super) disabled: Option<bool>,
        /// Comments for the entry.
        pub(super) comments: Vec<Line>,
        /// apt: refresh the package lists after a change. Otherwise the next install does.
        pub(super) refresh: bool = true,
        /// An older name of `refresh`.
        pub(super) refresh_db: bool = true,
        /// dnf: the repository's `name` setting.
        pub(super) humanname: Option<Line>,
        pub(super) entry: Overrides,
        pub(super) key: keys::Key,
        /// dnf: any other setting of the repository, such as `baseurl` and `gpgkey`. apt has no use for these.
        pub(super) others: Others,
    }
}

impl Managed {
    pub(super) fn is_enabled(&self) -> Option<bool> {
        self.enabled.or(self.disabled.map(|disabled| !disabled))
    }
}
