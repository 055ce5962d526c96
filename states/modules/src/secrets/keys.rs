//! Which pillar keys look as if they held a secret.

use brine_proto::{Map, Value};

const DEFAULT_WORDS: [&str; 7] = ["password", "passwd", "passphrase", "secret", "token", "privatekey", "apikey"];
const PATH_ENDINGS: [&str; 3] = ["file", "path", "dir"];

pub(super) struct SecretKeys(Vec<String>);

/// `private_key`, `private-key` and `PrivateKey` are one word.
fn letters(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl SecretKeys {
    pub(super) fn configured(opts: &Value) -> Self {
        Self(match opts.get("secret_keys") {
            None => DEFAULT_WORDS.map(str::to_owned).into(),
            Some(words) => {
                let words = words.one_or_many().iter().map(|word| letters(&word.to_string()));
                words.filter(|word| !word.is_empty()).collect()
            }
        })
    }

    fn picks(&self, key: &str) -> bool {
        let key = letters(key);
        self.0.iter().any(|word| key.contains(word))
    }

    pub(super) fn find_in_data(&self, data: &Map, found: &mut dyn FnMut(&[u8])) {
        for (key, value) in data {
            match key.as_str().filter(|key| self.picks(key)) {
                Some(key) if says_where(key, value) => {}
                Some(_) => brine_render::each_scalar(value, found),
                None => self.find_below(value, found),
            }
        }
    }

    fn find_below(&self, value: &Value, found: &mut dyn FnMut(&[u8])) {
        match value {
            Value::Map(map) => self.find_in_data(map, found),
            Value::List(items) => items.iter().for_each(|item| self.find_below(item, found)),
            _ => {}
        }
    }

    /// Without a parser, this takes the rest of such a key's line, and the lines that are indented under it.
    pub(super) fn find_in_source(&self, source: &str, found: &mut dyn FnMut(&str)) {
        let mut under = None;
        for line in source.lines().filter(|line| !line.trim().is_empty()) {
            let content = line.trim_start_matches([' ', '\t']);
            let indent = line.len() - content.len();
            under = under.filter(|&key| indent > key || (indent == key && content.starts_with("- ")));
            let value = if under.is_some() {
                Some(content)
            } else {
                let is_secret =
                    |at: &usize| content[..*at].rsplit([':', '=']).next().is_some_and(|key| self.picks(key));
                let separator = content.match_indices([':', '=']).map(|(at, _)| at).find(is_secret);
                separator.inspect(|_| under = Some(indent)).map(|at| content[at + 1..].trim())
            };
            // A template's tag is not the secret, and is likely what the error is about.
            value
                .into_iter()
                .filter(|value| !value.starts_with("{{") && !value.starts_with("{%"))
                .for_each(&mut *found);
        }
    }
}

/// `password_file: /etc/app/password` says where a secret is kept, and states are named after such paths.
fn says_where(key: &str, value: &Value) -> bool {
    let key = letters(key);
    PATH_ENDINGS.iter().any(|ending| key.ends_with(ending)) && value.as_str().is_some_and(|path| path.starts_with('/'))
}
