//! Shell-style patterns as Python's `fnmatch` reads them. Glob crates are made for paths and differ where trees
//! would notice: here `/` is ordinary, a backslash escapes nothing, and an unclosed `[` is a literal.

/// Whether `text` has any of `*`, `?` and `[`.
pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Whether all of `text` matches `pattern`, case included.
pub fn matches(mut pattern: &str, mut text: &str) -> bool {
    // Only the last star is ever revisited, which bounds the work by the product of the lengths.
    let mut last_star: Option<(&str, &str)> = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            last_star = Some((pattern, text));
            continue;
        }
        let Some((character, remaining)) = split_first(text) else { return pattern.is_empty() };
        if let Some(rest) = consume(pattern, character) {
            (pattern, text) = (rest, remaining);
        } else if let Some((after_star, Some((_, later)))) = last_star.map(|(rest, from)| (rest, split_first(from))) {
            (pattern, text) = (after_star, later);
            last_star = Some((pattern, text));
        } else {
            return false;
        }
    }
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut characters = text.chars();
    Some((characters.next()?, characters.as_str()))
}

/// The rest of `pattern`, if its first element accepts `character`.
fn consume(pattern: &str, character: char) -> Option<&str> {
    if let Some((negated, class, rest)) = split_class(pattern) {
        return (ranges(class).any(|(low, high)| (low..=high).contains(&character)) != negated).then_some(rest);
    }
    let (first, rest) = split_first(pattern)?;
    (first == '?' || first == character).then_some(rest)
}

/// Whether the class that begins `pattern` is negated, its members, and what follows it.
fn split_class(pattern: &str) -> Option<(bool, &str, &str)> {
    let rest = pattern.strip_prefix('[')?;
    let (negated, body) = rest.strip_prefix('!').map_or((false, rest), |body| (true, body));
    let (end, _) = body.char_indices().skip(1).find(|&(_, c)| c == ']')?;
    Some((negated, &body[..end], &body[end + 1..]))
}

fn ranges(mut class: &str) -> impl Iterator<Item = (char, char)> {
    std::iter::from_fn(move || {
        let (low, rest) = split_first(class)?;
        let high;
        (high, class) = rest.strip_prefix('-').and_then(split_first).unwrap_or((low, rest));
        Some((low, high))
    })
}

pub enum Piece {
    Star,
    Any,
    Literal(char),
    Class { negated: bool, ranges: Vec<(char, char)> },
}

/// Splits a pattern into its elements, for translating it into another syntax.
pub fn pieces(mut pattern: &str) -> impl Iterator<Item = Piece> {
    std::iter::from_fn(move || {
        if let Some((negated, class, rest)) = split_class(pattern) {
            pattern = rest;
            return Some(Piece::Class { negated, ranges: ranges(class).collect() });
        }
        let first;
        (first, pattern) = split_first(pattern)?;
        Some(match first {
            '*' => Piece::Star,
            '?' => Piece::Any,
            _ => Piece::Literal(first),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn follows_fnmatch() {
        let accepted =
            [("*", ""), ("a*c", "a/b/c"), ("w?b[1-3]", "web2"), ("[!a]é", "bé"), ("a[", "a["), ("[]a-]", "-")];
        for (pattern, text) in accepted {
            assert!(matches(pattern, text), "{pattern} should match {text}");
        }
        for (pattern, text) in [("web", "web1"), ("W*", "web"), ("[!a]", "a"), ("a\\*", "a*"), ("*a*a*b", "aaaaaaa")] {
            assert!(!matches(pattern, text), "{pattern} should not match {text}");
        }
    }
}
