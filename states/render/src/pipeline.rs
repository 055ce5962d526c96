//! Renderer pipelines such as `jinja|yaml`: from a file's bytes to a [`Document`].

use brine_proto::{Diagnostic, Location, Map, Value};

use crate::document::LineMap;
use crate::renderer::not_text;
use crate::source::{self, snippet};
use crate::{Cipher, Document, Engine, Language, Mark, Origin, RenderContext, each_scalar, json, salt};

const KNOWN_RENDERERS: &str = "the renderers are `jinja`, `tera`, `py`, `yaml`, `json`, `age` and `gpg`, and Salt's own if \
                               `salt_python` names a Salt";

#[derive(Clone, Copy)]
enum Stage<'a> {
    Template(Engine),
    /// Gives text or data.
    Python(Language<'a>),
    Yaml,
    Json,
    /// Takes text or data.
    Decrypt(Cipher),
}

impl RenderContext {
    /// Runs a file through the pipeline on its `#!` line, or else the default one. A pipeline with no `yaml` or
    /// `json` stage gives text.
    pub fn render_data(&self, source: &[u8], origin: Origin<'_>, variables: &Map) -> Result<Document, Vec<Diagnostic>> {
        let source = source::decode(source, origin.path).map_err(|error| vec![error])?;
        let mut document = Document { file: origin.path.to_owned(), ..Document::default() };
        let shebang = shebang_of(source);
        let stages = parse_pipeline(shebang.unwrap_or(&self.default_pipeline), || self.functions.has_salt()).map_err(
            |error| {
                vec![error.at(Location { file: origin.path.to_owned(), line: shebang.is_some().into(), column: 0 })]
            },
        )?;
        // The line end is kept, so that line numbers stay right.
        let mut text = source[shebang.map_or(0, |line| line.len() + 2)..].to_owned();
        let (mut stages, mut was_encrypted) = (stages.into_iter(), false);
        while let Some(stage) = stages.next() {
            let parsed = match stage {
                Stage::Template(engine)
                    if has_tags(&text) || self.opts.get("jinja_sls_env").is_some_and(Value::is_truthy) =>
                {
                    let (output, lines) =
                        self.run_engine(engine, &text, origin, variables).map_err(|error| vec![error])?;
                    text = output;
                    document.line_maps.push(lines);
                    continue;
                }
                Stage::Template(_) => continue,
                Stage::Decrypt(cipher) => {
                    was_encrypted |= cipher.is_one_block(&text);
                    let place = || Location { file: origin.path.to_owned(), ..Location::default() };
                    text =
                        self.decrypt_source(cipher, text).map_err(|cause| vec![cipher.failure(&cause).at(place())])?;
                    continue;
                }
                Stage::Python(language) => {
                    match self.run_python(language, source, origin, variables).map_err(|error| vec![error])? {
                        Value::Str(output) if stages.len() > 0 => {
                            text = output;
                            document.line_maps.push(LineMap::default());
                            continue;
                        }
                        data if stages.as_slice().iter().all(|stage| matches!(stage, Stage::Decrypt(_))) => {
                            Ok((data, Mark::default()))
                        }
                        data => return Err(vec![not_text(&data, origin)]),
                    }
                }
                Stage::Yaml => self.renderer.jinja.document(&text),
                Stage::Json if text.trim().is_empty() => Ok(Default::default()),
                Stage::Json => json::load(&text).map(|value| (value, Mark::default())).map_err(|error| vec![error]),
            };
            let (mut value, mark) = parsed.map_err(|errors| {
                errors.into_iter().map(|error| trace_back(error, &document, source, &text)).collect::<Vec<_>>()
            })?;
            if was_encrypted {
                each_scalar(&value, &mut |secret| self.functions.conceal(secret));
            }
            for stage in stages {
                if let Stage::Decrypt(cipher) = stage {
                    let decrypted = cipher.decrypt_marked(&mut value, &mark, &*self.functions);
                    decrypted.map_err(|(error, mark)| vec![error.at(document.locate(mark))])?;
                }
            }
            return Ok(Document { value, mark, ..document });
        }
        document.value = if shebang.is_some() { text.strip_prefix('\n').unwrap_or(&text).into() } else { text.into() };
        Ok(document)
    }

    fn decrypt_source(&self, cipher: Cipher, text: String) -> Result<String, String> {
        let Some(plain) = cipher.decrypt_text(&text, &*self.functions)? else { return Ok(text) };
        String::from_utf8(plain).map_err(|_| "it is not UTF-8 text".to_owned())
    }
}

/// The pipeline that a file's first line names.
pub(crate) fn shebang_of(source: &str) -> Option<&str> {
    source.lines().next().and_then(|line| line.strip_prefix("#!")).filter(|line| !line.starts_with('/'))
}

fn has_tags(text: &str) -> bool {
    text.contains("#jinja2:") || text.match_indices('{').any(|(at, _)| text[at + 1..].starts_with(['{', '%', '#']))
}

fn parse_pipeline(pipeline: &str, has_salt: impl Fn() -> bool) -> Result<Vec<Stage<'_>>, Diagnostic> {
    let pipeline = match pipeline.trim() {
        "yaml_jinja" => "jinja|yaml",
        "json_jinja" => "jinja|json",
        other => other,
    };
    let mut stages = Vec::new();
    for name in pipeline.split('|').map(|stage| stage.split_whitespace().next().unwrap_or_default()) {
        let stage = match name {
            "jinja" => Stage::Template(Engine::Jinja),
            "tera" => Stage::Template(Engine::Tera),
            "py" if stages.is_empty() => Stage::Python(Language::Python),
            "py" => return Err(Diagnostic::error(format!("in `{pipeline}`, `py` must come first"))),
            "yaml" => Stage::Yaml,
            "json" => Stage::Json,
            "age" | "gpg" => Stage::Decrypt(name.parse()?),
            _ if has_salt() => return leave_to_salt(pipeline),
            _ => {
                let hint = salt::hint_for_renderer(name).unwrap_or_else(|| KNOWN_RENDERERS.to_owned());
                return Err(Diagnostic::error(format!("the renderer `{name}` is not supported")).with_hint(hint));
            }
        };
        let has_data = stages.iter().any(|stage| matches!(stage, Stage::Yaml | Stage::Json));
        if has_data && !matches!(stage, Stage::Decrypt(_)) {
            return Err(Diagnostic::error(format!("in `{pipeline}`, `{name}` is handed data where it needs text"))
                .with_hint("put the template engine first, as in `jinja|yaml`"));
        }
        stages.push(stage);
    }
    Ok(stages)
}

/// Salt's renderers hand each other Python objects, so Salt runs all the stages. Only decryption stays with Brine,
/// which has the keys and must learn the secrets.
fn leave_to_salt(pipeline: &str) -> Result<Vec<Stage<'_>>, Diagnostic> {
    let cipher = |stage: &str| stage.trim().parse::<Cipher>().ok();
    let (mut rest, mut stages) = (pipeline, Vec::new());
    while let Some((before, last)) = rest.rsplit_once('|').and_then(|(before, last)| Some((before, cipher(last)?))) {
        stages.insert(0, Stage::Decrypt(last));
        rest = before;
    }
    if rest.split('|').any(|stage| cipher(stage).is_some()) {
        return Err(Diagnostic::error(format!("in `{pipeline}`, decryption must come last, since Salt runs the rest")));
    }
    stages.insert(0, Stage::Python(Language::SaltPipeline(rest.trim())));
    Ok(stages)
}

/// Moves an error in the rendered text to the source line that wrote it, and quotes both where they differ.
pub(crate) fn trace_back(mut error: Diagnostic, document: &Document, source: &str, rendered: &str) -> Diagnostic {
    let (line, column) = error.location.as_ref().map_or((0, 0), |location| (location.line, location.column));
    let location = document.locate(&Mark { line, column, children: Vec::new() });
    let written = (location.file == document.file).then(|| snippet(source, location.line)).flatten();
    let produced = snippet(rendered, line).filter(|produced| Some(produced) != written.as_ref());
    error.snippet = match (written, produced) {
        (written, Some(produced)) => Some(format!("{}rendered as:\n{produced}", written.unwrap_or_default()).into()),
        (written, None) => written,
    };
    error.at(location)
}
