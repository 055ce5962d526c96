//! Tells an operator how to get what only Salt has.

/// Salt's renderers that Brine lacks: the name, whether Salt 3008 has dropped it, and the library that it needs.
const RENDERERS: [(&str, bool, Option<&str>); 14] = [
    ("aws_kms", true, Some("boto3")),
    ("cheetah", true, Some("CT3")),
    ("genshi", true, Some("Genshi")),
    ("hjson", true, Some("hjson")),
    ("json5", true, Some("json5")),
    ("mako", false, Some("Mako")),
    ("msgpack", false, None),
    ("nacl", false, Some("PyNaCl")),
    ("pass", true, None),
    ("pyobjects", false, None),
    ("stateconf", false, None),
    ("toml", false, Some("toml")),
    ("wempy", true, Some("wempy")),
    ("yamlex", false, None),
];

/// The commands that install Salt, as part of a sentence. Salt 3008 has dropped most modules, and 3007 has them all.
pub fn how_to_add_salt(needs_3007: bool, library: Option<&str>) -> String {
    let packages: Vec<&str> = [if needs_3007 { "'salt<3008'" } else { "salt" }].into_iter().chain(library).collect();
    format!(
        "run `python3 -m venv /opt/salt && /opt/salt/bin/pip install {}`, and set `salt_python: /opt/salt/bin/python3`",
        packages.join(" ")
    )
}

/// The hint for a renderer or a template engine, if Salt has it. An old name such as `yaml_mako` ends in the engine's.
pub(crate) fn hint_for_renderer(name: &str) -> Option<String> {
    let is_meant = |known: &str| name == known || name.split_once('_').is_some_and(|(_, engine)| engine == known);
    let (_, needs_3007, library) = RENDERERS.into_iter().find(|(known, ..)| is_meant(known))?;
    Some(format!("Salt has it; {}", how_to_add_salt(needs_3007, library)))
}
