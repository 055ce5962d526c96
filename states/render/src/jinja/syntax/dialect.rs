//! Rewrites what Salt's Jinja accepts and minijinja does not, tag by tag, keeping every line where it is.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};

use super::Settings;
use crate::jinja::fault::Fault;

/// `do` and `print` become assignments to these, since minijinja lets `do` take only a call.
pub(super) const DISCARDED: &str = "__do__";
pub(super) const PRINTED: &str = "__print__";

/// Long chains of operators or of `elif` make deep trees, which are built and dropped by recursion.
const MAX_CHAIN: usize = 1_000;

const BLOCK_TAGS: [&str; 10] =
    ["if", "for", "macro", "call", "filter", "block", "with", "autoescape", "load", "profile"];

/// What minijinja's tree leaves out of an `import`, `from` or `include`.
#[derive(Clone, Copy, Default)]
pub(super) struct ImportMode {
    pub(super) with_context: Option<bool>,
    pub(super) filter: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct Rewritten {
    pub(super) text: String,
    /// In written order.
    pub(super) imports: Vec<ImportMode>,
    /// The innermost block that is never closed, and its line.
    unclosed: Option<(&'static str, u32)>,
}

type Spanned<'a> = (Token<'a>, Range<usize>);
pub(super) type Located = (Fault, u32);

pub(super) fn rewrite(source: &str, settings: &Settings) -> Result<Rewritten, Located> {
    let mut rewriter = Rewriter { source, edits: Vec::new(), imports: Vec::new(), open: Vec::new(), open_branches: 0 };
    let mut tag = Vec::new();
    let mut reached = 0;
    for token in tokenize(source, false, settings.syntax.clone()) {
        let (token, span) = token.map_err(|error| syntax_error(source, &error, reached))?;
        reached = span.start_offset as usize;
        match token {
            Token::TemplateData(_) | Token::BlockStart | Token::VariableStart => tag.clear(),
            Token::BlockEnd | Token::VariableEnd => {
                rewriter
                    .tag(&tag, matches!(token, Token::BlockEnd))
                    .map_err(|fault| (fault, line_at(source, reached)))?;
            }
            token => tag.push((token, reached..span.end_offset as usize)),
        }
    }
    rewriter.edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut text = String::with_capacity(source.len());
    let mut copied = 0;
    for (range, replacement) in &rewriter.edits {
        text.extend([&source[copied..range.start.max(copied)], replacement]);
        copied = range.end.max(copied);
    }
    text.push_str(&source[copied..]);
    let unclosed = rewriter.open.last().map(|block| (block.tag, line_at(source, block.offset)));
    Ok(Rewritten { text, imports: rewriter.imports, unclosed })
}

impl Rewritten {
    pub(super) fn explain(&self, error: &minijinja::Error) -> Located {
        match self.unclosed.filter(|_| error.detail().is_some_and(|detail| detail.contains("end of input"))) {
            Some((tag, line)) => (Fault::new(format!("invalid Jinja: this `{tag}` has no `end{tag}`")), line),
            None => syntax_error(&self.text, error, self.text.len()),
        }
    }
}

fn syntax_error(text: &str, error: &minijinja::Error, fallback_offset: usize) -> Located {
    let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    let mut fault = Fault::new(format!("invalid Jinja: {cause}"));
    if cause.contains("comment") {
        fault = fault.hint("`{#` starts a comment, even in `${#list[@]}`; put such text in a `raw` block");
    } else if let Some(tag) = cause.strip_prefix("unknown statement ") {
        fault = match tag {
            "else" | "elif" => fault.hint("no `if` is open here"),
            _ if tag.starts_with("end") => fault.hint("it does not match the innermost block that is open here"),
            _ => fault.suggest(tag, BLOCK_TAGS.iter().chain(&["elif", "set", "include", "import", "import_yaml"])),
        };
    }
    (fault, line_at(text, error.range().map_or(fallback_offset, |range| range.start)))
}

fn line_at(text: &str, offset: usize) -> u32 {
    let last = text.trim_end_matches('\n').len();
    text.as_bytes()[..offset.min(last)].split(|&byte| byte == b'\n').count() as u32
}

struct OpenBlock {
    tag: &'static str,
    offset: usize,
    branches: usize,
}

struct Rewriter<'a> {
    source: &'a str,
    edits: Vec<(Range<usize>, String)>,
    imports: Vec<ImportMode>,
    open: Vec<OpenBlock>,
    open_branches: usize,
}

impl Rewriter<'_> {
    fn replace(&mut self, range: &Range<usize>, text: &str) {
        self.edits.push((range.clone(), text.to_owned()));
    }

    fn tag(&mut self, mut tokens: &[Spanned<'_>], is_statement: bool) -> Result<(), Fault> {
        check_chains(tokens)?;
        self.expressions(tokens);
        let (true, Some((Token::Ident(keyword), range))) = (is_statement, tokens.first()) else {
            self.enclose_tuple(tokens);
            return Ok(());
        };
        if let [rest @ .., (Token::Colon, colon)] = tokens {
            self.replace(colon, "");
            tokens = rest;
        }
        self.track_blocks(keyword, tokens)?;
        let position = |wanted: &[&str]| {
            outer(tokens).find(|&at| matches!(tokens[at].0, Token::Ident(word) if wanted.contains(&word)))
        };
        match (*keyword, &tokens[1..]) {
            ("do", _) => self.replace(range, &format!("set {DISCARDED} =")),
            ("print", _) => self.replace(range, &format!("set {PRINTED} =")),
            ("load_yaml" | "load_json" | "load_text", [(Token::Ident("as"), word), .., (_, last)]) => {
                self.replace(range, "set");
                self.replace(word, "");
                self.replace(&(last.end..last.end), &format!("|{keyword}"));
            }
            ("endload", _) => self.replace(range, "endset"),
            ("profile", [(Token::Ident("as"), word), ..]) => {
                self.replace(range, "if true");
                self.replace(word, "or");
            }
            ("endprofile", _) => self.replace(range, "endif"),
            ("import" | "from" | "include" | "import_yaml" | "import_json" | "import_text", rest) => {
                let filter =
                    ["load_yaml", "load_json", "load_text"].into_iter().find(|filter| keyword.ends_with(&filter[4..]));
                if filter.is_some() {
                    self.replace(range, "import");
                }
                let with_context = rest.windows(2).find_map(|pair| match pair {
                    [(Token::Ident(word @ ("with" | "without")), _), (Token::Ident("context"), _)] => {
                        Some(*word == "with")
                    }
                    _ => None,
                });
                self.imports.push(ImportMode { with_context, filter });
            }
            ("for", _) if let Some(start) = position(&["in"]) => {
                let end = position(&["if", "recursive"]).filter(|&end| end > start).unwrap_or(tokens.len());
                self.enclose_tuple(&tokens[start + 1..end]);
            }
            _ => {}
        }
        Ok(())
    }

    fn track_blocks(&mut self, keyword: &str, tokens: &[Spanned<'_>]) -> Result<(), Fault> {
        let is_block_set = keyword == "set" && !outer(tokens).any(|at| matches!(tokens[at].0, Token::Assign));
        let opened = BLOCK_TAGS.into_iter().find(|tag| keyword.split('_').next() == Some(tag));
        if let Some(tag) = opened.or(is_block_set.then_some("set")) {
            self.open.push(OpenBlock { tag, offset: tokens[0].1.start, branches: 0 });
        } else if keyword.starts_with("end") {
            self.open_branches -= self.open.pop().map_or(0, |block| block.branches);
        } else if let ("elif", Some(block)) = (keyword, self.open.last_mut()) {
            block.branches += 1;
            self.open_branches += 1;
        }
        if self.open_branches > MAX_CHAIN {
            return Err(Fault::new(format!("the `if` has more than the limit of {MAX_CHAIN} branches")));
        }
        Ok(())
    }

    /// `a, b` is a tuple wherever a whole expression stands.
    fn enclose_tuple(&mut self, tokens: &[Spanned<'_>]) {
        if let [(_, first), .., (_, last)] = tokens
            && outer(tokens).any(|at| matches!(tokens[at].0, Token::Comma))
        {
            self.replace(&(first.start..first.start), " (");
            self.replace(&(last.end..last.end), ")");
        }
    }

    fn expressions(&mut self, tokens: &[Spanned<'_>]) {
        for (index, (token, range)) in tokens.iter().enumerate() {
            let follows_operand = || {
                index > 0
                    && (is_closer(&tokens[index - 1].0)
                        || matches!(
                            tokens[index - 1].0,
                            Token::Ident(_)
                                | Token::Str(_)
                                | Token::String(_)
                                | Token::Int(_)
                                | Token::Int128(_)
                                | Token::Float(_)
                        ))
            };
            match token {
                Token::Plus if !follows_operand() => self.replace(range, " "),
                Token::String(_) => self.replace(range, &python_escapes(&self.source[range.clone()])),
                _ => {}
            }
        }
    }
}

fn is_opener(token: &Token<'_>) -> bool {
    matches!(token, Token::ParenOpen | Token::BracketOpen | Token::BraceOpen)
}

fn is_closer(token: &Token<'_>) -> bool {
    matches!(token, Token::ParenClose | Token::BracketClose | Token::BraceClose)
}

/// The positions of the tokens that no bracket encloses.
fn outer(tokens: &[Spanned<'_>]) -> impl Iterator<Item = usize> {
    let mut depth = 0;
    (0..tokens.len()).filter(move |&at| {
        depth += i32::from(is_opener(&tokens[at].0)) - i32::from(is_closer(&tokens[at].0));
        depth == 0
    })
}

/// Bounds the depth of an expression's tree from above, by the tokens since the last comma at each level.
fn check_chains(tokens: &[Spanned<'_>]) -> Result<(), Fault> {
    #[derive(Default)]
    struct Level {
        run: usize,
        deepest_inner: usize,
        deepest: usize,
    }
    let mut levels = vec![Level::default()];
    for (token, _) in tokens.iter().filter(|_| tokens.len() > MAX_CHAIN) {
        let closed = if is_closer(token) && levels.len() > 1 { levels.pop() } else { None };
        let last = levels.len() - 1;
        let level = &mut levels[last];
        if matches!(token, Token::Comma) {
            (level.run, level.deepest_inner) = (0, 0);
        }
        level.run += 1;
        level.deepest_inner = level.deepest_inner.max(closed.map_or(0, |inner| inner.deepest));
        level.deepest = level.deepest.max(level.run + level.deepest_inner);
        if level.deepest > MAX_CHAIN {
            return Err(Fault::new(format!("the expression is longer than the limit of {MAX_CHAIN} chained terms")));
        }
        if is_opener(token) {
            levels.push(Level::default());
        }
    }
    Ok(())
}

/// Respells the escapes of a string literal that Python and minijinja read differently.
fn python_escapes(literal: &str) -> String {
    let mut out = String::new();
    let mut joined_lines = 0;
    let mut rest = literal;
    while let Some((before, escaped)) = rest.split_once('\\') {
        out.push_str(before);
        let mut length = escaped.chars().next().map_or(0, char::len_utf8);
        let wide = escaped.get(1..9).and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
        match (&escaped[..length], wide) {
            ("/", _) => out.push_str("\\\\/"),
            ("a", _) => out.push_str("\\x07"),
            ("v", _) => out.push_str("\\x0b"),
            ("\n", _) => joined_lines += 1,
            ("U", Some(character)) => {
                out.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
                length = 9;
            }
            (other, _) => out.extend(["\\", other]),
        }
        rest = &escaped[length..];
    }
    out + rest + &"\n".repeat(joined_lines)
}
