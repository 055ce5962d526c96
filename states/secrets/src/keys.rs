//! Judges by its name whether a key holds a secret.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use brine_proto::Value;

/// These count anywhere in a key.
const LONG_WORDS: &str = "password passwd passphrase passcode secret token authtok credential";
/// These count at the end of a word, as in `db_pass` and `bindpw`.
const SHORT_WORDS: &str = "pass pw pwd psk creds community authorization masterauth";
/// Ordinary words that hold one of the above.
const LOOKALIKES: &str = "bypass compass encompass surpass overpass underpass trespass lowpass highpass bandpass \
    multipass askpass oldpwd nopasswd chpasswd gpasswd passwordless secretary secretariat tokenize tokenizer \
    tokenise tokeniser tokenized tokenization kpasswd";
/// What makes a `key` a secret one.
const KEY_KINDS: &str = "private priv api access ssl tls encryption encrypt crypt signing master license licence auth \
    app application client server session shared preshared account storage hmac jwt aes unseal consumer subscription \
    activation gossip cookie tsig rndc admin recovery luks";
/// After a secret word, these name a setting about the secret.
const SETTINGS: &str = "ttl authentication auth policy policies length len size bits min max minlen age days expiry \
    expire expires expiration lifetime timeout interval period duration rotation retries attempts count limit type \
    types mode method methods algorithm algo cipher format encoding encryption scheme provider backend driver engine \
    store source enabled enable disabled required login prompt complexity history strength quality reset change check \
    name names header field param prefix issuer audience scope scopes endpoint uri url host server port user username \
    owner group version command cmd helper stdin env regex pattern rounds cost num namespace region usage cache \
    mount role roles map maps ref refs tries reqd limits";
/// Keys that end so, with their words joined, hold a position, a name or a level of detail.
const SETTING_ENDINGS: &str = "servertokens pagetoken nexttoken continuationtoken initialtoken pullsecrets secretkeyref \
    loadcredential importcredential";
/// A variable such as `STRIPE_KEY` may be a secret, unless it has one of these words.
const PUBLIC_KEY_KINDS: &str =
    "public pub publishable gpg pgp ssh host sort primary foreign partition cache routing site";
const STAGES: &str = "prod production dev test staging admin root db";
/// Before a secret word, these also make it a setting about the secret.
const SWITCHES: &str = "use enable disable allow permit has is no ask min max num update";
const LOCATIONS: &str = "file files filename path dir directory folder location";
/// nginx and Apache name a backend with these and `pass`.
const BACKENDS: &str = "proxy fastcgi uwsgi scgi grpc memcached";
/// Below a secret key, these say whose secret it is or where it is used.
const DESCRIPTIONS: &str = "host hosts hostname ip address addr port user username login email name owner group domain \
    realm region zone description comment role schema bucket protocol dbname adapter sslmode charset pool cluster \
    project env environment";
/// These descriptions never name a secret's purpose, so their values are not secret even if they look generated.
const IDENTITIES: &str = "host hosts hostname ip address addr port user username";
/// These describe a record such as `{database: app, password: x}`, and may otherwise name a secret's purpose.
const PURPOSES: &str = "database db server service app";

/// Every default word holds one of these, which rules most text out at little cost.
static STEMS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let stems = ["pass", "pw", "psk", "secret", "token", "cred", "key", "community", "auth", "_salt", "cookie"];
    AhoCorasick::builder().ascii_case_insensitive(true).build(stems).expect("the stems are few")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    Plain,
    /// Such as `token_ttl`.
    Setting,
    /// Such as `password_file`. Its value is a secret only if it is no path or address.
    Location,
    /// Such as `STRIPE_KEY` or `PROJECT_KEY`. Its value is a secret unless it looks like a name.
    Variable,
    Secret,
}

/// The default words, or those of the setting `secret_keys`.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SecretKeys(Option<Vec<String>>);

pub(crate) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// `tlsPrivateKey2` and `tls-private-key` have the same words.
pub(crate) fn words(key: &str) -> Vec<String> {
    let (mut words, mut previous) = (Vec::<String>::new(), ' ');
    for letter in key.chars() {
        if letter.is_alphabetic() {
            if !previous.is_alphabetic() || (previous.is_lowercase() && letter.is_uppercase()) {
                words.push(String::new());
            }
            words.last_mut().into_iter().for_each(|word| word.extend(letter.to_lowercase()));
        }
        previous = letter;
    }
    words
}

/// Whether `key` followed by the key `key`, as in `ssl: {key: ...}`, names a secret.
pub(crate) fn is_kind_of_key(key: &str) -> bool {
    words(key).last().is_some_and(|word| is_among(word, KEY_KINDS))
}

/// Whether this key, below a secret one, holds something about the secret rather than the secret.
pub(crate) fn describes(key: &str) -> bool {
    let is_description = |word: &String| {
        is_among(word, DESCRIPTIONS) || (is_among(word, SETTINGS) && !is_among(word, "url uri auth encryption server"))
    };
    words(key).last().is_some_and(is_description)
}

pub(crate) fn is_setting(key: &str) -> bool {
    describes(key) && !words(key).last().is_some_and(|word| is_among(word, DESCRIPTIONS))
}

pub(crate) fn is_identity(key: &str) -> bool {
    words(key).last().is_some_and(|word| is_among(word, IDENTITIES))
}

pub(crate) fn is_purpose(key: &str) -> bool {
    words(key).last().is_some_and(|word| is_among(word, PURPOSES))
}

fn is_key_variable(key: &str, words: &[String]) -> bool {
    (key.ends_with("_KEY") || key.ends_with("_SALT"))
        && !key.contains(char::is_lowercase)
        && !words.iter().any(|word| is_among(word, PUBLIC_KEY_KINDS))
}

impl SecretKeys {
    pub(crate) fn configured(opts: &Value) -> Self {
        Self(opts.get("secret_keys").map(|listed| {
            let listed = listed.one_or_many().iter().map(|word| words(&word.to_string()).concat());
            listed.filter(|word| !word.is_empty()).collect()
        }))
    }

    /// `false` only if no key in `text` can be a secret one.
    pub(crate) fn may_be_in(&self, text: &[u8]) -> bool {
        self.0.is_some() || STEMS.is_match(text)
    }

    pub(crate) fn is_secret(&self, key: &str) -> bool {
        self.kind(key) == KeyKind::Secret
    }

    pub(crate) fn kind(&self, key: &str) -> KeyKind {
        if !self.may_be_in(key.as_bytes()) {
            return KeyKind::Plain;
        }
        let mut words = words(key);
        // HTTP's header and npm's setting.
        if self.0.is_none() && matches!(key, "Cookie" | "_auth") {
            return KeyKind::Secret;
        }
        words.retain(|word| self.0.is_some() || !is_among(word, LOOKALIKES));
        let Some(end) = self.end_of_last_secret_word(&words) else {
            return if self.0.is_none() && is_key_variable(key, &words) { KeyKind::Variable } else { KeyKind::Plain };
        };
        let mut start = 0;
        let after = words.iter().filter_map(|word| {
            let rest = word.get(end.saturating_sub(start)..);
            start += word.len();
            rest.filter(|rest| !rest.is_empty())
        });
        let (after, whole): (Vec<&str>, _) = (after.collect(), words.concat());
        let is_backend = BACKENDS.split(' ').any(|backend| whole[..end].ends_with(&format!("{backend}pass")));
        match after.last() {
            _ if SETTING_ENDINGS.split(' ').any(|ending| whole.ends_with(ending)) => KeyKind::Setting,
            Some(last) if is_among(last, LOCATIONS) => KeyKind::Location,
            Some(&"url" | &"uri") if whole[..end].ends_with("secret") => KeyKind::Secret,
            Some(last) if is_among(last, "hash key value") => KeyKind::Secret,
            // Only the word next to the secret one decides, or the last: `token_ttl_seconds`, `password_hash_rounds`.
            Some(last) if is_among(last, SETTINGS) || is_among(after[0], SETTINGS) || is_backend => KeyKind::Setting,
            _ if words.len() > 1 && is_among(&words[0], SWITCHES) => KeyKind::Setting,
            _ if is_backend => KeyKind::Location,
            _ => KeyKind::Secret,
        }
    }

    /// The offset counts in the words joined.
    fn end_of_last_secret_word(&self, words: &[String]) -> Option<usize> {
        let whole = words.concat();
        let end_of = |word: &str| whole.rfind(word).map(|start| start + word.len());
        if let Some(listed) = &self.0 {
            return listed.iter().filter_map(|word| end_of(word)).max();
        }
        let (mut last, mut end) = (LONG_WORDS.split(' ').filter_map(end_of).max(), 0);
        for (number, word) in words.iter().enumerate() {
            end += word.len();
            let is_key = word.strip_suffix("key").or(word.strip_suffix("keys")).is_some_and(|kind| {
                is_among(if kind.is_empty() && number > 0 { &words[number - 1] } else { kind }, KEY_KINDS)
            });
            let next = words.get(number + 1);
            // `pass_through` and `community_repo` begin with such a word, and are about something else.
            let may_end_here = next.is_none_or(|next| {
                is_among(next, "hash string phrase old new")
                    || (is_among(next, STAGES) && !word.ends_with("community"))
                    || (number > 0 && !word.ends_with("community"))
            });
            if is_key || (may_end_here && SHORT_WORDS.split(' ').any(|short| word.ends_with(short))) {
                last = last.max(Some(end));
            }
        }
        last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_judged_by_its_words() {
        let secret = "pass db_pass dbPass DBPASS pw pwd rootpw bindpw ssl_key access_key psk credentials community \
            rocommunity snmp_community_string tlsPrivateKey APIKey password2 password_hash secret_key_base secret_id \
            db_pass_prod api_tokens PGPASSWORD requirepass AWS_SECRET_ACCESS_KEY Authorization secret_url";
        let settings = "token_ttl token_ttl_seconds PasswordAuthentication passwordauthentication password_policy \
            max_tokens PermitEmptyPasswords secret_name token_url proxy_pass_header ssl_key_size secret_mount token_role \
            secretKeyRef imagePullSecrets ServerTokens initial_token smtp_sasl_password_maps jdk.tls.keyLimits";
        let plain = "bypass passive compass public_key key keyboard sort_key pass_through community_repo tokenizer \
            secretary NOPASSWD OLDPWD passenger author PASS_MAX_DAYS";
        let locations = "password_file ssl_key_path proxy_pass ProxyPass";
        for (keys, kind) in [
            (secret, KeyKind::Secret),
            (settings, KeyKind::Setting),
            (plain, KeyKind::Plain),
            (locations, KeyKind::Location),
        ] {
            keys.split(' ').for_each(|key| assert_eq!(SecretKeys::default().kind(key), kind, "{key}"));
        }
    }
}
