//! Answers to the questions that Debian's packages ask.

use brine_api::arguments::Word;
use brine_api::source::{Source, Variables};
use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::packages::stanzas;
use brine_host::program::Tool;
use brine_proto::{Map, Value};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Set>::new("debconf.set", "name: postfix, data: {postfix/mailname: {type: string, value: example.com}}")
        .by_position("data"),
    &Declared::<SetFile>::new("debconf.set_file", "name: answers, source: 'salt://postfix/answers'")
        .by_position("source template context defaults"),
];

/// Read as files, because the tools hide passwords and take a lock.
const DATABASES: [&str; 2] = ["/var/cache/debconf/config.dat", "/var/cache/debconf/passwords.dat"];

/// The package, the question, its type and the answer.
type Selection = [String; 4];

struct Facts {
    selections: Vec<Selection>,
    database: String,
    setter: Tool,
}

impl Facts {
    fn gather(host: &ReadHandle, selections: Vec<Selection>) -> Result<Self> {
        let files = DATABASES
            .iter()
            .map(|path| Ok(host.read_system_file(path)?.unwrap_or_default()))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self { selections, database: files.join("\n\n"), setter: host.tool("debconf-set-selections")? })
    }

    fn plan(self) -> Result<Plan> {
        let (mut input, mut changes) = (String::new(), Map::new());
        for (at, selection @ [_, question, kind, answer]) in self.selections.iter().enumerate() {
            let replaces = |later: &Selection| later[1] == *question && (later[2] == "seen") == (kind == "seen");
            if self.selections[at + 1..].iter().any(replaces) {
                continue;
            }
            if selection[..3].iter().any(|word| word.is_empty() || word.contains(char::is_whitespace))
                || answer.contains(['\n', '\r'])
                || answer.ends_with('\\')
            {
                fail!("the answer to {question:?} must have a type, and fit on one line");
            }
            let record = stanzas(&self.database).find(|field| field("Name") == Some(question));
            let current = match record {
                Some(field) if kind == "seen" => {
                    Some(field("Flags").is_some_and(|flags| flags.contains("seen")).to_string())
                }
                record => record.map(|field| field("Value").unwrap_or_default().to_owned()),
            };
            if current.as_deref() != Some(answer.trim()) {
                input = input + &selection.join(" ") + "\n";
                changes.insert(question, if kind == "password" { "(password hidden)" } else { answer });
            }
        }
        let plan = Plan::new("The debconf database", "updated");
        Ok(if changes.is_empty() { plan } else { plan.with(self.setter.with::<&str>([]).input(input), changes) })
    }
}

arguments! {
    /// Answers a package's questions, typically before it is installed.
    struct Set {
        /// The package.
        name: Word,
        /// Each question, with its `type` and `value`.
        data: Map,
    }
}

impl State for Set {
    type Facts = Facts;

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let selection = |(question, given): (&Value, &Value)| {
            let text = |value: &Value| value.as_bool().map_or_else(|| value.to_string(), |flag| flag.to_string());
            let answer =
                given.get("value").map(|value| value.one_or_many().iter().map(text).collect::<Vec<_>>().join(", "));
            [
                self.name.to_string(),
                question.to_string(),
                given.get("type").map(text).unwrap_or_default(),
                answer.unwrap_or_default(),
            ]
        };
        Facts::gather(host, self.data.iter().map(selection).collect())
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        facts.plan()
    }
}

arguments! {
    /// Takes answers from a file in the format of `debconf-set-selections`.
    struct SetFile {
        /// The file.
        source: Source,
        /// Render it with this engine: `jinja` or `tera`.
        template: Option<Word>,
        variables: Variables,
    }
}

impl State for SetFile {
    type Facts = Facts;

    fn takes_variables(&mut self) -> Option<&mut Variables> {
        self.template.as_ref().and(Some(&mut self.variables))
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![self.variables.check_template(
            host,
            self.template.as_deref(),
            std::slice::from_ref(&self.source),
            Map::new(),
        )]
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let content = self.variables.render_file(
            host,
            self.template.as_deref(),
            host.fetch_unverified(&self.source)?,
            &self.source,
            Map::new(),
        )?;
        let text = content.load_text()?.replace("\\\n", "");
        let selection = |mut rest: &str| {
            std::array::from_fn(|index| {
                let (word, after) = rest.split_once([' ', '\t']).filter(|_| index < 3).unwrap_or((rest, ""));
                rest = after.trim_start();
                word.to_owned()
            })
        };
        Facts::gather(
            host,
            text.lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .map(selection)
                .collect(),
        )
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        facts.plan()
    }
}
