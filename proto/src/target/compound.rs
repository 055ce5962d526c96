//! The parser of compound expressions and nodegroups.

use std::iter::Peekable;
use std::str::SplitWhitespace;

use super::data::{Comparison, DataPattern};
use super::{Node, Nodegroups, TargetError, TargetKind, prefix_regex, subnet};
use crate::Value;
use crate::job::HIDDEN;

const MAX_DEPTH: usize = 64;
/// Terms are counted after nodegroups expand, since a few groups that each name the next twice grow exponentially.
const MAX_TERMS: usize = 20_000;

type Words<'a> = Peekable<SplitWhitespace<'a>>;
type Parsed = Result<Node, TargetError>;

pub(super) struct Parser<'a> {
    nodegroups: &'a Nodegroups,
    open_groups: Vec<String>,
    depth: usize,
    terms: usize,
}

impl<'a> Parser<'a> {
    pub(super) fn new(nodegroups: &'a Nodegroups) -> Self {
        Self { nodegroups, open_groups: Vec::new(), depth: 0, terms: 0 }
    }

    pub(super) fn single(&mut self, kind: TargetKind, text: &str, delimiter: &str) -> Parsed {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(TargetError(format!("the target has more than {MAX_TERMS} terms")));
        }
        let data = |comparison| DataPattern::parse(text, delimiter, comparison);
        // The usual errors quote the pattern, which may be a secret.
        let in_pillar = |comparison| {
            let form = if text.contains(delimiter) {
                "a valid regular expression".to_owned()
            } else {
                format!("the form key{delimiter}value")
            };
            data(comparison).map_err(|_| TargetError(format!("a pillar target needs {form}")))
        };
        Ok(match kind {
            TargetKind::Glob => Node::Glob(text.to_owned()),
            TargetKind::Pcre => Node::Regex(prefix_regex(text, false)?),
            TargetKind::List => {
                Node::List(text.split([',', ' ', '\n']).filter(|id| !id.is_empty()).map(str::to_owned).collect())
            }
            TargetKind::Grain => Node::Grain(data(Comparison::Glob)?),
            TargetKind::GrainPcre => Node::Grain(data(Comparison::Regex)?),
            TargetKind::Pillar => Node::Pillar(in_pillar(Comparison::Glob)?),
            TargetKind::PillarPcre => Node::Pillar(in_pillar(Comparison::Regex)?),
            TargetKind::PillarExact => Node::Pillar(in_pillar(Comparison::Exact)?),
            TargetKind::Ipcidr => Node::Subnet(subnet(text)?),
            TargetKind::Nodegroup => self.nodegroup(text)?,
            TargetKind::Compound => self.compound(text)?,
        })
    }

    fn nodegroup(&mut self, name: &str) -> Parsed {
        let definition =
            self.nodegroups.get(name).ok_or_else(|| TargetError(format!("there is no nodegroup `{name}`")))?;
        if self.open_groups.iter().any(|open| open == name) {
            return Err(TargetError(format!("the nodegroup `{name}` includes itself")));
        }
        let words: Vec<String> = definition.one_or_many().iter().map(Value::to_string).collect();
        let is_bare = |word: &String| !word.contains(['@', ' ']) && !is_operator(word);
        if words.iter().all(is_bare) {
            self.terms += words.len();
            return Ok(Node::Any(words.into_iter().map(Node::Glob).collect()));
        }
        self.open_groups.push(name.to_owned());
        let node = self.compound(&words.join(" "));
        self.open_groups.pop();
        node
    }

    fn compound(&mut self, text: &str) -> Parsed {
        let mut words = text.split_whitespace().peekable();
        let node = self.any(&mut words)?;
        match words.next() {
            None => Ok(node),
            Some(word) => {
                let shown = super::shown(TargetKind::Compound, text);
                let word = if shown.split_whitespace().any(|kept| kept == word) { word } else { HIDDEN };
                Err(TargetError(format!("expected `and` or `or` before `{word}` in the target `{shown}`")))
            }
        }
    }

    fn any(&mut self, words: &mut Words<'_>) -> Parsed {
        let mut nodes = vec![self.all(words)?];
        while words.next_if_eq(&"or").is_some() {
            nodes.push(self.all(words)?);
        }
        Ok(Node::Any(nodes))
    }

    fn all(&mut self, words: &mut Words<'_>) -> Parsed {
        let mut nodes = vec![self.term(words)?];
        // `a not b` is short for `a and not b`.
        while words.next_if_eq(&"and").is_some() || words.peek() == Some(&"not") {
            nodes.push(self.term(words)?);
        }
        Ok(Node::All(nodes))
    }

    fn term(&mut self, words: &mut Words<'_>) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(TargetError(format!("the target is nested more than {MAX_DEPTH} deep")));
        }
        let node = match words.next() {
            None => return Err(TargetError("the target ends where a term is expected".into())),
            Some("not") => Node::Not(Box::new(self.term(words)?)),
            Some("(") => {
                let inner = self.any(words)?;
                let unclosed = || TargetError("the target lacks a `)`; parentheses need spaces around them".into());
                words.next_if_eq(&")").ok_or_else(unclosed)?;
                inner
            }
            Some(word) if is_operator(word) => {
                return Err(TargetError(format!("the target has `{word}` where a term is expected")));
            }
            Some(word) => self.word(word)?,
        };
        self.depth -= 1;
        Ok(node)
    }

    fn word(&mut self, word: &str) -> Parsed {
        let Some((prefix, text)) = word.split_once('@') else { return self.glob(word) };
        let mut characters = prefix.chars();
        let letter = characters.next();
        let delimiter = characters.as_str();
        let kind = match (letter, delimiter.chars().count()) {
            (Some('G'), 0 | 1) => TargetKind::Grain,
            (Some('P'), 0 | 1) => TargetKind::GrainPcre,
            (Some('I'), 0 | 1) => TargetKind::Pillar,
            (Some('J'), 0 | 1) => TargetKind::PillarPcre,
            (Some('E'), 0) => TargetKind::Pcre,
            (Some('L'), 0) => TargetKind::List,
            (Some('S'), 0) => TargetKind::Ipcidr,
            (Some('N'), 0) => TargetKind::Nodegroup,
            (Some('A'..='Z'), 0) => return Err(TargetError(format!("`{prefix}@` is not a kind of target"))),
            _ => return self.glob(word),
        };
        self.single(kind, text, if delimiter.is_empty() { ":" } else { delimiter })
    }

    fn glob(&mut self, word: &str) -> Parsed {
        // No id has a parenthesis, so `not (a or b)` would quietly match every minion.
        if word.starts_with('(') || word.ends_with(')') {
            let word = super::shown(TargetKind::Compound, word);
            return Err(TargetError(format!("parentheses need spaces around them, unlike in `{word}`")));
        }
        self.single(TargetKind::Glob, word, ":")
    }
}

pub(super) fn is_operator(word: &str) -> bool {
    matches!(word, "and" | "or" | "not" | "(" | ")")
}
