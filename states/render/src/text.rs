//! Text as Python's standard library treats it.

use std::collections::VecDeque;

/// `str.splitlines`
pub fn split_lines(text: &str, keep_ends: bool) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let is_end =
            |c| matches!(c, '\n' | '\r' | '\u{b}' | '\u{c}' | '\u{1c}'..='\u{1e}' | '\u{85}' | '\u{2028}' | '\u{2029}');
        let (end, mark) = rest.match_indices(is_end).next().unwrap_or((rest.len(), ""));
        let next = end + if rest[end..].starts_with("\r\n") { 2 } else { mark.len() };
        lines.push(&rest[..if keep_ends { next } else { end }]);
        rest = &rest[next..];
    }
    lines
}

/// `textwrap.wrap`, for one paragraph.
pub fn wrap(text: &str, width: usize, break_long_words: bool, break_on_hyphens: bool) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    let is_letter = |at: usize| characters.get(at).is_some_and(|c| c.is_alphabetic());
    let starts_chunk = |&at: &usize| {
        let follows_hyphen =
            at >= 3 && characters[at - 1] == '-' && [at - 3, at - 2, at, at + 1].into_iter().all(is_letter);
        characters[at].is_whitespace() != characters[at - 1].is_whitespace() || (break_on_hyphens && follows_hyphen)
    };
    let starts: Vec<usize> = [0].into_iter().chain((1..characters.len()).filter(starts_chunk)).collect();
    let ends = starts[1..].iter().copied().chain([characters.len()]);
    let mut chunks: VecDeque<&[char]> = starts.iter().zip(ends).map(|(&start, end)| &characters[start..end]).collect();
    let is_blank = |chunk: &mut &[char]| chunk.iter().all(|c| c.is_whitespace());
    let (mut lines, width) = (Vec::new(), width.max(1));
    while !chunks.is_empty() {
        if !lines.is_empty() {
            chunks.pop_front_if(is_blank);
        }
        let (mut line, mut room) = (Vec::new(), width);
        while let Some(chunk) = chunks.pop_front_if(|chunk| chunk.len() <= room) {
            room -= chunk.len();
            line.push(chunk);
        }
        match chunks.front_mut().filter(|chunk| chunk.len() > width) {
            Some(long) if break_long_words => {
                let hyphen = long[..room].iter().rposition(|c| *c == '-').filter(|_| break_on_hyphens);
                let cut = hyphen.filter(|&at| long[..at].iter().any(|c| *c != '-')).map_or(room, |at| at + 1);
                line.push(&long[..cut]);
                *long = &long[cut..];
            }
            Some(_) if line.is_empty() => line.extend(chunks.pop_front()),
            _ => {}
        }
        line.pop_if(is_blank);
        lines.extend((!line.is_empty()).then(|| line.concat().into_iter().collect()));
    }
    lines
}

/// `shlex.quote`
pub fn shell_quote(text: &str) -> String {
    let is_safe = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c));
    if is_safe { text.to_owned() } else { format!("'{}'", text.replace('\'', "'\"'\"'")) }
}

/// `os.path.normpath`
pub fn normalize_path(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match (part, parts.last()) {
            ("..", Some(last)) if *last != ".." => drop(parts.pop()),
            ("..", None) if !root.is_empty() => {}
            _ => parts.push(part),
        }
    }
    if root.is_empty() && parts.is_empty() { ".".to_owned() } else { root.to_owned() + &parts.join("/") }
}

/// `str.center`, which puts an odd space on the left only where `width` is odd too.
pub fn centre(text: &str, width: usize, fill: char) -> String {
    let missing = width.saturating_sub(text.chars().count());
    let before = missing / 2 + (missing & width & 1);
    [&fill.to_string().repeat(before), text, &fill.to_string().repeat(missing - before)].concat()
}
