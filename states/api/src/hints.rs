//! Hints for a name that does not exist.

/// Whether a name is that of an execution function, a state function, a source of pillar or a beacon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Function,
    State,
    Pillar,
    Beacon,
}

/// Salt's names. Each line has a kind, a module, and the module's functions if Brine has a module of that name.
const SALT_NAMES: &str = include_str!("salt_names.txt");

/// Salt's versions of these modules and functions would act on a Salt minion or master, on Salt's own process, or on
/// data that is Brine's.
const ALWAYS_BRINES: &str = "beacon beacons cloud environ.setenv environ.setval event grains key mine minion pillar publish \
                             salt saltutil schedule state sys";

/// Whether an installed Salt may be asked for the name.
pub fn is_left_to_salt(kind: Kind, name: &str) -> bool {
    let is_brines = |module| ALWAYS_BRINES.split(' ').any(|known| known == module || known == name);
    name.split_once('.').is_some_and(|(module, _)| matches!(kind, Kind::Pillar | Kind::Beacon) || !is_brines(module))
}

/// The commands that install Salt, as part of a sentence. Salt 3008 has dropped most modules, and 3007 has them all.
pub fn how_to_add_salt(needs_3007: bool) -> String {
    brine_render::how_to_add_salt(needs_3007, None)
}

/// Advice for a call of the built-in function `name` with an argument that Salt's version may have.
pub(crate) fn for_unknown_argument(name: &str) -> Option<String> {
    (is_left_to_salt(Kind::Function, name) && is_in_salt(Kind::Function, name)).then(|| {
        let steps = how_to_add_salt(was_dropped(Kind::Function, name));
        format!("Brine does not support every argument of Salt's. If Salt has this one, {steps}")
    })
}

/// Whether Salt has the function, as far as that is known without asking it.
pub fn is_in_salt(kind: Kind, name: &str) -> bool {
    let (module, function) = name.split_once('.').unwrap_or((name, ""));
    salt_functions(kind, module).is_some_and(|functions| functions.is_empty() || functions.contains(&function))
}

/// Whether Brine knows all the functions of Salt's module, and this is none of them.
pub fn is_missing_from_salts_module(kind: Kind, name: &str) -> bool {
    let module = name.split('.').next().unwrap_or_default();
    salt_functions(kind, module).is_some() && !is_in_salt(kind, name)
}

/// Whether Salt 3008 has moved the name's module to an extension.
pub fn was_dropped(kind: Kind, name: &str) -> bool {
    let heading = if kind == Kind::State { "dropped states" } else { "dropped functions" };
    let dropped = SALT_NAMES.lines().find_map(|line| line.strip_prefix(heading)).unwrap_or_default();
    dropped.split(' ').any(|module| name.split('.').next() == Some(module))
}

/// The lines to append when the installed Salt, called `release`, does not have `name` either. They are empty if no
/// release has it.
pub fn for_missing_in(release: &str, kind: Kind, name: &str) -> String {
    let module = name.split('.').next().unwrap_or_default();
    match (is_in_salt(kind, name), was_dropped(kind, name)) {
        (false, _) => String::new(),
        (true, false) => format!("\n{release} does not have it either"),
        (true, true) => format!(
            "\n{release} does not have it either\nhint: Salt 3008 has dropped `{module}`; install its `saltext` package, or use Salt 3007"
        ),
    }
}

/// A hint line that says how to get a function which only Salt has, or nothing.
pub fn for_missing_salt(kind: Kind, name: &str) -> String {
    let hint = || format!("\nhint: Salt has it; {}", how_to_add_salt(was_dropped(kind, name)));
    if is_in_salt(kind, name) { hint() } else { String::new() }
}

/// A hint line for the missing function `name`, or nothing. Only a name that Salt does not have either is taken for a
/// misspelling of one of `own`.
pub fn for_missing<'a>(kind: Kind, name: &str, own: impl Iterator<Item = &'a str>) -> String {
    let own: Vec<&str> = own.collect();
    let (module, function) = name.split_once('.').unwrap_or((name, ""));
    let in_salt = salt_functions(kind, module);
    let modules = || own.iter().filter_map(|name| Some(name.split_once('.')?.0));
    let meant = match &in_salt {
        Some(functions) if functions.contains(&function) => None,
        _ if function.is_empty() => closest(name, own.iter().copied()),
        Some(_) => nearest(module, function, &own, in_salt.as_deref().unwrap_or_default()),
        None => {
            // Different modules' names differ by a word or a prefix, and misspellings by a letter or two.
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

/// The candidate that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().map(|known| (strsim::normalized_damerau_levenshtein(name, known), known));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// A hint line to append to a message, or nothing if no candidate is close.
pub fn closest_hint<'a>(kind: &str, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(name, candidates).map(|known| format!("\nhint: the closest {kind} is `{known}`")).unwrap_or_default()
}
