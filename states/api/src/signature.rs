//! OpenPGP signatures on a source or on its list of digests, checked by the host's `gpg`.

use brine_host::content::Content;
use brine_host::{Result, fail};

use crate::arguments::{AbsolutePath, Word};
use crate::handle::ReadHandle;
use crate::source::Source;
use crate::{arguments, choice};

choice! {
    enum Backend { Gpg = "gpg" }
}

arguments! {
    pub(crate) struct Signatures {
        /// A detached OpenPGP signature that the source must match, or `True` if the source holds its own.
        pub signature: Option<Word>,
        /// The same for the file that `source_hash` names.
        pub source_hash_sig: Option<Word>,
        /// Fingerprints of keys, at least one of which must have signed.
        signed_by_any: Vec<Word>,
        /// Fingerprints of keys that must all have signed.
        signed_by_all: Vec<Word>,
        /// The keyring to check signatures against. Absent: the default one.
        keyring: Option<AbsolutePath>,
        /// GnuPG's home folder.
        gnupghome: Option<AbsolutePath>,
        /// What checks signatures.
        sig_backend: Backend = "gpg",
    }
}

impl Signatures {
    /// Checks `content` against `signature`, which is one of this struct's two. Returns the text that was signed, if
    /// `content` holds its own signature: whatever lies around that text proves nothing.
    pub(crate) fn verify(
        &self,
        host: &ReadHandle,
        signature: Option<&Word>,
        content: &Content,
        wants_text: bool,
    ) -> Result<Option<String>> {
        let (Some(signature), Some(path)) = (signature, content.path()) else {
            return Ok(None);
        };
        let Backend::Gpg = self.sig_backend;
        let detached =
            if &**signature == "True" { None } else { Some(host.fetch_unverified(&Source::new(signature)?)?) };
        let shows_text = wants_text && detached.is_none();
        // Being in the keyring is what makes a key trusted here.
        let command = host.tool("gpg")?.with([
            "--batch",
            "--no-tty",
            "--no-auto-key-retrieve",
            "--trust-model=always",
            "--status-fd",
            "2",
        ]);
        let command = command.option("--homedir", self.gnupghome.as_ref()).option("--keyring", self.keyring.as_ref());
        let command = command.arg_if(self.keyring.is_some(), "--no-default-keyring");
        let command = command.args([if shows_text { "--decrypt" } else { "--verify" }, "--"]);
        let output = host.probe(command.args(detached.as_ref().and_then(Content::path)).arg(path))?;
        let status = output.stderr_text();
        let signers = good_signers(&status);
        let signed = |key: &Word| signers.iter().any(|signer| signer.eq_ignore_ascii_case(key));
        let names_keys = !self.signed_by_any.is_empty() || !self.signed_by_all.is_empty();
        if signers.is_empty() || (!names_keys && !output.succeeded()) {
            let complaint: Vec<_> = status.lines().filter(|line| line.starts_with("gpg:")).collect();
            fail!("the signature is not valid:\n{}", complaint.join("\n"));
        }
        if let Some(key) = self.signed_by_all.iter().find(|key| !signed(key)) {
            fail!("there is no valid signature by {key}");
        }
        if !self.signed_by_any.is_empty() && !self.signed_by_any.iter().any(signed) {
            fail!("there is no valid signature by a key in `signed_by_any`");
        }
        Ok(shows_text.then(|| output.stdout_text()))
    }
}

/// The fingerprints of the keys, and of their primary keys, that signed and are neither expired nor revoked.
fn good_signers(status: &str) -> Vec<&str> {
    let (mut signers, mut good) = (Vec::new(), false);
    for line in status.lines().filter_map(|line| line.strip_prefix("[GNUPG:] ")) {
        let words: Vec<_> = line.split(' ').collect();
        match words[0] {
            "GOODSIG" => good = true,
            "VALIDSIG" if std::mem::take(&mut good) => {
                signers.extend([words.get(1), words.get(10)].into_iter().flatten());
            }
            "NEWSIG" => good = false,
            _ => {}
        }
    }
    signers
}
