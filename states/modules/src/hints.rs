//! What to say of a function that is not there.

use crate::extensions::Kind;
use crate::function::closest;

/// A kind, a module, and its functions if Brine has a module of that name.
const SALT_NAMES: &str = include_str!("salt_names.txt");

/// Modules or functions of Salt's, and what does their work in Brine.
const ADVICE: [(&str, &str); 4] = [
    (
        "saltutil.running saltutil.is_running saltutil.find_job",
        "`master jobs list --status running` shows the jobs that are running",
    ),
    ("saltutil.kill_job saltutil.term_job saltutil.signal_job", "`master jobs kill` ends a job"),
    ("schedule", "use the master's `schedule` setting"),
    ("publish", "share data between minions with `mine.send` and `mine.get`"),
];

/// A hint line for the missing function `name`, or nothing. Only a name that Salt does not have either is taken for a
/// misspelling of one of `own`.
pub(crate) fn for_missing<'a>(kind: Kind, name: &str, own: impl Iterator<Item = &'a str>) -> String {
    let own: Vec<&str> = own.collect();
    let (module, function) = name.split_once('.').unwrap_or((name, ""));
    let advice = ADVICE.iter().find(|(names, _)| names.split(' ').any(|known| known == name || known == module));
    if let Some((_, advice)) = advice {
        return format!("\nhint: {advice}");
    }
    let in_salt = salt_functions(kind, module);
    let modules = || own.iter().filter_map(|name| Some(name.split_once('.')?.0));
    let meant = match &in_salt {
        Some(functions) if functions.contains(&function) => None,
        _ if function.is_empty() => closest(name, own.iter().copied()),
        Some(_) => nearest(module, function, &own, in_salt.as_deref().unwrap_or_default()),
        None => {
            // Names of other modules differ by a word or a prefix, and slips by a letter or two.
            let slips = |known: &&str| strsim::damerau_levenshtein(module, known);
            let near = modules().filter(|known| slips(known) <= 1 + known.len() / 8);
            near.filter_map(|known| Some((slips(&known), nearest(known, function, &own, &[])?)))
                .min()
                .map(|(_, name)| name)
        }
    };
    meant.map(|known| format!("\nhint: the closest function is `{known}`")).unwrap_or_default()
}

/// The one of `own` in `module` that is nearest to `function`, unless one that only Salt has is nearer.
fn nearest<'a>(module: &str, function: &str, own: &[&'a str], in_salt: &[&str]) -> Option<&'a str> {
    let names: Vec<String> = in_salt.iter().map(|known| format!("{module}.{known}")).collect();
    let is_in_module = |name: &&str| name.split('.').next() == Some(module);
    let candidates = names.iter().map(String::as_str).chain(own.iter().copied().filter(is_in_module));
    let found = closest(&format!("{module}.{function}"), candidates)?;
    own.iter().copied().find(|name| *name == found)
}

fn salt_functions(kind: Kind, module: &str) -> Option<Vec<&'static str>> {
    let kind = if kind == Kind::State { "state" } else { "function" };
    let mut lines = SALT_NAMES.lines().map(|line| line.split(' '));
    lines.find_map(|mut words| (words.next() == Some(kind) && words.next() == Some(module)).then(|| words.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(kind: Kind, name: &str) -> String {
        match kind {
            Kind::State => for_missing(kind, name, crate::states::all().map(crate::state::StateFunction::name)),
            Kind::Function => for_missing(kind, name, crate::function::all().map(|function| function.name)),
        }
    }

    #[test]
    fn a_name_of_salts_is_never_taken_for_a_misspelling() {
        for name in ["mysql_user.absent", "mysql_grants.present", "file.tidied", "gem.installed", "my_user.present"] {
            assert_eq!(hint(Kind::State, name), "", "{name}");
        }
        for name in ["pkg.list_repo_pkgs", "ip.get_interface", "ps.top", "network.ping"] {
            assert_eq!(hint(Kind::Function, name), "", "{name}");
        }
        assert!(hint(Kind::Function, "saltutil.running").contains("master jobs list"));
    }

    #[test]
    fn a_slip_gets_the_nearest_name() {
        for (name, meant) in
            [("file.manged", "file.managed"), ("flie.managed", "file.managed"), ("pkgs.install", "pkg.installed")]
        {
            assert!(hint(Kind::State, name).contains(meant), "{name}");
        }
        assert!(hint(Kind::Function, "test.pign").contains("test.ping"));
    }
}
