//! How dpkg and rpm order versions, and the conditions that a state can put on one.

use std::cmp::Ordering;

use brine_proto::glob;

use super::manager::{Family, Manager};

/// The epoch, the upstream version and the release.
fn split(version: &str) -> (&str, &str, &str) {
    let (epoch, rest) = version.split_once(':').unwrap_or(("", version));
    let (upstream, release) = rest.rsplit_once('-').unwrap_or((rest, ""));
    (epoch, upstream, release)
}

fn take<'a>(text: &mut &'a str, belongs: impl Fn(char) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn compare_numbers(ours: &str, theirs: &str) -> Ordering {
    let (ours, theirs) = (ours.trim_start_matches('0'), theirs.trim_start_matches('0'));
    ours.len().cmp(&theirs.len()).then_with(|| ours.cmp(theirs))
}

fn compare_debian_part(mut ours: &str, mut theirs: &str) -> Ordering {
    // A tilde sorts before the end of the text, and letters before other characters.
    let weights = |text: &str| {
        let weight = |byte: u8| {
            if byte == b'~' { -1 } else { i32::from(byte) + if byte.is_ascii_alphabetic() { 0 } else { 256 } }
        };
        text.bytes().map(weight).chain([0]).collect::<Vec<_>>()
    };
    let mut order = Ordering::Equal;
    while order.is_eq() && !(ours.is_empty() && theirs.is_empty()) {
        let (letter, digit) = (|c: char| !c.is_ascii_digit(), |c: char| c.is_ascii_digit());
        order = weights(take(&mut ours, letter)).cmp(&weights(take(&mut theirs, letter)));
        order = order.then(compare_numbers(take(&mut ours, digit), take(&mut theirs, digit)));
    }
    order
}

pub(super) fn compare_debian(ours: &str, theirs: &str) -> Ordering {
    let (ours, theirs) = (split(ours), split(theirs));
    compare_numbers(ours.0, theirs.0)
        .then_with(|| compare_debian_part(ours.1, theirs.1))
        .then_with(|| compare_debian_part(ours.2, theirs.2))
}

/// In rpm's order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Segment<'a> {
    Tilde,
    End,
    Caret,
    Letters(&'a str),
    Number(usize, &'a str),
}

fn rpm_segments(mut text: &str) -> Vec<Segment<'_>> {
    let mut segments = Vec::new();
    while let Some(first) = text.chars().next() {
        if first.is_ascii_digit() {
            let digits = take(&mut text, |c| c.is_ascii_digit()).trim_start_matches('0');
            segments.push(Segment::Number(digits.len(), digits));
        } else if first.is_ascii_alphabetic() {
            segments.push(Segment::Letters(take(&mut text, |c| c.is_ascii_alphabetic())));
        } else {
            segments.extend((first == '~').then_some(Segment::Tilde).or((first == '^').then_some(Segment::Caret)));
            text = &text[first.len_utf8()..];
        }
    }
    segments.push(Segment::End);
    segments
}

/// A version without a release equals every release of it.
pub(super) fn compare_rpm(ours: &str, theirs: &str) -> Ordering {
    let (ours, theirs) = (split(ours), split(theirs));
    let releases = || {
        if ours.2.is_empty() || theirs.2.is_empty() {
            Ordering::Equal
        } else {
            rpm_segments(ours.2).cmp(&rpm_segments(theirs.2))
        }
    };
    compare_numbers(ours.0, theirs.0)
        .then_with(|| rpm_segments(ours.1).cmp(&rpm_segments(theirs.1)))
        .then_with(releases)
}

/// Whether `version` meets `wanted`, such as `1.2-3`, `1.2*` or `>=1.2, <2`. Unless told, the epoch only counts
/// where `wanted` has one.
pub fn meets(manager: &dyn Manager, version: &str, wanted: &str, ignore_epoch: Option<bool>) -> bool {
    wanted.split(',').map(str::trim).all(|condition| {
        let bound = condition.trim_start_matches(['<', '>', '=', '!']);
        let (operator, bound) = (&condition[..condition.len() - bound.len()], bound.trim());
        let bare = |version: &'_ str| version.split_once(':').map_or(version, |(_, rest)| rest).to_owned();
        let (version, bound) = if ignore_epoch.unwrap_or(!bound.contains(':')) {
            (bare(version), bare(bound))
        } else {
            (version.into(), bound.into())
        };
        let full =
            manager.family() == Family::RedHat && bound.starts_with("0:") && glob::matches(&bound[2..], &version);
        let order =
            if full || glob::matches(&bound, &version) { Ordering::Equal } else { manager.compare(&version, &bound) };
        match operator {
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            "!=" => order.is_ne(),
            _ => order.is_eq() && (full || !glob::is_pattern(&bound) || glob::matches(&bound, &version)),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::{apt::Apt, dnf::Dnf};
    use super::*;

    fn assert_ascending(compare: fn(&str, &str) -> Ordering, versions: &[&str]) {
        for (index, lower) in versions.iter().enumerate() {
            assert!(compare(lower, lower).is_eq());
            for higher in &versions[index + 1..] {
                assert!(compare(lower, higher).is_lt() && compare(higher, lower).is_gt(), "{lower} < {higher}");
            }
        }
    }

    #[test]
    fn orders_versions_as_their_package_manager_does() {
        assert_ascending(
            compare_debian,
            &["1.0~~", "1.0~rc1", "1.0", "1.0-1", "1.0-1+b1", "1.0a", "1.0+dfsg", "1.2", "1.10", "1:0.1"],
        );
        assert_ascending(
            compare_rpm,
            &["1.0~rc1-1", "1.0-1", "1.0-2.el9", "1.0-10", "1.0^git1-1", "1.0a-1", "1.0.1-1", "1.010-1", "1:0.1-1"],
        );
    }

    #[test]
    fn understands_wildcards_ranges_and_epochs() {
        for (version, wanted) in
            [("2:1.2.3-1", "1.2.3-1"), ("1.2.3-1", "1.2*"), ("1.5-1", ">=1.2, <2"), ("2:1.0", ">1:9")]
        {
            assert!(meets(&Apt, version, wanted, None), "{version} meets {wanted}");
        }
        for (version, wanted) in [("1.3-1", "1.2*"), ("2.0-1", ">=1.2,<2"), ("1.2-1", "1.2"), ("1.2-1", "!=1.2-1")] {
            assert!(!meets(&Apt, version, wanted, None), "{version} does not meet {wanted}");
        }
        assert!(meets(&Dnf, "1.2-1.el9", "1.2", None));
        assert!(!meets(&Apt, "2:1.2", "1.2", Some(false)));
    }
}
