//! Finds the encrypted blocks in text and data. Whoever holds the keys decrypts them, through [`Functions`].

use std::str::FromStr;

use brine_proto::{Diagnostic, Value};

use crate::{Functions, Mark};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cipher {
    Age,
    Gpg,
}

impl FromStr for Cipher {
    type Err = Diagnostic;

    fn from_str(name: &str) -> Result<Self, Diagnostic> {
        match name {
            "age" => Ok(Self::Age),
            "gpg" => Ok(Self::Gpg),
            _ => Err(Diagnostic::error(format!("`{name}` does not decrypt")).with_hint("`age` and `gpg` do")),
        }
    }
}

impl Cipher {
    /// The first and the last line of a block.
    pub fn markers(self) -> [&'static str; 2] {
        match self {
            Self::Age => ["-----BEGIN AGE ENCRYPTED FILE-----", "-----END AGE ENCRYPTED FILE-----"],
            Self::Gpg => ["-----BEGIN PGP MESSAGE-----", "-----END PGP MESSAGE-----"],
        }
    }

    /// `text` with each block replaced by its plain text; `None` if it has no block.
    pub(crate) fn decrypt_text(self, text: &str, keys: &dyn Functions) -> Result<Option<Vec<u8>>, String> {
        let [begin, end] = self.markers();
        let (mut plain, mut rest) = (Vec::new(), text);
        while let Some((before, block)) = rest.split_once(begin) {
            let (body, after) = block.split_once(end).ok_or_else(|| format!("its last line, `{end}`, is missing"))?;
            let secret = keys.decrypt(self, &body.replace("\\n", "\n"))?;
            keys.conceal(&secret);
            plain.extend(before.bytes());
            plain.extend(if self == Self::Age { without_lone_line_end(&secret) } else { &secret });
            rest = after;
        }
        if rest.len() == text.len() {
            return Ok(None);
        }
        // A YAML block scalar ends in a line end of its own. With gpg, Salt drops those of the plain text too.
        plain.extend(rest.trim_end_matches('\n').bytes());
        while self == Self::Gpg && plain.pop_if(|last| *last == b'\n').is_some() {}
        Ok(Some(plain))
    }

    /// Whether `text` is one block and nothing else.
    pub(crate) fn is_one_block(self, text: &str) -> bool {
        let [begin, end] = self.markers();
        text.trim().strip_prefix(begin).is_some_and(|rest| rest.ends_with(end) && !rest.contains(begin))
    }

    /// Decrypts every value within `value`. The error has the mark of the one that failed.
    pub(crate) fn decrypt_marked<'a>(
        self,
        value: &mut Value,
        mark: &'a Mark,
        keys: &dyn Functions,
    ) -> Result<(), (Diagnostic, &'a Mark)> {
        let mut child = |(index, item)| self.decrypt_marked(item, mark.child(index), keys);
        match value {
            Value::List(items) => items.iter_mut().enumerate().try_for_each(&mut child),
            Value::Map(map) => map.entries_mut().values_mut().enumerate().try_for_each(&mut child),
            Value::Str(text) => {
                if let Some(plain) = self.decrypt_text(text, keys).map_err(|cause| (self.failure(&cause), mark))? {
                    *value = Value::from_bytes(plain);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Decrypts every value within `value`.
    pub fn decrypt(self, value: &mut Value, keys: &dyn Functions) -> Result<(), Diagnostic> {
        self.decrypt_marked(value, &Mark::default(), keys).map_err(|(error, _)| error)
    }

    pub(crate) fn failure(self, cause: &str) -> Diagnostic {
        let name = if self == Self::Age { "age" } else { "gpg" };
        Diagnostic::error(format!("a value cannot be decrypted with {name}: {cause}"))
    }
}

/// `echo` ends a password with a line end that is no part of it. Longer text and binary data stay exactly as they are.
fn without_lone_line_end(secret: &[u8]) -> &[u8] {
    let line = str::from_utf8(secret).ok().and_then(|text| text.strip_suffix('\n')).filter(|line| !line.contains('\n'));
    line.map_or(secret, |line| line.strip_suffix('\r').unwrap_or(line).as_bytes())
}

/// Calls `visit` with the bytes of each text and integer within `value`, keys aside.
pub fn each_scalar(value: &Value, visit: &mut dyn FnMut(&[u8])) {
    match value {
        Value::List(items) => items.iter().for_each(|item| each_scalar(item, visit)),
        Value::Map(map) => map.values().for_each(|item| each_scalar(item, visit)),
        Value::Int(_) | Value::Float(_) => visit(value.to_string().as_bytes()),
        other => other.as_bytes().into_iter().for_each(visit),
    }
}
