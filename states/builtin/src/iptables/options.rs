//! Turns the free-form arguments of a rule into the words that iptables takes.

use brine_api::{Error, Result, fail};
use brine_proto::{Map, Value};

use crate::words::split;

/// The matches that take a `--name`, which a state spells `name_`.
const NAMED_MATCHES: [&str; 3] = ["pknock", "quota2", "recent"];

/// Whether the text starts with `!` or `not`, and the rest of it. A name such as `notes0` is not a negation.
fn negation(text: &str) -> (bool, &str) {
    let after_not = text.strip_prefix("not").filter(|rest| rest.starts_with(|c: char| c == ' ' || c.is_ascii_digit()));
    text.strip_prefix('!').or(after_not).map_or((false, text), |rest| (true, rest.trim_start()))
}

/// The word that a comment or a log prefix stands for. Salt reads the quotes in it as a shell would, after it has put
/// double quotes around a comment, or around a prefix that has a space. The word must be the same to find Salt's rules.
fn text_word(option: &str, text: &str) -> String {
    let is_wrapped = option == "comment" || text.contains(char::is_whitespace);
    let line = if is_wrapped { format!("\"{text}\"") } else { text.to_owned() };
    if let Ok([word]) = split(&line).as_deref() {
        return word.clone();
    }
    let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.filter(|inner| !inner.contains('"')).unwrap_or(text).to_owned()
}

struct Builder {
    given: Map,
    words: Vec<String>,
}

impl Builder {
    fn load(&mut self, module: &str) {
        if !self.words.windows(2).any(|pair| pair[0] == "-m" && pair[1] == module) {
            self.words.extend(["-m".into(), module.into()]);
        }
    }

    /// Adds the argument `key`, if it was given, as the option `option` of the match `module`.
    fn take(&mut self, key: &str, module: Option<&str>, option: &str) -> Result<()> {
        let Some(value) = self.given.remove(key) else { return Ok(()) };
        // A comment is the only one of these that can be empty without making the rule match more.
        if key != "comment" && (value.is_null() || value.as_str() == Some("")) {
            fail!("`{key}` has no value");
        }
        if let Some(module) = module {
            self.load(module);
        }
        self.add(option, &value)
    }

    fn add(&mut self, option: &str, value: &Value) -> Result<()> {
        let is_name = option.starts_with(|c: char| c.is_ascii_alphanumeric())
            && option.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_name {
            fail!("{option:?} cannot be the name of an option of iptables");
        }
        let flag = format!("{}{option}", if option.len() == 1 { "-" } else { "--" });
        let is_text = option == "comment" || option.ends_with("log-prefix");
        let items: Vec<String> = match value {
            Value::Map(_) | Value::Bytes(_) => fail!("`{option}` must be text or a list, not {}", value.kind()),
            Value::List(items) if items.is_empty() => fail!("`{option}` is an empty list"),
            Value::Null if option == "comment" => vec![value.to_string()],
            Value::Bool(true) if !is_text => Vec::new(),
            Value::Bool(false) if !is_text => fail!("`{option}` cannot be False; leave it out, or negate it with `!`"),
            _ => value.one_or_many().iter().map(Value::to_string).collect(),
        };
        if is_text {
            let text = items.join(",");
            if text.contains(['\n', '\r', '\0']) {
                fail!("`{option}` must be a single line");
            }
            self.words.extend([flag, text_word(option, &text)]);
            return Ok(());
        }
        let (negated, items): (Vec<bool>, Vec<&str>) = items.iter().map(|item| negation(item)).unzip();
        self.words.extend(negated.contains(&true).then(|| "!".to_owned()));
        self.words.push(flag);
        self.words.extend(split(&items.join(","))?);
        Ok(())
    }

    fn add_matches(&mut self, matches: &Value) -> Result<()> {
        let listed: Vec<String> = match matches {
            Value::Str(text) => text.split(',').map(str::to_owned).collect(),
            other => other.one_or_many().iter().map(Value::to_string).collect(),
        };
        for module in listed.iter().map(|module| module.trim()).filter(|module| !module.is_empty()) {
            self.words.push("-m".into());
            self.words.extend(split(module)?);
            if NAMED_MATCHES.contains(&module) {
                self.take("name_", None, "name")?;
            }
        }
        Ok(())
    }
}

/// Two rules are the same to iptables only if their matches are in the same order, so this order is Salt's.
pub(super) fn words(arguments: &Map) -> Result<Vec<String>> {
    if arguments.contains_key("state") {
        fail!("a rule cannot have the argument `state`\nhint: `connstate` matches the state of a connection");
    }
    let given = arguments.iter().filter(|(key, _)| !key.to_string().starts_with("__"));
    let mut rule = Builder { given: given.map(|(key, value)| (key.clone(), value.clone())).collect(), words: vec![] };
    let matches = rule.given.remove("match").unwrap_or_default();
    rule.take("if", None, "i")?;
    rule.take("of", None, "o")?;
    // The `policy` match has a `--proto` of its own.
    if matches.as_str() != Some("policy") {
        rule.take("proto", None, "p")?;
    }
    rule.take("protocol", None, "p")?;
    rule.add_matches(&matches)?;
    rule.take("proto", None, "proto")?;
    for set in rule.given.remove("match-set").unwrap_or_default().one_or_many() {
        rule.words.extend(["-m".into(), "set".into()]);
        rule.add("match-set", set)?;
    }
    rule.take("connstate", Some("state"), "state")?;
    rule.take("dport", None, "dport")?;
    rule.take("sport", None, "sport")?;
    rule.take("dports", Some("multiport"), "dports")?;
    rule.take("sports", Some("multiport"), "sports")?;
    rule.take("comment", Some("comment"), "comment")?;
    // Without a value, `set` is the switch of the `recent` match.
    if rule.given.get("set").is_some_and(|set| set.as_str().is_some_and(|set| !set.is_empty())) {
        rule.take("set", None, "match-set")?;
    }
    // iptables knows a target's options only once it has seen the target.
    for key in ["j", "jump", "target"] {
        if let Some(target) = rule.given.remove(key) {
            let target = target.as_str().filter(|target| !target.is_empty());
            rule.words.push("-j".into());
            rule.words.extend(split(target.ok_or_else(|| Error::new(format!("`{key}` must name a target")))?)?);
        }
    }
    for (option, value) in std::mem::take(&mut rule.given) {
        rule.add(&option.to_string(), &value)?;
    }
    Ok(rule.words)
}

/// The rules that iptables makes of one whose source or destination is a list: one for each pair, in the same order.
pub(super) fn for_each_address(words: &[String]) -> Vec<Vec<String>> {
    let mut rules = vec![words.to_vec()];
    for flags in [["-s", "--source", "--src"], ["-d", "--destination", "--dst"]] {
        // A negated list is left for iptables to refuse, because its single rules together would match every address.
        let is_list = |&index: &usize| {
            flags.contains(&&*words[index - 1]) && words[index].contains(',') && (index < 2 || words[index - 2] != "!")
        };
        let Some(index) = (1..words.len()).find(is_list) else { continue };
        let with =
            |rule: &[String], address: &str| [&rule[..index], &[address.trim().into()], &rule[index + 1..]].concat();
        rules = rules.iter().flat_map(|rule| words[index].split(',').map(|address| with(rule, address))).collect();
    }
    rules
}
