//! Lines of files that list logins, where only the line's form says which field is the password.

use std::ops::Range;
use std::sync::LazyLock;

use fancy_regex::Regex;

use crate::text::{Style, lines};

const LONGEST_LINE_BYTES: usize = 1024;

/// In each form, the one group is the password.
static FORMS: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        // PostgreSQL's .pgpass.
        r"[\w.*/-]+:(?:\d{2,5}|\*):(?:\*|[A-Za-z_][\w.-]*):(?:\*|[A-Za-z_][\w.@-]*):(\S+)",
        // htpasswd, Dovecot and LDAP, with a scheme.
        r"[\w.@-]+:+ ?\{(?:S?SHA\d*|S?MD5|CRYPT|PLAIN)\}([^:\s]+).*",
        // htpasswd with DES.
        r"[\w.@-]+:([./0-9a-z]*[A-Z][./0-9A-Za-z]*)",
        // Postfix's sasl_passwd.
        r"\[[\w.-]+\](?::\w+)?\s+[\w.@+-]+:([^\[\s]\S*)",
        // PgBouncer's list of users.
        r#""[\w.@-]+" "([^"]*\d[^"]*)""#,
    ];
    Regex::new(&format!("^(?:{})$", forms.join("|"))).expect("the forms are valid")
});

pub(super) fn passwords(text: &[u8], style: Style) -> Vec<Range<usize>> {
    const DES_GROUP: usize = 3;
    const DES_BYTES: usize = 13;
    let in_line = |line: Range<usize>| {
        let content = str::from_utf8(&text[line.clone()]).ok()?;
        let may_match = content.starts_with(['"', '[']) || content.split(' ').next()?.contains(':');
        let groups = may_match.then(|| FORMS.captures(content).ok()?).flatten()?;
        let (number, found) = groups.iter().enumerate().skip(1).find_map(|(number, group)| Some((number, group?)))?;
        (number != DES_GROUP || found.range().len() == DES_BYTES)
            .then(|| line.start + found.start()..line.start + found.end())
    };
    lines(text, style).filter(|line| line.len() <= LONGEST_LINE_BYTES).filter_map(in_line).collect()
}
