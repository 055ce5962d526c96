//! The states that pull, build, load and remove images.

use std::time::Duration;

use brine_api::arguments::{Argument, Fields, Word};
use brine_api::source::Source;
use brine_api::state::Documented;
use brine_api::{
    Declared, Error, Neighbour, Plan, ReadHandle, Resource, Result, State, WriteHandle, arguments, fail,
    hints::closest_hint,
};
use brine_host::Host;
use brine_host::content::Content;
use brine_host::process::Command;
use brine_host::socket::Message;
use brine_proto::{Map, Value, map};
use http::Method;

use super::engine::{Engine, USUAL_TIMEOUT, at, escaped, text_at};
use super::reference::Reference;
use super::upcoming::Object;
use super::{build_arguments, registry};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("docker_image.present", "name: nginx, tag: '1.27'").by_position("tag build load force"),
    &Declared::<Absent>::new("docker_image.absent", "name: 'nginx:1.25'").by_position("images force"),
];

pub(super) fn find(engine: &Engine, host: &Host, image: &Reference) -> Result<Option<Value>> {
    engine.find(host, &format!("/images/{}/json", image.exact()))
}

fn id_of(engine: &Engine, host: &Host, image: &Reference) -> Result<Option<String>> {
    Ok(find(engine, host, image)?.map(|found| text_at(&found, "Id").to_owned()))
}

/// Returns the Engine's last word on it. An empty `platform` is the host's own.
pub(super) fn pull(engine: &Engine, host: &WriteHandle, image: &Reference, platform: &str) -> Result<String> {
    let ((repository, tag), platform) = (image.parts(), escaped(platform));
    let mut message =
        Message::new(Method::POST, format!("/images/create?fromImage={repository}&tag={tag}&platform={platform}"));
    message.headers.extend(registry::authorization(host, image.registry())?);
    let events = host.waiting_for(&format!("the image {image}"), || engine.events(host, message));
    let events = events.map_err(|cause| Error::new(format!("cannot pull {image}: {cause}")))?;
    Ok(events.last().map_or("", |event| text_at(event, "status")).trim_start_matches("Status: ").to_owned())
}

/// Loads an archive of `docker save`, and gives its image the name `image`.
fn load(engine: &Engine, host: &WriteHandle, archive: &Content, image: &Reference) -> Result<()> {
    let mut message = Message::new(Method::POST, "/images/load?quiet=1");
    message.headers.push("Content-Type: application/x-tar".into());
    message.body = archive.clone();
    let mut ids = Vec::new();
    for event in engine.allowing(None).events(host, message)? {
        let line = text_at(&event, "stream").trim();
        if let Some(name) = line.strip_prefix("Loaded image: ").or(line.strip_prefix("Loaded image ID: ")) {
            if name == image.exact() {
                return Ok(());
            }
            ids.push(text_at(&engine.read(host, &format!("/images/{name}/json"))?, "Id").to_owned());
        }
    }
    ids.sort();
    ids.dedup();
    let ([id], (repository, tag)) = (&ids[..], image.parts()) else {
        fail!("the archive holds {} images, and none of them is called {image}", ids.len());
    };
    engine.post(host, &format!("/images/{id}/tag?repo={repository}&tag={tag}"), None).map(drop)
}

arguments! {
    struct BuildOptions {
        buildargs: Map,
        cache: bool = true,
        rm: bool = true,
    }
}

arguments! {
    /// Pulls, builds or loads an image that the host lacks. It does so again for `watch`. A dry run does not contact the
    /// registry.
    pub(super) struct Present {
        /// The image, with or without its tag.
        name: Reference,
        /// The tag. Absent: the one in `name`, or else `latest`.
        tag: Option<Word>,
        /// A folder on the host, or a URL, to build the image from. This needs the `docker` program.
        build: Option<Word>,
        /// The Dockerfile, relative to `build`.
        dockerfile: Option<Word>,
        /// Options for `build`: `buildargs`, `cache` and `rm`.
        kwargs: Map,
        /// An archive that `docker save` wrote, to load the image from.
        load: Option<Source>,
        /// Pull, build or load it in every run. That counts as a change only if it gives another image.
        force: bool,
        /// How long Docker may stay silent.
        client_timeout: Duration = 60,
    }
}

pub(super) struct Found {
    engine: Engine,
    id: Option<String>,
    build: Option<Command>,
    archive: Option<Content>,
    is_forced: bool,
}

impl Present {
    fn image(&self) -> Result<Reference> {
        let Some(tag) = &self.tag else { return Ok(self.name.clone()) };
        Reference::parse(&format!("{}:{tag}", self.name).into())
            .map_err(|complaint| Error::new(format!("`name` with `tag` {complaint}")))
    }

    /// The client is the authority on `.dockerignore`, on BuildKit and on remote contexts.
    fn build_command(&self, host: &ReadHandle, engine: &Engine, context: &str) -> Result<Command> {
        let (options, image) = (BuildOptions::from_named("kwargs", &self.kwargs)?, self.image()?.exact());
        let mut command = host.tool("docker")?.with(["--host", &engine.url(), "build", "--tag", &image]);
        if context.starts_with('/') {
            host.inspect(context.as_ref())?.existing()?;
            command.cwd = Some(context.into());
        }
        command = build_arguments::add(command, &options.buildargs)?;
        // The label keeps the build arguments out of what the operator is shown.
        command.label = Some(format!("docker build --tag {image}"));
        let command = command.arg_if(!options.cache, "--no-cache").arg_if(!options.rm, "--rm=false");
        Ok(command.option("--file", self.dockerfile.as_ref()).arg(context))
    }

    fn look(&self, host: &ReadHandle, is_forced: bool) -> Result<Found> {
        let engine = Engine::connect(host, self.client_timeout)?;
        Object::image(&self.image()?).forget_in_real_run(host);
        let id = id_of(&engine, host, &self.image()?)?;
        let is_due = id.is_none() || is_forced;
        let (context, source) = (self.build.as_ref().filter(|_| is_due), self.load.as_ref().filter(|_| is_due));
        let archive = source.map(|source| host.fetch_unverified(source)).transpose()?;
        let build = context.map(|context| self.build_command(host, &engine, context)).transpose()?;
        Ok(Found { engine, id, build, archive, is_forced })
    }
}

impl State for Present {
    type Facts = Found;
    const LACKS: &[&str] = &["sls"];
    const INERT: &[&str] = &["insecure_registry", "base", "pillar", "pillarenv"];
    const REACTS: bool = true;

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.build.is_some() && self.load.is_some() {
            fail!("give either `build` or `load`");
        }
        let known = || BuildOptions::parameters().into_iter().map(|parameter| parameter.name);
        if let Some(key) = self.kwargs.keys().map(Value::to_string).find(|key| !known().any(|name| name == key)) {
            fail!("`kwargs` has no option `{key}`{}", closest_hint("option", &key, known()));
        }
        self.image().map(drop)
    }

    fn resources(&self) -> Vec<Resource> {
        super::resources("image", &self.name.to_string())
    }

    fn check(&self, host: &ReadHandle) -> Result<Found> {
        self.look(host, self.force)
    }

    fn plan(&self, Found { engine, id: old, build, archive, is_forced }: Found) -> Result<Plan> {
        let image = self.image()?;
        let (verb, done) = match (&self.build, &self.load) {
            (Some(_), _) => ("build", "built"),
            (_, Some(_)) => ("load", "loaded"),
            _ => ("pull", "pulled"),
        };
        let plan = Plan::new(format_args!("Image {image}"), done).acting_every_time(is_forced);
        if old.is_some() && !is_forced {
            return Ok(plan);
        }
        let (predicted, object) = (map! {done => image.exact()}, Object::image(&image));
        let step = engine.step(format!("{verb} {}", image.exact()), move |engine, host, report| {
            match (&build, &archive) {
                (Some(command), _) => drop(host.writer().run(command)?),
                (_, Some(archive)) => load(engine, host, archive, &image)?,
                _ => drop(pull(engine, host, &image, "")?),
            }
            match id_of(engine, host, &image)? {
                None => fail!("the image {image} was {done}, but Docker does not have it"),
                new if new == old => report.comment = Some(format!("Image {image} was {done} again, and is the same")),
                new => report.changes = map! {done => image.exact(), "Id" => map! {"old" => old.clone(), "new" => new}},
            }
            Ok(())
        });
        Ok(plan.with_self_reporting(step.changing(object), predicted))
    }

    fn react(&self, host: &ReadHandle, _: &[Neighbour]) -> Result<Plan> {
        self.plan(self.look(host, true)?)
    }
}

arguments! {
    /// Removes an image's name, and the image with its last name. A dry run does not notice that a container uses it.
    struct Absent {
        /// The image, or only a label if there is `images`.
        name: Value,
        /// Several images.
        images: Option<Vec<Reference>>,
        /// Remove the name even if a container uses the image.
        force: bool,
    }
}

impl Absent {
    fn targets(&self) -> Result<Vec<Reference>> {
        let named = || Reference::parse(&self.name).map_err(|complaint| Error::new(format!("`name` {complaint}")));
        self.images.clone().map_or_else(|| Ok(vec![named()?]), Ok)
    }
}

impl State for Absent {
    type Facts = (Engine, Vec<String>);

    fn resources(&self) -> Vec<Resource> {
        let targets = self.targets().unwrap_or_default();
        targets.iter().flat_map(|image| super::resources("image", &image.to_string())).collect()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let (targets, engine, mut present) = (self.targets()?, Engine::connect(host, USUAL_TIMEOUT)?, Vec::new());
        for image in targets {
            present.extend(find(&engine, host, &image)?.map(|_| image.exact()));
        }
        Ok((engine, present))
    }

    fn plan(&self, (engine, present): Self::Facts) -> Result<Plan> {
        if present.is_empty() {
            return Ok(Plan::nothing("There is no such image"));
        }
        let mut plan = Plan::new(format_args!("Image {}", present.join(", ")), "removed");
        for image in present {
            let target = format!("/images/{image}?force={}", self.force);
            let step = engine
                .step(format_args!("remove {image}"), move |engine, host, _| engine.delete(host, &target).map(drop));
            plan.add(step, map! {"Tags" => vec![image]});
        }
        Ok(plan)
    }
}

/// The names of all images.
pub(super) fn tags(engine: &Engine, host: &Host) -> Result<Vec<String>> {
    let images = engine.read(host, "/images/json")?;
    let tags = images.one_or_many().iter().flat_map(|image| at(image, "RepoTags").one_or_many());
    let mut tags: Vec<String> = tags.map(Value::to_string).filter(|tag| tag != "<none>:<none>").collect();
    tags.sort();
    Ok(tags)
}
