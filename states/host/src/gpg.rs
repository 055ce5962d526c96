//! Decryption by the host's `gpg`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::fail;
use crate::handle::Host;
use crate::process::{Command, Credentials};

const TIMEOUT: Duration = Duration::from_secs(30);

const MAX_SECRET_BYTES: usize = 16 << 20;

/// Decrypts an armoured message with the keys in the folder `keys`.
pub fn decrypt(host: &Host, keys: &Path, message: String) -> Result<Vec<u8>> {
    let folder = keys.metadata().map_err(|error| Error::cannot("use the `gpg_keydir`", keys, error))?;
    let command = Command {
        stdin: message.into_bytes(),
        // gpg runs as the folder's owner, since an agent that root started there would lock that user out.
        credentials: (rustix::process::geteuid().is_root() && folder.uid() != 0).then(|| Credentials {
            uid: folder.uid(),
            gid: folder.gid(),
            groups: Vec::new(),
        }),
        timeout: Some(TIMEOUT),
        hide_output: true,
        max_output_bytes: Some(MAX_SECRET_BYTES),
        ..Command::new("gpg")
    };
    let command = command.arg("--homedir").arg(keys).env("LC_ALL", "C");
    let flags = "--batch --no-tty --quiet --no-auto-key-retrieve --no-random-seed-file --status-fd 2 --decrypt";
    let output = command.args(flags.split(' ')).run(host)?;
    let report = output.stderr_text();
    if output.truncated {
        fail!("it is larger than {} MiB", MAX_SECRET_BYTES >> 20);
    }
    // The exit status also fails for a signature by an unknown key, which does not matter here.
    if !report.lines().any(|line| line == "[GNUPG:] DECRYPTION_OKAY") {
        let complaints: Vec<&str> = report.lines().filter_map(|line| line.strip_prefix("gpg: ")).collect();
        let cause = if complaints.is_empty() { "gpg did not decrypt it".to_owned() } else { complaints.join("; ") };
        fail!("{cause} (with the keys in {})", keys.display());
    }
    Ok(output.stdout)
}
