//! How rpm's architecture enters a package's name.

/// The architectures that may follow a name, as [`family`] gives them.
const FAMILIES: [&str; 10] =
    ["x86_64", "i386", "aarch64", "arm", "ppc", "ppc64", "ppc64le", "s390", "s390x", "riscv64"];

/// Packages of one family replace each other, as `x86_64_v2` does `x86_64`. Those of different families can coexist.
fn family(architecture: &str) -> &str {
    match architecture {
        "amd64" | "ia32e" | "em64t" => "x86_64",
        "i486" | "i586" | "i686" | "athlon" | "geode" | "pentium3" | "pentium4" => "i386",
        "ppc64p7" | "ppc64iseries" | "ppc64pseries" => "ppc64",
        _ if architecture.starts_with("x86_64_v") => "x86_64",
        _ if architecture.starts_with("armv") => "arm",
        _ => architecture,
    }
}

pub(super) fn is_native(architecture: &str, native: &str) -> bool {
    architecture == "noarch" || family(architecture) == family(native)
}

/// A package's name, of which a foreign architecture becomes part.
pub(super) fn qualified(name: &str, architecture: &str, native: &str) -> String {
    if is_native(architecture, native) { name.to_owned() } else { format!("{name}.{architecture}") }
}

pub(super) fn without_zero_epoch(version: &str) -> &str {
    version.strip_prefix("0:").or(version.strip_prefix("(none):")).unwrap_or(version)
}

/// One version of a package, as dnf takes it: the architecture comes last.
pub(super) fn with_version(name: &str, version: &str) -> String {
    match name.rsplit_once('.').filter(|(_, suffix)| FAMILIES.contains(&family(suffix))) {
        Some((bare, architecture)) => format!("{bare}-{version}.{architecture}"),
        None => format!("{name}-{version}"),
    }
}
