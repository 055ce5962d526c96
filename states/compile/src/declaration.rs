//! What stands under a state's ID, read from loose data into declarations.

use brine_proto::{Diagnostic, Location, Value, map};
use brine_render::{Document, Mark};

use crate::reference::is_requisite;

#[derive(Clone, Debug)]
pub(crate) struct Argument {
    pub(crate) name: String,
    pub(crate) value: Value,
    pub(crate) location: Location,
}

/// One state module's part of an ID.
#[derive(Clone, Debug, Default)]
pub(crate) struct Declaration {
    pub(crate) module: String,
    /// Only an `extend` may leave it out.
    pub(crate) function: Option<String>,
    pub(crate) arguments: Vec<Argument>,
    /// The order that its place in the files gives it, unless one is written.
    pub(crate) position: Option<i64>,
    pub(crate) location: Location,
}

impl Declaration {
    /// The last argument of that name, which is the one that counts.
    pub(crate) fn argument(&self, name: &str) -> Option<&Value> {
        self.arguments.iter().rev().find(|argument| argument.name == name).map(|argument| &argument.value)
    }

    /// The list that high data shows.
    pub(crate) fn to_value(&self) -> Value {
        let arguments = self.arguments.iter().map(|argument| map! {&argument.name => argument.value.clone()}.into());
        let position = self.position.map(|position| map! {"order" => position}.into());
        arguments.chain(self.function.as_ref().map(Value::from)).chain(position).collect()
    }
}

pub(crate) struct BodyReader<'a> {
    pub(crate) document: &'a Document,
    pub(crate) id: &'a str,
    pub(crate) needs_function: bool,
    pub(crate) diagnostics: Vec<Diagnostic>,
}

impl BodyReader<'_> {
    fn refuse(&mut self, problem: &str, hint: &str, mark: &Mark) {
        let error = Diagnostic::error(format!("the state `{}` {problem}", self.id));
        self.diagnostics.push(error.at(self.document.locate(mark)).with_hint(hint));
    }

    pub(crate) fn read(&mut self, body: Value, mark: &Mark) -> Vec<Declaration> {
        let mut entries: Vec<(String, Value, &Mark)> = match body {
            Value::Str(short) if short.contains('.') => vec![(short, Value::List(Vec::new()), mark)],
            Value::Map(map) => map
                .into_iter()
                .enumerate()
                .map(|(index, (key, value))| (key.to_string(), value, mark.child(index)))
                .collect(),
            other => {
                let problem = format!("holds {}, not a state function", other.kind());
                self.refuse(&problem, "indent a function such as `pkg.installed` under the ID", mark);
                return Vec::new();
            }
        };
        // Salt numbers `module:` declarations before `module.function:` ones.
        entries.sort_by_key(|(key, ..)| key.contains('.'));
        let mut declarations: Vec<Declaration> = Vec::new();
        for (key, arguments, mark) in entries.into_iter().filter(|(key, ..)| !key.starts_with("__")) {
            if is_requisite(&key) {
                self.misplaced_requisite(&key, mark);
                continue;
            }
            let declaration = self.declaration(&key, arguments, mark);
            if declarations.iter().any(|earlier| earlier.module == declaration.module) {
                let problem = format!("has two functions of the module `{}`", declaration.module);
                self.refuse(&problem, "give each its own ID, and the same `name` if need be", mark);
            } else {
                declarations.push(declaration);
            }
        }
        declarations
    }

    /// Salt 3007 passes over a `require` or a `watch` that stands beside the function, so working trees have them.
    fn misplaced_requisite(&mut self, key: &str, mark: &Mark) {
        let message = format!("the state `{}` has `{key}` beside its function, where it has no effect", self.id);
        let diagnostic =
            if matches!(key, "require" | "watch") { Diagnostic::warning(message) } else { Diagnostic::error(message) };
        let hint = format!("indent it among the function's arguments, as `- {key}:`");
        self.diagnostics.push(diagnostic.at(self.document.locate(mark)).with_hint(hint));
    }

    fn declaration(&mut self, key: &str, arguments: Value, mark: &Mark) -> Declaration {
        let (module, function) = key.split_once('.').map_or((key, None), |(module, function)| (module, Some(function)));
        let mut declaration = Declaration {
            module: module.to_owned(),
            function: function.map(str::to_owned),
            location: self.document.locate(mark),
            ..Declaration::default()
        };
        match arguments {
            Value::List(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.item(&mut declaration, item, mark.child(index));
                }
                if self.needs_function && declaration.function.is_none() {
                    self.refuse(&format!("names no function of `{module}`"), "write `module.function`", mark);
                }
            }
            Value::Null => {
                let problem = format!("has a colon after `{key}` but no arguments");
                self.refuse(&problem, &format!("drop the colon, or write `{key}: []`"), mark);
            }
            other => {
                let problem = format!("has {} under `{key}`, not a list of arguments", other.kind());
                self.refuse(&problem, "start each argument with a dash and a space: `- name: value`", mark);
            }
        }
        declaration
    }

    fn item(&mut self, declaration: &mut Declaration, item: Value, mark: &Mark) {
        match (item, &declaration.function) {
            (Value::Map(arguments), _) => {
                for (index, (name, value)) in arguments.into_iter().enumerate() {
                    let name = if let Value::Str(name) = name { name } else { name.to_string() };
                    if name == "names" && value.is_truthy() && value.as_list().is_none() {
                        self.refuse(
                            &format!("has {} as `names`, not a list", value.kind()),
                            "use `name` for one",
                            mark,
                        );
                    }
                    declaration.arguments.push(Argument {
                        name,
                        value,
                        location: self.document.locate(mark.child(index)),
                    });
                }
            }
            (Value::Str(function), None) if !function.trim().contains(' ') => declaration.function = Some(function),
            (Value::Str(text), _) => {
                let problem = format!("has `{text}` where an argument is expected");
                self.refuse(&problem, "an argument needs a colon and a space: `- name: value`", mark);
            }
            (Value::Null, _) => {}
            (other, _) => {
                let message = format!("the state `{}` has {} as an argument, which is ignored", self.id, other.kind());
                self.diagnostics.push(Diagnostic::warning(message).at(self.document.locate(mark)));
            }
        }
    }
}
