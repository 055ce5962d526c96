//! The digests that `source_hash` names, and the files that list them.

use std::fmt;
use std::io::BufRead;

use aws_lc_rs::digest;
use md5::Digest;

use crate::content::Content;
use crate::error::Result;
use crate::handle::Host;

/// Each algorithm, and the length of its digest in hexadecimal.
const ALGORITHMS: [(&str, usize); 6] =
    [("md5", 32), ("sha1", 40), ("sha224", 56), ("sha256", 64), ("sha384", 96), ("sha512", 128)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub algorithm: &'static str,
    pub hex: String,
}

impl Checksum {
    /// A bare digest, or `sha256=...`.
    pub fn parse(text: &str) -> Option<Self> {
        let (named, hex) =
            text.trim().split_once(['=', ':']).map_or((None, text.trim()), |(name, hex)| (Some(name), hex));
        let (algorithm, _) = ALGORITHMS.into_iter().find(|(_, length)| *length == hex.len())?;
        let valid = hex.bytes().all(|byte| byte.is_ascii_hexdigit())
            && named.is_none_or(|name| name.eq_ignore_ascii_case(algorithm));
        valid.then(|| Self { algorithm, hex: hex.to_lowercase() })
    }

    /// The digest that `list` gives for the first of `names` that it has, or else the only digest in it.
    pub fn find_in(list: &str, names: &[&str]) -> Option<Self> {
        let listed: Vec<_> = list
            .lines()
            .filter_map(|line| Some((line, line.split(|c: char| !c.is_ascii_alphanumeric()).find_map(Self::parse)?)))
            .collect();
        let mentions = |line: &str, name: &str| {
            line.split([' ', '\t', '*', '(', ')'])
                .any(|word| word == name || word.strip_suffix(name).is_some_and(|rest| rest.ends_with('/')))
                || line.strip_suffix(name).is_some_and(|rest| rest.ends_with([' ', '*']))
        };
        let named = names.iter().find_map(|name| listed.iter().find(|(line, _)| mentions(line, name)));
        named.or(listed.first().filter(|_| listed.len() == 1)).map(|(_, checksum)| checksum.clone())
    }

    pub fn algorithm_named(name: &str) -> Option<&'static str> {
        ALGORITHMS.into_iter().map(|(known, _)| known).find(|known| *known == name)
    }

    pub fn of(host: &Host, content: &Content, algorithm: &'static str) -> Result<Self> {
        let mut sha = match algorithm {
            "md5" => None,
            "sha1" => Some(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            "sha224" => Some(&digest::SHA224),
            "sha384" => Some(&digest::SHA384),
            "sha512" => Some(&digest::SHA512),
            _ => Some(&digest::SHA256),
        }
        .map(digest::Context::new);
        let mut md5 = md5::Md5::new();
        let (mut reader, _) = content.open()?;
        loop {
            host.check_running()?;
            let chunk = reader.fill_buf().map_err(|cause| content.unreadable(cause))?;
            let length = chunk.len();
            match &mut sha {
                _ if length == 0 => break,
                Some(sha) => sha.update(chunk),
                None => md5.update(chunk),
            }
            reader.consume(length);
        }
        Ok(Self { algorithm, hex: sha.map_or_else(|| hex::encode(md5.finalize()), |sha| hex::encode(sha.finish())) })
    }

    pub fn matches(&self, host: &Host, content: &Content) -> Result<bool> {
        Ok(Self::of(host, content, self.algorithm)? == *self)
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.algorithm, self.hex)
    }
}

#[cfg(test)]
mod tests {
    use super::Checksum;

    #[test]
    fn finds_a_digest_in_each_style_of_list() {
        let (first, second) = ("a".repeat(64), "b".repeat(64));
        let find = |list: String| Checksum::find_in(&list, &["app.tar"]).map(|found| found.hex);
        assert_eq!(find(format!("{first}  my-app.tar\n{second} *./dist/app.tar\n")), Some(second.clone()));
        assert_eq!(find(format!("SHA256 (other) = {first}\nSHA256 (app.tar) = {second}\n")), Some(second.clone()));
        assert_eq!(find(format!("{first}\n")), Some(first.clone()));
        assert_eq!(find(format!("{first}  one\n{second}  two\n")), None);
        assert_eq!(Checksum::parse(&format!("md5={first}")), None);
    }
}
