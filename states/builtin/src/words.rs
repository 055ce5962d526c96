//! A line of words, for a program that is run without a shell.

use brine_api::{Result, fail};

/// Splits at spaces and honours quotes. Nothing is expanded, and `#` starts no comment.
///
/// Unlike a shell and the `shlex` crate, Python keeps the backslash of `"\$HOME"`. So does this, or the command of a
/// container that Salt made would differ.
pub(crate) fn split(text: &str) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('"' | '\'', None) => (quote, word) = (Some(character), word.or(Some(String::new()))),
            (_, Some(open)) if character == open => quote = None,
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            ('\\', None | Some('"')) => {
                let escaped = characters.next_if(|next| quote.is_none() || ['"', '\\'].contains(next));
                word.get_or_insert_default().push(escaped.unwrap_or('\\'));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    if quote.is_some() {
        fail!("a quote is not closed in {text:?}");
    }
    words.extend(word);
    Ok(words)
}

/// The words as one line, which [`split`] and `iptables-restore` read back.
pub(crate) fn join(words: &[String]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.,:/!+=@%".contains(c);
    let quote = |word: &String| {
        if !word.is_empty() && word.chars().all(is_plain) {
            return word.clone();
        }
        let escaped = word.replace('\\', r"\\").replace('"', "\\\"");
        format!("\"{escaped}\"")
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::{join, split};

    #[test]
    fn joined_words_are_split_into_the_same_words() {
        let words = ["-m", "a b", "", "#x", "it's", r#"say "hi" \ $(id)"#].map(String::from);
        assert_eq!(split(&join(&words)).unwrap(), words);
        assert_eq!(split(r#" a\ b 'c "d' "\$e" "#).unwrap(), ["a b", "c \"d", r"\$e"]);
        assert!(split("a 'b").is_err());
    }
}
