use std::fmt::Write;

use brine_api::arguments::{AbsolutePath, Field, Fields, Reader};
use brine_api::files::Ownership;
use brine_api::text::{Encoding, Unencodable};
use brine_api::{Error, Plan, ReadHandle, Resource, Result, State, Supplied, arguments, choice, fail};
use brine_host::files::Mode;
use brine_proto::{Map, Value};
use brine_render::{json, yaml};

use super::ini::Ini;
use super::install::{Installation, Reporting, Validation};

choice! {
    enum Format { Yaml = "yaml", Json = "json", Toml = "toml", Ini = "configparser", KeyValue = "keyvalue" }
}

arguments! {
    struct Options {
        indent: Option<u32> = 2,
        width: u32 = 80,
        sort_keys: bool = true,
        default_flow_style: Option<bool> = false,
        allow_unicode: Option<bool>,
        explicit_start: bool,
        explicit_end: bool,
        ensure_ascii: bool,
        separators: Vec<String>,
        separator: String = "=",
        line_ending: String = "\n",
        quoting: bool = true,
    }
}

arguments! {
    /// Writes data to a file as YAML, JSON, TOML, INI or `key=value` lines.
    pub(super) struct Serialize {
        /// The file.
        name: AbsolutePath,
        /// The data.
        dataset: Value,
        /// The pillar key that holds the data.
        dataset_pillar: Option<String>,
        /// The format. Absent: YAML.
        serializer: Option<Format>,
        /// An older name of `serializer`.
        formatter: Option<Format>,
        /// For YAML: `indent`, `width`, `sort_keys`, `default_flow_style`, `allow_unicode`, `explicit_start`,
        /// `explicit_end`. For JSON: `indent`, `sort_keys`, `ensure_ascii`, `separators`. For `keyvalue`:
        /// `separator`, `line_ending`, `quoting`.
        serializer_opts: Map,
        /// For `keyvalue`: `separator`.
        deserializer_opts: Map,
        /// Lay the data over what the file holds.
        merge_if_exists: bool,
        ownership: Ownership,
        /// The mode.
        mode: Option<Mode>,
        /// Make the folders above it.
        makedirs: bool,
        /// Make the file if it is missing.
        create: bool = true,
        /// The encoding. Absent: UTF-8.
        encoding: Option<Encoding>,
        /// What becomes of a character that the encoding lacks.
        encoding_errors: Unencodable = "strict",
        reporting: Reporting,
        validation: Validation,
    }
}

fn options(argument: &str, given: &Map) -> Result<Options> {
    let mut reader = Reader::new(argument, given);
    let options = Options::take(&mut reader, "", None)?;
    match reader.left_over().next() {
        Some((key, _)) => {
            let known: Vec<_> = Options::parameters().iter().map(|parameter| parameter.name).collect();
            fail!("Brine does not support `{key}` in `{argument}`, only {}", known.join(", "))
        }
        None => Ok(options),
    }
}

impl Serialize {
    fn format(&self) -> Format {
        self.serializer.or(self.formatter).unwrap_or(Format::Yaml)
    }

    fn parse(&self, text: &str) -> Result<Value> {
        Ok(match self.format() {
            Format::Yaml => yaml::load(text)?,
            Format::Json => json::load(text)?,
            Format::Toml => toml::from_str(text).map_err(|cause| Error::new(cause.to_string()))?,
            Format::Ini => Ini::parse(text, "=").to_map().into(),
            Format::KeyValue => {
                let separator = options("deserializer_opts", &self.deserializer_opts)?.separator;
                let settings = || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
                if settings().any(|line| !line.contains(&separator)) {
                    fail!("a line has no `{separator}`, and would be lost");
                }
                let pairs = settings().filter_map(|line| line.split_once(&separator));
                pairs
                    .map(|(key, value)| (key.trim(), yaml::load(value).unwrap_or_else(|_| value.into())))
                    .collect::<Map>()
                    .into()
            }
        })
    }

    fn dump(&self, data: &Value) -> Result<String> {
        let options = options("serializer_opts", &self.serializer_opts)?;
        let (sort_keys, indent) = (options.sort_keys, options.indent.map(|indent| indent.min(64) as usize));
        let mapping = |data: &Value| {
            data.as_map()
                .cloned()
                .ok_or_else(|| Error::new(format!("this format needs a mapping, not {}", data.kind())))
        };
        let mut text = String::new();
        match self.format() {
            Format::Yaml => {
                let style = options
                    .default_flow_style
                    .map_or(yaml::Style::Mixed, |flow| if flow { yaml::Style::Flow } else { yaml::Style::Block });
                let Options { explicit_start, explicit_end, .. } = options;
                let (indent, width) = (indent.unwrap_or(2), options.width as usize);
                let allow_unicode = options.allow_unicode.unwrap_or(self.encoding.is_some());
                text = yaml::dump(
                    data,
                    &yaml::DumpOptions { style, sort_keys, indent, width, allow_unicode, explicit_start, explicit_end },
                );
                if let Some(scalar) = text.strip_suffix("...\n").filter(|rest| !explicit_end && rest.ends_with('\n')) {
                    text.truncate(scalar.len());
                }
            }
            Format::Json => {
                let separators = Some(if let [item, key] = &options.separators[..] {
                    (item.clone(), key.clone())
                } else {
                    (",".into(), ": ".into())
                });
                text = json::dump(
                    data,
                    &json::DumpOptions { indent, sort_keys, ensure_ascii: options.ensure_ascii, separators },
                ) + "\n";
            }
            Format::Toml => {
                text = toml::to_string(data)
                    .map_err(|cause| Error::new(format!("cannot write the data as TOML: {cause}")))?;
            }
            Format::Ini => {
                for (section, settings) in mapping(data)? {
                    let _ = writeln!(text, "[{section}]");
                    for (key, value) in mapping(&settings)? {
                        let _ = writeln!(
                            text,
                            "{} = {}",
                            key.to_string().to_lowercase(),
                            value.to_string().replace('\n', "\n\t")
                        );
                    }
                    text.push('\n');
                }
                text.push('\n');
            }
            Format::KeyValue => {
                for (key, value) in mapping(data)? {
                    let quote = if options.quoting && value.as_str().is_some() { "'" } else { "" };
                    let _ = write!(text, "{key}{}{quote}{value}{quote}{}", options.separator, options.line_ending);
                }
            }
        }
        Ok(text)
    }
}

impl Serialize {
    fn data(&self, host: &ReadHandle) -> Result<Value> {
        let Some(key) = &self.dataset_pillar else { return Ok(self.dataset.clone()) };
        let found = host.context.pillar()?.traverse(key, ":").cloned();
        found.ok_or_else(|| Error::new(format!("the pillar key {key} does not exist")))
    }
}

impl State for Serialize {
    /// `None` for a missing file that is not to be made.
    type Facts = Option<Installation>;
    const OWNS: &[&str] = &["check_cmd"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.dataset.is_null() == self.dataset_pillar.is_none() {
            fail!("one of `dataset` and `dataset_pillar` must be given");
        }
        if self.serializer.is_some() && self.formatter.is_some() {
            fail!("only one of `serializer` and `formatter` may be given");
        }
        options("serializer_opts", &self.serializer_opts).map(drop)
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![self.data(host).and_then(|data| self.dump(&data)).map(|text| host.supply(Supplied::new(&self.name, text)))]
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Installation>> {
        let path_info = host.inspect(&self.name)?;
        if path_info.entry.is_none() && !self.create {
            return Ok(None);
        }
        let mut data = self.data(host)?;
        let mut settled = false;
        if self.merge_if_exists && path_info.is_file() {
            let text = host.encoded_file(&self.name, self.encoding)?.text;
            let old = if text.trim().is_empty() {
                Value::Null
            } else {
                self.parse(&text).map_err(|cause| Error::cannot("merge into", &*self.name, cause))?
            };
            // All keys read from the file are text, so a numeric key must become text to match.
            match (self.format(), &mut data) {
                (Format::Json | Format::Ini, _) => data = self.parse(&self.dump(&data)?)?,
                (Format::KeyValue, Value::Map(map)) => {
                    *map = std::mem::take(map).into_iter().map(|(key, value)| (key.to_string(), value)).collect();
                }
                _ => {}
            }
            if let (Value::Map(old), Value::Map(new)) = (&old, &mut data) {
                let given = std::mem::replace(new, old.clone());
                new.merge(given);
            }
            settled = old == data;
        }
        let encode = || self.encoding.unwrap_or(Encoding::UTF8).encode(&self.dump(&data)?, self.encoding_errors);
        let content = (!settled).then(encode).transpose()?.map(Into::into);
        self.reporting
            .compare(host, path_info, content, self.ownership.look_up(host)?.with_mode(self.mode), false)
            .map(Some)
    }

    fn plan(&self, installation: Option<Installation>) -> Result<Plan> {
        let Some(installation) = installation else {
            return Ok(Plan::nothing(format!("File {} is missing, and `create` is off", self.name)));
        };
        let mut plan = Plan::new(format_args!("File {}", self.name), "updated");
        self.validation.plan(&mut plan, &installation);
        plan.make_parents(&installation.path_info, self.makedirs, installation.wanted.attributes.for_parents(None))?;
        installation.plan(&mut plan, |changes| changes);
        Ok(plan)
    }
}
