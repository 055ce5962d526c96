//! One template using another: `import`, `include` and `extends`.

use std::rc::Rc;
use std::sync::Arc;

use brine_proto::{Map, Value};
use foldhash::HashMap;

use super::{Arguments, Evaluator};
use crate::jinja::budget;
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::jinja::syntax::{Binding, Body, Name, Template};
use crate::jinja::value::{Object, Scope, Val};
use crate::{Origin, source};

pub(super) struct Loader {
    saltenv: String,
    /// In Salt, `tpldir` and `tplfile` follow the template that was last read. Imports without context see these,
    /// and relative names start from here.
    last_folder: String,
    last_file: String,
    own_folder: String,
    read: HashMap<String, Arc<Template>>,
    /// A template imported without context runs once, so its importers share its values.
    modules: HashMap<Arc<str>, Val>,
}

impl Loader {
    pub(super) fn new(origin: Origin<'_>, variables: &Map) -> Self {
        let folder = variables.get("tpldir").and_then(Value::as_str).unwrap_or(".");
        Self {
            saltenv: origin.saltenv.to_owned(),
            last_folder: folder.to_owned(),
            last_file: origin.path.to_owned(),
            own_folder: folder.to_owned(),
            read: HashMap::default(),
            modules: HashMap::default(),
        }
    }
}

type BlockDefinition = (Arc<Template>, Arc<Body>);

#[derive(Default)]
pub(super) struct Inheritance {
    /// Each block's definitions, the most derived first.
    blocks: HashMap<Name, Vec<BlockDefinition>>,
    /// The template that the running one extends, and where its own output starts to be dropped.
    parent: Option<(Arc<Template>, usize)>,
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}

impl Evaluator {
    fn find_template(&mut self, name: &str) -> Outcome<Option<Arc<Template>>> {
        if crate::jinja::value::taint::was_read() {
            return Err(Fault::new("text from the event cannot name a template"));
        }
        if let Some(template) = self.loader.read.get(name) {
            return Ok(Some(template.clone()));
        }
        if name.starts_with('/')
            && let Some(template) = self.host_template(name)?
        {
            self.loader.read.insert(name.to_owned(), template.clone());
            return Ok(Some(template));
        }
        let is_relative = name.starts_with("./") || name.starts_with("../");
        let folders = if is_relative {
            &[&self.loader.last_folder, folder_of(&self.template.path), &self.loader.own_folder][..]
        } else {
            &[""]
        };
        let paths: Vec<String> =
            folders.iter().filter_map(|folder| brine_tree::normalize(&format!("{folder}/{name}"))).collect();
        let renderer = &self.context.renderer;
        for path in paths {
            if let Some(template) = renderer.jinja.load(&*renderer.tree, &self.loader.saltenv, &path, &self.settings)? {
                if !is_relative {
                    folder_of(&path).clone_into(&mut self.loader.last_folder);
                }
                name.clone_into(&mut self.loader.last_file);
                self.loader.read.insert(name.to_owned(), template.clone());
                return Ok(Some(template));
            }
        }
        Ok(None)
    }

    /// A file of the host. An execution function reads it, so that the limits on those apply.
    fn host_template(&mut self, path: &str) -> Outcome<Option<Arc<Template>>> {
        if !self.call_function("file.file_exists", Arguments::of([path.into()]))?.is_true()? {
            return Ok(None);
        }
        let bytes = self.call_function("cp.get_file_str", Arguments::of([path.into()]))?.to_bytes()?;
        self.context.renderer.jinja.parse(path, source::decode(&bytes, path)?, 0, &self.settings).map(Some)
    }

    /// `names` is one name, or a list of which the first that exists counts.
    fn first_template(&mut self, names: &Val) -> Outcome<Option<Arc<Template>>> {
        for name in names.as_sequence().map_or_else(|| vec![names.clone()], |names| names.to_vec()) {
            if let Some(template) = self.find_template(&name.need_text()?)? {
                return Ok(Some(template));
            }
        }
        Ok(None)
    }

    fn required_template(&mut self, names: &Val) -> Outcome<Arc<Template>> {
        if let Some(template) = self.first_template(names)? {
            return Ok(template);
        }
        let (name, saltenv) = (names.to_text()?, &self.loader.saltenv);
        let fault = Fault::new(format!("the template `{}` is not in the environment `{saltenv}`", &*name));
        let beside = format!("{}/{}", folder_of(&self.template.path), &*name);
        if self.context.tree().contains(saltenv, &beside).unwrap_or(false) {
            return Err(fault.hint(format!("names start from the root of the tree; write `./{}`", &*name)));
        }
        Err(fault.suggest(&name, &self.context.tree().listing(saltenv).unwrap_or_default().files))
    }

    /// The scope around a template that runs without context.
    fn bare_scope(&self) -> Rc<Scope> {
        let folder = self.loader.last_folder.as_str();
        let dotted = if folder == "." { String::new() } else { folder.replace('/', ".") };
        let place = [("tpldir", folder), ("tplfile", &self.loader.last_file), ("tpldot", &dotted)];
        Scope::new(place.into_iter().map(|(name, value)| (name.into(), value.into())).collect(), Some(&self.globals))
    }

    /// Runs a template, and then each one that it extends.
    pub(super) fn run_template(&mut self, template: &Arc<Template>, scope: &Rc<Scope>) -> Outcome<()> {
        let outer = std::mem::take(&mut self.inheritance);
        let result = self.run_lineage(template, scope);
        self.inheritance = outer;
        result
    }

    fn run_lineage(&mut self, template: &Arc<Template>, scope: &Rc<Scope>) -> Outcome<()> {
        for (name, body) in &template.blocks {
            self.inheritance.blocks.entry(name.clone()).or_default().push((template.clone(), body.clone()));
        }
        self.enter(template, scope.clone(), |this| {
            this.body(&template.body)?;
            let Some((parent, capture)) = this.inheritance.parent.take() else { return Ok(()) };
            this.output.end_capture(capture);
            this.run_lineage(&parent, scope).map_err(|fault| fault.at(template, 1))
        })
    }

    pub(super) fn extend(&mut self, name: &Val) -> Outcome<()> {
        if self.inheritance.parent.is_some() {
            bail!("a template can extend only one other");
        }
        self.inheritance.parent = Some((self.required_template(name)?, self.output.start_capture()));
        Ok(())
    }

    /// A template that extends another only defines its blocks.
    pub(super) fn place_block(&mut self, name: &Name) -> Outcome<()> {
        if self.inheritance.parent.is_some() { Ok(()) } else { self.run_block(name, 0) }
    }

    pub(super) fn run_block(&mut self, name: &Name, level: usize) -> Outcome<()> {
        let Some((template, body)) =
            self.inheritance.blocks.get(name).and_then(|versions| versions.get(level)).cloned()
        else {
            bail!("there is no {}block `{name}`", if level > 0 { "parent " } else { "" });
        };
        let scope = self.scope.child();
        scope.set(&"super".into(), Object::Block(name.clone(), level + 1).into());
        self.enter(&template, scope, |this| this.body(&body).map(drop))
    }

    pub(super) fn include(&mut self, names: &Val, ignore_missing: bool, with_context: bool) -> Outcome<()> {
        let found = if ignore_missing { self.first_template(names)? } else { Some(self.required_template(names)?) };
        let Some(template) = found else { return Ok(()) };
        self.run_template(&template, &if with_context { self.scope.child() } else { self.bare_scope().child() })
    }

    pub(super) fn import(&mut self, name: &Val, with_context: bool, binding: &Binding) -> Outcome<()> {
        let module = self.module(name, with_context)?;
        match binding {
            Binding::Module(target) => self.assign(target, module),
            Binding::Loaded(target, filter) => {
                let data = self.apply_filter(filter, module, Arguments::default())?;
                self.assign(target, data)
            }
            Binding::Names(names) => names.iter().try_for_each(|(name, alias)| {
                let missing = || self.missing(name.to_string(), (&**name).into(), module.clone());
                self.scope.set(alias, self.attribute(&module, name)?.unwrap_or_else(missing));
                Ok(())
            }),
        }
    }

    fn module(&mut self, name: &Val, with_context: bool) -> Outcome {
        let template = self.required_template(name)?;
        if let Some(module) = self.loader.modules.get(&template.path).filter(|_| !with_context) {
            return Ok(module.clone());
        }
        let around = if with_context {
            let variables = self.scope.visible();
            budget::spend(variables.len())?;
            Scope::new(variables, None)
        } else {
            self.bare_scope()
        };
        let scope = around.child();
        let (output, ()) = self.capture(|this| this.run_template(&template, &scope))?;
        let module = Val::from(Object::Module { scope, output, path: template.path.clone() });
        if !with_context {
            self.loader.modules.insert(template.path.clone(), module.clone());
        }
        Ok(module)
    }
}
