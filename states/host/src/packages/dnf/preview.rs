//! The transaction that dnf shows before it asks for a confirmation. Only there are priorities, version locks, excludes
//! and obsoletes all applied.

use std::collections::{BTreeMap, BTreeSet};

use crate::packages::rpm_names::{qualified, without_zero_epoch};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Preview {
    /// The packages that would arrive, with their versions.
    pub incoming: BTreeMap<String, String>,
    /// Installed packages that would give way to one of another name.
    pub obsoleted: BTreeSet<String>,
    /// Whether a group or a module lacks a package or its stream. dnf 4 lists the group itself even if it lacks nothing.
    pub completes_group: bool,
    /// The arguments that dnf found nothing for.
    pub unmatched: BTreeSet<String>,
}

fn unmatched(line: &str) -> Option<String> {
    if let Some(group) = line.strip_prefix("Module or Group '") {
        return Some(format!("@{}", group.rsplit_once("' ")?.0));
    }
    let (complaint, argument) = line.split_once(" for argument: ")?;
    (complaint == "No match" || complaint.starts_with("All matches were filtered out")).then(|| argument.to_owned())
}

impl Preview {
    /// Reads the table of dnf 4 or dnf 5 from `table`, and the complaints from there and from `errors`.
    pub(super) fn parse(table: &str, errors: &str, native: &str) -> Self {
        let mut preview =
            Self { unmatched: table.lines().chain(errors.lines()).filter_map(unmatched).collect(), ..Self::default() };
        let (mut heading, mut row) = ("", Vec::new());
        for line in table.lines().take_while(|line| !line.starts_with("Transaction Summary")) {
            if !line.starts_with(' ') {
                heading = line.trim_end().strip_suffix(':').unwrap_or_default();
                preview.completes_group |= heading.ends_with(" module streams")
                    || (heading.starts_with("Installing group") && heading.ends_with(" packages"));
                row.clear();
                continue;
            }
            let lists_arrivals = ["Installing", "Upgrading", "Downgrading"].contains(&heading)
                || ["Installing dependencies", "Installing weak dependencies"].contains(&heading)
                || (heading.starts_with("Installing group") && heading.ends_with(" packages"));
            if !lists_arrivals {
                continue;
            }
            // In a narrow table, a row goes on in the next line.
            row.extend(line.split_whitespace());
            match row[..] {
                ["replacing", package, _] => {
                    let (name, architecture) = package.rsplit_once('.').unwrap_or((package, native));
                    preview.obsoleted.insert(qualified(name, architecture, native));
                }
                ["replacing", name, architecture, _, ..] => {
                    preview.obsoleted.insert(qualified(name, architecture, native));
                }
                [name, architecture, version, _repository, _size, ..] => {
                    preview.incoming.insert(qualified(name, architecture, native), without_zero_epoch(version).into());
                }
                _ => continue,
            }
            row.clear();
        }
        // dnf 5 also lists the version that an upgrade replaces.
        preview.obsoleted.retain(|name| !preview.incoming.contains_key(name));
        preview
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DNF_4: &str = "\
Dependencies resolved.
================================================================================
 Package          Architecture       Version              Repository       Size
================================================================================
Installing:
 new              noarch             2-1                  low             5.4 k
     replacing  old.noarch 1-1
Upgrading:
 beta
                  i686               1:2-1                low             5.4 k
Installing Groups:
 Some Tools With A Long Name
Skipping packages with broken dependencies:
 gamma            noarch             2-1                  low             5.4 k

Transaction Summary
================================================================================
Install  1 Package
";

    const DNF_5: &str = "\
Package           Arch   Version Repository        Size
Upgrading:
 beta             i686   1:2-1   low            0.0   B
   replacing beta i686   0:1-1   low            0.0   B
Installing:
 new              noarch 0:2-1   low            0.0   B
   replacing old  noarch 0:1-1   @commandline   0.0   B
Changing reason:
 gamma            noarch 0:1-1   low            0.0   B

Transaction Summary:
 Installing:         1 package
";

    #[test]
    fn reads_the_tables_of_both_versions_of_dnf() {
        let expected = Preview {
            incoming: [("new".into(), "2-1".into()), ("beta.i686".into(), "1:2-1".into())].into(),
            obsoleted: ["old".into()].into(),
            ..Preview::default()
        };
        assert_eq!(Preview::parse(DNF_4, "", "x86_64"), expected);
        assert_eq!(Preview::parse(DNF_5, "", "x86_64"), expected);
    }
}
