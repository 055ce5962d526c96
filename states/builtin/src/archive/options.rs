//! The `options` of `archive.extracted`, which are written as for `tar` or `unzip`.

use brine_api::{Result, fail};

use super::members::Format;
use crate::words;

/// These would have `tar` write somewhere else, or run a command.
const ESCAPING: [&str; 9] = [
    "--absolute-names",
    "--directory",
    "--file",
    "--to-command",
    "--to-stdout",
    "--checkpoint-action",
    "--index-file",
    "--one-top-level",
    "--files-from",
];
/// These only say what Brine does anyway, or tells from the archive's first bytes.
const IMPLIED: [&str; 17] = [
    "--extract",
    "--get",
    "--verbose",
    "--gzip",
    "--gunzip",
    "--ungzip",
    "--bzip2",
    "--xz",
    "--lzma",
    "--zstd",
    "--auto-compress",
    "--overwrite",
    "--same-owner",
    "--preserve-permissions",
    "--same-permissions",
    "--no-overwrite-dir",
    "--warning=no-unknown-keyword",
];

#[derive(Default)]
pub(super) struct Options {
    pub strip: usize,
    /// Drop the folders of every member.
    pub flatten: bool,
    pub ignores_owners: bool,
    pub numeric_owners: bool,
    pub applies_umask: bool,
    pub takes_modes: bool,
    /// What only the host's `tar` understands.
    pub foreign: Vec<String>,
}

impl Options {
    pub(super) fn parse(text: &str, format: Format) -> Result<Self> {
        let mut options = Self::default();
        let mut words = words::split(text)?.into_iter().enumerate();
        while let Some((position, word)) = words.next() {
            let (name, value) =
                word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value.to_owned())));
            // The first word of tar's options may go without its dash.
            let letters = word
                .strip_prefix('-')
                .or(Some(word.as_str()).filter(|_| position == 0))
                .filter(|rest| !rest.starts_with('-'));
            let only =
                |allowed: &str| letters.is_some_and(|letters| letters.chars().all(|letter| allowed.contains(letter)));
            match name {
                _ if format == Format::Zip && only("oqj") => options.flatten |= word.contains('j'),
                _ if format == Format::Zip => fail!("Brine does not support the option `{word}` for a zip archive"),
                _ if name.len() > 4 && "--strip-components".starts_with(name) => {
                    let Some(Ok(count)) = value.or_else(|| Some(words.next()?.1)).map(|count| count.parse()) else {
                        fail!("`{name}` needs a number");
                    };
                    options.strip = count;
                }
                "--no-same-owner" => options.ignores_owners = true,
                "--numeric-owner" => options.numeric_owners = true,
                "--no-same-permissions" => options.applies_umask = true,
                _ if only("xvzjJapof") => options.ignores_owners |= word.contains('o'),
                _ if IMPLIED.contains(&word.as_str()) => {}
                _ if (name.starts_with("--") && ESCAPING.iter().any(|option| option.starts_with(name)))
                    || (word.starts_with('-')
                        && letters.is_some_and(|letters| letters.contains(['P', 'C', 'O', 'f', 'T']))) =>
                {
                    fail!("the option `{word}` could reach outside the target folder");
                }
                _ => options.foreign.push(word),
            }
        }
        Ok(options)
    }
}
