//! Renders a file with variables that a stranger has chosen, so that they cannot change its structure.
//!
//! Whatever the template prints of those variables is withheld, and a placeholder is written instead. The text is parsed
//! as YAML with the placeholders in it, and only then are they filled in. In between, the caller can see exactly where
//! the stranger's text would go.

use brine_proto::{Diagnostic, Location, Map, Value};

use crate::document::Document;
use crate::pipeline::{shebang_of, trace_back};
use crate::{Language, Origin, RenderContext, Script, jinja, source, yaml};

/// A placeholder is a number between these two characters, which Unicode leaves to private use.
const OPEN: char = '\u{f8f0}';
const CLOSE: char = '\u{f8f1}';

pub struct Withheld {
    pub text: String,
    /// The data that the text is the JSON or YAML of, with placeholders of its own.
    pub(crate) data: Option<Value>,
    /// Whether the text went through the filter `quote`.
    pub is_shell_quoted: bool,
}

impl Withheld {
    pub(crate) fn text(text: String) -> Self {
        Self { text, data: None, is_shell_quoted: false }
    }
}

#[derive(Default)]
pub struct Placeholders(Vec<Withheld>);

pub fn has_placeholder(text: &str) -> bool {
    text.contains(OPEN)
}

/// Whether the text is one placeholder, and nothing else.
pub(crate) fn is_placeholder(text: &str) -> bool {
    text.strip_prefix(OPEN).and_then(number_in).is_some_and(|(_, rest)| rest.is_empty())
}

fn map_texts(value: &Value, change: &impl Fn(&str) -> Value) -> Value {
    match value {
        Value::Str(text) => change(text),
        Value::List(items) => items.iter().map(|item| map_texts(item, change)).collect(),
        Value::Map(entries) => {
            Value::Map(entries.iter().map(|(key, value)| (map_texts(key, change), map_texts(value, change))).collect())
        }
        other => other.clone(),
    }
}

/// The number that `text` begins with, and what follows the end of its placeholder.
fn number_in(text: &str) -> Option<(usize, &str)> {
    text.split_once(CLOSE).and_then(|(number, rest)| Some((number.parse().ok()?, rest)))
}

impl Placeholders {
    pub(crate) fn add(&mut self, withheld: Withheld) -> String {
        self.0.push(withheld);
        format!("{OPEN}{}{CLOSE}", self.0.len() - 1)
    }

    fn find<'a>(&self, after_open: &'a str) -> Option<(&Withheld, &'a str)> {
        number_in(after_open).and_then(|(number, rest)| Some((self.0.get(number)?, rest)))
    }

    /// What each placeholder in `text` stands for, with all that comes before it.
    pub fn within<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (&'a str, &'a Withheld)> {
        text.match_indices(OPEN).filter_map(|(at, open)| Some((&text[..at], self.find(&text[at + open.len()..])?.0)))
    }

    pub fn fill_in_text(&self, text: &str) -> String {
        let mut parts = text.split(OPEN);
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match self.find(part) {
                Some((withheld, rest)) => filled.extend([&withheld.text, rest]),
                None => filled.extend([OPEN].into_iter().chain(part.chars())),
            }
        }
        filled
    }

    pub fn fill_in(&self, value: &Value) -> Value {
        map_texts(value, &|text| self.fill_in_text(text).into())
    }

    /// Puts data in place of each text that is nothing but its placeholder. The texts in that data stay withheld.
    pub fn unfold(&self, value: &Value) -> Value {
        map_texts(value, &|text| match text.strip_prefix(OPEN).and_then(|part| self.find(part)) {
            Some((Withheld { data: Some(data), .. }, "")) => data.clone(),
            _ => text.into(),
        })
    }

    /// Data that the template wrote between quotes, or in a block scalar, is meant as text.
    pub(crate) fn keep_quoted_as_text(&mut self, rendered: &str) {
        let opens_text = |before: &str| {
            before.ends_with(['\'', '"']) || ["|-", ">-"].iter().any(|header| before.trim_end().ends_with(header))
        };
        for (at, _) in rendered.match_indices(OPEN).filter(|(at, _)| opens_text(&rendered[..*at])) {
            if let Some(withheld) = number_in(&rendered[at + OPEN.len_utf8()..]).and_then(|(it, _)| self.0.get_mut(it))
            {
                withheld.data = None;
            }
        }
    }
}

impl RenderContext {
    /// Every text in `variables` is withheld, unless it is one of `trusted`. A `#!py` file builds its data itself, and
    /// so gets no placeholders.
    pub fn render_untrusted(
        &self,
        source: &[u8],
        origin: Origin<'_>,
        variables: &Map,
        trusted: Vec<String>,
    ) -> Result<(Value, Placeholders), Vec<Diagnostic>> {
        let text = source::decode(source, origin.path).map_err(|error| vec![error])?;
        let shebang = shebang_of(text);
        match shebang.unwrap_or("jinja|yaml").replace(char::is_whitespace, "").as_str() {
            "jinja|yaml" | "yaml_jinja" => {}
            "py" => {
                let script = Script { is_written: true, ..self.script(Language::Python, text, origin, variables) };
                return Ok((self.functions.run_python(&script).map_err(|error| vec![error])?, Placeholders::default()));
            }
            "yaml" | "json" => {
                return Ok((self.render_data(source, origin, variables)?.value, Placeholders::default()));
            }
            other => {
                let error = Diagnostic::error(format!("`{other}` cannot keep an event's text from changing the file"));
                let place = Location { file: origin.path.to_owned(), line: 1, column: 0 };
                return Err(vec![error.with_hint("write it for `jinja|yaml` or `py`").at(place)]);
            }
        }
        let template = &text[shebang.map_or(0, |line| line.len() + 2)..];
        let (rendered, lines, mut placeholders) =
            jinja::render_untrusted(self, template, origin, variables, trusted).map_err(|error| vec![error])?;
        placeholders.keep_quoted_as_text(&rendered);
        let document = Document { file: origin.path.to_owned(), line_maps: vec![lines], ..Document::default() };
        let shown = rendered.replace(OPEN, "<event text ").replace(CLOSE, ">");
        let (value, _) = yaml::load_marked(&rendered).map_err(|errors| {
            errors.into_iter().map(|error| trace_back(error, &document, text, &shown)).collect::<Vec<_>>()
        })?;
        Ok((placeholders.unfold(&value), placeholders))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use brine_proto::{Arguments, map};
    use brine_tree::MemoryTree;

    use super::*;
    use crate::{Functions, Renderer};

    const HOSTILE: &str = "x' \"}]\nevil: {{ 1 + 1 }} # \u{f8f0}0\u{f8f1}";

    struct Echo;

    impl Functions for Echo {
        fn call(&self, _: &str, arguments: Arguments) -> Result<Value, String> {
            Ok(map! {"first" => arguments.positional[0].clone()}.into())
        }

        fn exists(&self, _: &str) -> bool {
            true
        }
    }

    fn render(template: &str) -> Result<(Value, Placeholders), Vec<Diagnostic>> {
        let nothing = Arc::new(Value::Map(Map::new()));
        let context = RenderContext {
            renderer: Renderer::new(Arc::new(MemoryTree::default())),
            grains: nothing.clone(),
            pillar: nothing.clone(),
            opts: nothing,
            functions: Arc::new(Echo),
            default_pipeline: String::new(),
        };
        let data = map! {"id" => "web1", "text" => HOSTILE, "role" => "db", "n" => 5, "tag" => "a/web1/b"};
        let origin = Origin { saltenv: "base", path: "r.sls", sls: "" };
        context.render_untrusted(template.as_bytes(), origin, &map! {"data" => data}, vec!["web1".to_owned()])
    }

    #[test]
    fn untrusted_text_arrives_whole_and_adds_no_key_however_it_is_printed() {
        for template in [
            "a: {{ data.text }}",
            "a: '{{ data.text }}'",
            "a: \"{{ data['text'] }}\"",
            "a: |-\n  {{ data.get('text') }}",
            "{a: {{ data.text | json }} }",
            "a: {{ data.text | yaml_dquote }}",
            "a: {{ ('<' ~ data.text)[1:] }}",
            "a: {{ '%s' % data.text }}",
            "a: {{ '{}'.format(data.text) }}",
            "a: {{ data.text | list | join }}",
            "a: {% for c in data.text %}{{ c }}{% endfor %}",
            "a: {{ (data | json | load_json).text }}",
            "{% set kept = salt['test.arg'](data.text) %}a: {{ kept.first }}",
            "{% set l = [] %}{% do l.append(data.text) %}a: {{ l[0] }}",
            "{% set t %}{{ data.text }}{% endset %}a: {{ t if t == data.text }}",
            "{% macro m(v) %}a: {{ v }}{% endmacro %}{{ m(data.text) }}",
            "a: {% filter trim %}{{ data.text }}{% endfilter %}",
            "{% for key in {data.text: 1} %}a: {{ key }}{% endfor %}",
            "{{ {'a': data.text} | yaml(False) | indent(2) }}",
            "{{ {'a': data.text} }}",
            "a: |-\n  {{ data.text | indent(2) }}",
            "{% macro m(v) %}\na: {{ v }}\n{% endmacro %}{{ m(data.text) | trim | indent(2, True) }}",
            "{% load_yaml as p %}a: {{ data.text }}{% endload %}{{ p | json }}",
            "{% load_json as p %}{\"a\": {{ data.text | json }} }{% endload %}a: {{ p.a }}",
            "{% load_yaml as l %}- {{ data.text }}{% endload %}{% for v in l %}a: {{ v }}{% endfor %}",
        ] {
            let (value, placeholders) = render(template).unwrap_or_else(|errors| panic!("{template}: {errors:?}"));
            assert!(has_placeholder(value.get("a").unwrap().as_str().unwrap()), "{template}");
            assert_eq!(placeholders.fill_in(&value), map! {"a" => HOSTILE}.into(), "{template}");
        }
    }

    #[test]
    fn what_the_file_itself_says_is_not_withheld_even_if_untrusted_text_chose_it() {
        for (template, wanted) in [
            ("{{ data.id }}", "web1"),
            ("{{ 'x-' ~ data.get('id') | upper }}", "x-WEB1"),
            ("{{ data.tag.split('/')[1] }}", "web1"),
            ("{{ {'db': 'db*'}[data.role] }}", "db*"),
            ("{{ 'db*' if data.role == 'db' else 'web*' }}", "db*"),
            ("{% for role in ['web', 'db'] if role == data.role %}{{ role }}{{ data.n }}{% endfor %}", "db5"),
        ] {
            assert_eq!(render(template).unwrap().0, wanted.into(), "{template}");
        }
    }

    #[test]
    fn serialized_data_between_quotes_stays_text() {
        let (value, placeholders) = render("a: '{{ [data.role] | json }}'\nb: {{ [data.role] | json }}").unwrap();
        let (block, within_it) = render("a: |-\n  {{ [data.role] | json }}").unwrap();
        assert_eq!(within_it.fill_in(&block), map! {"a" => "[\"db\"]"}.into());
        assert_eq!(placeholders.fill_in(&value), map! {"a" => "[\"db\"]", "b" => vec!["db"]}.into());
    }

    #[test]
    fn untrusted_text_is_never_run() {
        for (template, cause) in [
            ("{{ salt['slsutil.renderer'](string=data.text) }}", "would run text from the event"),
            ("{{ salt.cmd.run('echo ' ~ data.text) }}", "would run text from the event"),
            ("{{ salt[data.role].ping() }}", "cannot name a function"),
            ("{% include data.role %}", "cannot name a template"),
            ("#!tera|yaml\na: b", "cannot keep an event's text"),
        ] {
            assert!(render(template).err().unwrap()[0].to_string().contains(cause), "{template}");
        }
    }
}
