//! Text as Python's standard library treats it.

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
    let ends = (1..characters.len()).filter(starts_chunk).chain([characters.len()]);
    let (mut lines, width) = (Vec::new(), width.max(1));
    let mut emit = |line: &[char]| {
        let line: String = line.iter().collect();
        let line = if lines.is_empty() { line.trim_end() } else { line.trim() };
        lines.extend((!line.is_empty()).then(|| line.to_owned()));
    };
    let (mut line_start, mut chunk_start) = (0, 0);
    for end in ends {
        let is_space = characters.get(chunk_start).is_some_and(|c| c.is_whitespace());
        while end - line_start > width {
            let is_cut = break_long_words && !is_space && end - chunk_start > width;
            let line_end = if is_cut { (line_start + width).max(chunk_start) } else { chunk_start };
            if line_end == line_start && !is_space {
                break;
            }
            emit(&characters[line_start..line_end]);
            line_start = if is_space { end } else { line_end };
            chunk_start = line_start;
        }
        chunk_start = end;
    }
    emit(&characters[line_start..]);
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
