//! Gives `ssh` a password from the roster. OpenSSH takes one only from a terminal or from the program in `SSH_ASKPASS`.

use std::io::Write;
use std::process::Command;

use crate::host::Host;

const CARRIER: &str = "BRINE_SSH_CARRIER";
const PASSWORD: &str = "BRINE_SSH_PASSWORD";
const PASSPHRASE: &str = "BRINE_SSH_PASSPHRASE";

/// Makes `ssh` ask this program, or else nobody.
pub(crate) fn set_up(ssh: &mut Command, host: &Host) {
    if host.password.is_none() && host.passphrase.is_none() {
        // A jump host's `ssh` does not inherit the option, and could open a window.
        ssh.args(["-o", "BatchMode=yes"]).env("SSH_ASKPASS_REQUIRE", "never").env_remove("SSH_ASKPASS");
        return;
    }
    let own = std::process::id();
    ssh.args(["-o", "BatchMode=no", "-o", "NumberOfPasswordPrompts=1"]);
    // OpenSSH before 8.4 asks a program only if there is a display.
    ssh.env("SSH_ASKPASS", format!("/proc/{own}/exe")).env("SSH_ASKPASS_REQUIRE", "force");
    ssh.env("DISPLAY", std::env::var("DISPLAY").unwrap_or_else(|_| "none".to_owned())).env(CARRIER, own.to_string());
    ssh.envs(host.password.iter().map(|it| (PASSWORD, it)).chain(host.passphrase.iter().map(|it| (PASSPHRASE, it))));
}

/// The process that started the one that asks.
fn grandparent() -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", std::os::unix::process::parent_id())).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
}

pub(crate) fn answer_if_asked() {
    let Ok(carrier) = std::env::var(CARRIER) else { return };
    if std::env::args_os().next().is_none_or(|name| *name != *format!("/proc/{carrier}/exe")) {
        return;
    }
    let prompt = std::env::args().nth(1).unwrap_or_default().to_lowercase();
    let wanted = if prompt.starts_with("enter passphrase for") {
        Some(PASSPHRASE)
    } else {
        // A jump host must not be given the password of the host behind it, and no question about a key gets a yes.
        (prompt.contains("password") && !prompt.contains("yes/no") && grandparent() == Some(carrier))
            .then_some(PASSWORD)
    };
    let answer = wanted.and_then(|name| std::env::var(name).ok());
    std::process::exit(i32::from(answer.is_none_or(|answer| writeln!(std::io::stdout(), "{answer}").is_err())));
}
