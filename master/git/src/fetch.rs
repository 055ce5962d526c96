//! Keeps a bare copy of a remote up to date.
//!
//! Credentials reach git and ssh through the environment, never through a command line or a file.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use brine_config::{Access, Concealed, Remote};
use brine_host::process::Command;
use brine_host::{Error, Result};

use crate::repository::{Repository, complaint};

/// Its modification time is that of the last fetch that succeeded.
const FETCHED_FILE: &str = "brine-fetched";
const CREDENTIAL_HELPER: &str =
    r#"!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$BRINE_GIT_USER" "$BRINE_GIT_PASSWORD"; }; f"#;
const ASKPASS: &str = "#!/bin/sh\nprintf '%s\\n' \"$BRINE_GIT_PASSPHRASE\"\n";

fn quoted(text: &str) -> Result<String> {
    Ok(shlex::try_quote(text).map_err(|error| Error::new(error.to_string()))?.into_owned())
}

impl Repository {
    /// When [`Self::fetch`] last succeeded.
    pub fn fetched_at(&self) -> Option<SystemTime> {
        self.folder.join(FETCHED_FILE).metadata().and_then(|found| found.modified()).ok()
    }

    /// Makes this an empty repository that has the objects and references of `other`, which is only read.
    pub fn borrow_from(&self, other: &Self) -> Result<()> {
        self.create()?;
        let alternates = self.folder.join("objects/info/alternates");
        fs::write(&alternates, other.folder.join("objects").as_os_str().as_encoded_bytes())
            .map_err(|cause| Error::cannot("write", &alternates, cause))?;
        let creations = other.read(&["for-each-ref", "--format=create %(refname) %(objectname)"], String::new())?;
        self.run(&Command { stdin: creations, ..self.command(&[]).args(["update-ref", "--stdin"]) }).map(drop)
    }

    fn create(&self) -> Result<()> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        created.map_err(|cause| Error::cannot("create", &self.folder, cause))?;
        self.run(&self.command(&[]).args(["init", "--quiet", "--bare", "--template="])).map(drop)
    }

    /// Nothing else may be writing to this repository. Hosts that ssh meets for the first time go into `known_hosts`.
    pub fn fetch(&self, remote: &Remote, known_hosts: &Path, timeout: Duration) -> Result<()> {
        if !self.exists() {
            self.create()?;
        }
        remove_locks(&self.folder);
        let command = Command { timeout: Some(timeout), ..self.fetch_command(remote, known_hosts)? };
        let mut output = self.attempt(&command)?;
        // A power cut can damage the copy, and git does not mend that. Everything that is served is stored elsewhere.
        if !output.succeeded() && self.read(&["rev-list", "--quiet", "--objects", "--all"], String::new()).is_err() {
            fs::remove_dir_all(&self.folder).map_err(|cause| Error::cannot("remove", &self.folder, cause))?;
            self.create()?;
            output = self.attempt(&Command { timeout: Some(timeout), ..self.fetch_command(remote, known_hosts)? })?;
        }
        if !output.succeeded() {
            // A server may repeat what it was sent.
            let secrets = remote.access.login.iter().flatten().map(Concealed::expose).filter(|text| text.len() > 5);
            let hidden =
                secrets.fold(complaint(&output), |text, secret| text.replace(secret, brine_proto::job::HIDDEN));
            return Err(Error::new(hidden));
        }
        let stamp = self.folder.join(FETCHED_FILE);
        fs::write(&stamp, "\n").map_err(|cause| Error::cannot("write", &stamp, cause))
    }

    fn fetch_command(&self, remote: &Remote, known_hosts: &Path) -> Result<Command> {
        let access = &remote.access;
        // Upkeep must not go on in the background, where the next fetch would take its locks away.
        let mut settings = Vec::from(["gc.autoDetach=false", "maintenance.autoDetach=false"].map(str::to_owned));
        settings.extend(access.skips_tls_check.then(|| "http.sslVerify=false".to_owned()));
        if access.login.is_some() {
            // The first setting drops helpers that would store the password. The second keeps it from a host that the
            // remote redirects to.
            let origin = remote.url.split('/').take(3).collect::<Vec<_>>().join("/");
            settings
                .extend(["credential.helper=".to_owned(), format!("credential.{origin}.helper={CREDENTIAL_HELPER}")]);
        }
        let mut command = self.command(&settings).env("GIT_SSH_COMMAND", ssh_command(access, known_hosts)?);
        command.env.extend(["GIT_ASKPASS", "SSH_ASKPASS"].map(|name| (name.into(), None)));
        if let Some([user, password]) = &access.login {
            command = command.env("BRINE_GIT_USER", user.expose()).env("BRINE_GIT_PASSWORD", password.expose());
        }
        if let Some(passphrase) = access.passphrase.as_ref().filter(|_| !remote.url.starts_with("http")) {
            let askpass = self.folder.join("brine-askpass");
            fs::write(&askpass, ASKPASS)
                .and_then(|()| fs::set_permissions(&askpass, fs::Permissions::from_mode(0o700)))
                .map_err(|cause| Error::cannot("write", &askpass, cause))?;
            // Before version 8.4, OpenSSH asks the program only if there seems to be a display.
            command = command.env("SSH_ASKPASS", askpass).env("SSH_ASKPASS_REQUIRE", "force").env("DISPLAY", "none");
            command = command.env("BRINE_GIT_PASSPHRASE", passphrase.expose());
        }
        command = command.args(["fetch", "--quiet", "--prune", "--force", "--no-tags", "--no-recurse-submodules"]);
        if remote.local_path().is_some() {
            // The service's user owns no repository. Serving a fetch runs nothing that the repository configures.
            command = command.arg("--upload-pack=git -c 'safe.directory=*' upload-pack");
        }
        Ok(command.args(["--", &remote.url]).args(&remote.refspecs))
    }
}

fn ssh_command(access: &Access, own_known_hosts: &Path) -> Result<String> {
    // Within an option, ssh splits at spaces and expands `%`.
    let path = |path: &Path| format!("\"{}\"", path.to_string_lossy().replace('%', "%%"));
    let mut options = vec!["PreferredAuthentications=publickey".to_owned(), "LogLevel=ERROR".to_owned()];
    options.extend(match &access.known_hosts {
        Some(file) => ["StrictHostKeyChecking=yes".to_owned(), format!("UserKnownHostsFile={}", path(file))],
        None => [
            "StrictHostKeyChecking=accept-new".to_owned(),
            format!("UserKnownHostsFile={} ~/.ssh/known_hosts", path(own_known_hosts)),
        ],
    });
    options.extend(access.passphrase.is_none().then(|| "BatchMode=yes".to_owned()));
    if let Some(key) = &access.privkey {
        options.extend(["IdentitiesOnly=yes".to_owned(), format!("IdentityFile={}", path(key))]);
    }
    let program = std::env::var("GIT_SSH_COMMAND").unwrap_or_else(|_| "ssh".to_owned());
    options.iter().try_fold(program, |command, option| Ok(format!("{command} -o {}", quoted(option)?)))
}

/// Removes what a git that was killed has left behind, which would make every later fetch fail or fill the disk.
fn remove_locks(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let holds_loose_objects = name.len() == 2 && folder.ends_with("objects");
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if !holds_loose_objects {
                remove_locks(&entry.path());
            }
        } else if entry.path().extension().is_some_and(|ending| ending == "lock")
            || (name.starts_with("tmp_") && folder.ends_with("objects/pack"))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
