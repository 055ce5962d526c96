//! How one host is reached, as an entry of Salt's flat roster says it.

use std::time::Duration;

use brine_proto::{Map, MinionId, Value, duration, map};
use serde::{Deserialize, Serialize};

const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub id: MinionId,
    pub(crate) address: String,
    /// The words before the address on the command line of `ssh`.
    pub(crate) options: Vec<String>,
    pub(crate) password: Option<String>,
    pub(crate) passphrase: Option<String>,
    /// The user that `sudo` is to become.
    pub(crate) sudo_user: Option<String>,
    pub(crate) sudo_password: Option<String>,
    /// How long the host may be silent while the session is being set up.
    pub(crate) timeout: Duration,
    pub(crate) folder: Option<String>,
    pub(crate) umask: Option<String>,
    pub(crate) path: Option<String>,
    /// What its minion.yaml would say.
    pub(crate) settings: Map,
    /// A join token, which its job gets as `BRINE_JOIN_TOKEN`.
    pub join_token: Option<String>,
    /// Why it cannot be reached, if its entry shows that.
    pub(crate) problem: Option<String>,
}

struct Entry<'a>(&'a Map);

impl Entry<'_> {
    fn text(&self, key: &str) -> Option<String> {
        self.0.get(key).filter(|value| !value.is_null()).map(Value::to_string).filter(|text| !text.is_empty())
    }

    fn is_on(&self, key: &str) -> bool {
        let is_no = |text: String| ["false", "no", "off", "0"].contains(&text.to_lowercase().as_str());
        self.text(key).is_some_and(|text| !is_no(text))
    }

    fn list(&self, key: &str) -> impl Iterator<Item = String> {
        self.0
            .get(key)
            .filter(|value| !value.is_null())
            .map(Value::one_or_many)
            .unwrap_or_default()
            .iter()
            .map(Value::to_string)
    }

    fn mapping(&self, key: &str) -> Map {
        self.0.get(key).and_then(Value::as_map).cloned().unwrap_or_default()
    }

    fn ssh_options(&self) -> Vec<String> {
        let key = self.text("priv");
        let forwards_agent = key.as_deref() == Some("agent-forwarding");
        let mut pairs: Vec<(&str, String)> = Vec::new();
        pairs.extend(self.text("user").map(|user| ("-l", user)));
        pairs.extend(self.text("port").map(|port| ("-p", port)));
        // Salt's word for using the agent's keys. The agent is not forwarded to the host.
        pairs.extend(key.filter(|_| !forwards_agent).map(|key| ("-i", key)));
        pairs.extend(self.is_on("identities_only").then(|| ("-o", "IdentitiesOnly=yes".to_owned())));
        pairs.extend(self.list("ssh_options").map(|option| ("-o", option)));
        let forwards = self.text("remote_port_forwards").unwrap_or_default();
        pairs.extend(forwards.split_terminator(',').map(|forward| ("-R", forward.to_owned())));
        let words = pairs.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]);
        words.chain(self.list("ssh_arguments")).collect()
    }
}

/// Salt hands the text to Python, so 63 and 0o77 are the same. A quoted 077 is read as people mean it.
fn umask_of(text: &str) -> Result<String, String> {
    let octal = text.strip_prefix("0o").or_else(|| text.starts_with('0').then_some(text));
    let mask = octal.map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 8));
    let mask = mask.ok().filter(|mask| *mask <= 0o77).ok_or("its `cmd_umask` is invalid; write it like 0o027")?;
    Ok(format!("{mask:03o}"))
}

impl Host {
    /// Keys that mean nothing here are passed over, since trees keep data of their own in rosters.
    pub(crate) fn read(id: MinionId, written: &Map) -> Self {
        let entry = Entry(written);
        let mut problem = entry.text("problem");
        let timeout = entry.text("timeout").map(|text| duration::parse(&text)).transpose();
        let timeout =
            timeout.unwrap_or_else(|cause| problem.replace(format!("its `timeout` is invalid: {cause}")).and(None));
        let umask = entry.text("cmd_umask").map(|text| umask_of(&text)).transpose();
        let umask = umask.unwrap_or_else(|cause| problem.replace(cause).and(None));
        if entry.is_on("winrm") {
            problem = Some("it is a Windows host, and Brine runs on Linux".to_owned());
        }
        let mut settings = entry.mapping("minion_opts");
        for key in ["grains", "mine_functions"].into_iter().filter(|key| written.contains_key(key)) {
            settings.merge(map! {key => entry.mapping(key)});
        }
        let uses_sudo = entry.is_on("sudo");
        Self {
            address: entry.text("host").unwrap_or_else(|| id.to_string()),
            id,
            options: entry.ssh_options(),
            password: entry.text("passwd"),
            passphrase: entry.text("priv_passwd"),
            sudo_user: uses_sudo.then(|| entry.text("sudo_user").unwrap_or_else(|| "root".to_owned())),
            sudo_password: entry.text("sudo_password").or_else(|| entry.text("passwd")),
            timeout: timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(USUAL_TIMEOUT),
            folder: entry.text("thin_dir"),
            umask,
            path: entry.text("set_path"),
            settings,
            join_token: None,
            problem,
        }
    }

    /// The grains that the roster gives it.
    pub fn grains(&self) -> Map {
        Entry(&self.settings).mapping("grains")
    }

    /// Keeps to the user who logs in. A folder that the roster names is the other user's.
    pub fn leave_out_sudo(&mut self) {
        if self.sudo_user.take().is_some() {
            self.folder = None;
        }
    }

    pub fn address(&self) -> &str {
        &self.address
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_umask_is_decimal_unless_it_is_marked_as_octal() {
        let read = ["63", "0o77", "0027", "0", "77", "u=rwx"].map(|text| umask_of(text).unwrap_or_default());
        assert_eq!(read, ["077", "077", "027", "000", "", ""]);
    }
}
