//! Gives `docker build` its build arguments, as far as possible without showing their values in the process list.

use brine_api::{Result, fail};
use brine_host::process::Command;
use brine_proto::Map;

/// The variables that `docker`, the C library, Go's runtime or a program that `docker` starts would act on.
const ACTED_ON: &str = "\
    PATH HOME PWD TMPDIR TERM TZ TZDIR LANG LANGUAGE LOCPATH NLSPATH GCONV_PATH GLIBC_TUNABLES HOSTALIASES \
    LOCALDOMAIN RES_OPTIONS IFS SHELL SHELLOPTS BASHOPTS BASH_ENV NO_COLOR DEBUG GODEBUG GOGC GOMAXPROCS \
    GOMEMLIMIT GOTRACEBACK SSH_AUTH_SOCK SSH_ASKPASS SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE GNUPGHOME \
    PASSWORD_STORE_DIR SOURCE_DATE_EPOCH HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY";
/// The same, for families of variables.
const ACTED_ON_PREFIXES: &str = "\
    DOCKER_ BUILDX_ BUILDKIT_ EXPERIMENTAL_BUILDKIT_ NOTARY_ GIT_ LD_ LC_ MALLOC_ XDG_ DBUS_ OTEL_ GRPC_ JAEGER_";
/// No setting in those families ends like this, and secrets such as `GIT_TOKEN` do.
const SECRET_SUFFIXES: [&str; 5] = ["_TOKEN", "_PASSWORD", "_PASS", "_SECRET", "_PRIVATE_KEY"];

/// Whether a variable of this name could change how `docker` itself runs.
fn affects_docker(name: &str) -> bool {
    let name = name.to_uppercase();
    let is_in_family = ACTED_ON_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix));
    ACTED_ON.split(' ').any(|known| known == name)
        || (is_in_family && !SECRET_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
}

/// For a `--build-arg` that is only a name, `docker` takes the value from its own environment.
pub(super) fn add(mut command: Command, arguments: &Map) -> Result<Command> {
    for (name, value) in arguments {
        let (name, value) = (name.to_string(), value.to_string());
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            fail!("`buildargs` has a name that is empty or contains `=`, or has a null character");
        }
        command = if affects_docker(&name) {
            command.arg(format!("--build-arg={name}={value}"))
        } else {
            command.arg(format!("--build-arg={name}")).env(&name, &value)
        };
    }
    Ok(command)
}
