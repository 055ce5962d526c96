//! The `docker` functions.

use brine_api::arguments::Argument;
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, WriteHandle, fail};
use brine_host::accounts;
use brine_proto::job::HIDDEN;
use brine_proto::{Map, Value, map};

use super::container::{Container, state_change};
use super::engine::{Engine, USUAL_TIMEOUT, at, entries, escaped, text_at, to_json};
use super::forms::Name;
use super::reference::Reference;
use super::{image, network, registry};

pub(super) const FUNCTIONS: &[Function] = &[
    reads("docker.version", "", "The Engine's versions. `VersionInfo` is a list of numbers.", version),
    reads("docker.info", "", "What `docker info` shows.", |context, _| engine(context)?.read(&context.host, "/info")),
    reads(
        "docker.ps",
        "filters=None, all=False, verbose=False",
        "The running containers by id, or `all` of them. `verbose` adds each one's details as `Info`.",
        ps,
    ),
    reads(
        "docker.list_containers",
        "all=False",
        "The names of the running containers, or of `all`.",
        |context, call| {
            let listed = list(&engine(context)?, context, call)?;
            let names = listed.one_or_many().iter().flat_map(|container| at(container, "Names").one_or_many());
            let mut names: Vec<&str> = names.filter_map(|name| name.as_str()?.strip_prefix('/')).collect();
            names.sort_unstable();
            Ok(names.into())
        },
    ),
    reads("docker.list_tags", "", "The names of the images.", |context, _| {
        image::tags(&engine(context)?, &context.host).map(Value::from)
    }),
    reads("docker.exists", "name", "Whether a container exists.", |context, call| {
        Ok(Container::find(&engine(context)?, &context.host, &call.text("name")?)?.is_some().into())
    }),
    reads("docker.state", "name", "Whether a container is `running`, `paused` or `stopped`.", |context, call| {
        Ok(container(context, call)?.state().into())
    }),
    reads(
        "docker.inspect",
        "name, unmask=False",
        "The details of a container, or else of an image, a volume or a network. When you call it yourself, the values \
         of environment variables are hidden unless you give `unmask`. Templates get them.",
        inspect,
    ),
    reads(
        "docker.inspect_container",
        "name, unmask=False",
        "Like `docker.inspect`, for a container.",
        |context, call| Ok(masked(context, call, container(context, call)?.report)),
    ),
    reads("docker.inspect_image", "name, unmask=False", "Like `docker.inspect`, for an image.", |context, call| {
        let name: Reference = call.parsed("name")?;
        let found = image::find(&engine(context)?, &context.host, &name)?;
        Ok(masked(context, call, found.ok_or_else(|| accounts::no_such("image", &name.to_string()))?))
    }),
    acts("docker.start", "name", "Starts a container.", |context, call| {
        change_state(context, call, "running", |container, host| container.order(host, "start"))
    }),
    acts(
        "docker.stop",
        "name, timeout=None, unpause=False",
        "Stops a container, and kills it after `timeout` seconds.",
        |context, call| {
            let seconds = call.parsed("timeout")?;
            change_state(context, call, "stopped", |container, host| container.end(host, "stop", seconds))
        },
    ),
    acts("docker.restart", "name, timeout=10", "Stops a container and starts it again.", |context, call| {
        let seconds = call.parsed::<Option<i64>>("timeout")?.or(Some(10));
        change_state(context, call, "running", |container, host| container.end(host, "restart", seconds))
    }),
    acts("docker.signal", "name, signal", "Sends a signal to a container.", |context, call| {
        container(context, call)?.signal(&WriteHandle::new(context), &call.text("signal")?).map(|()| true.into())
    }),
    acts("docker.pull", "image, insecure_registry=False, client_timeout=60", "Pulls an image.", |context, call| {
        let host = WriteHandle::new(context);
        let engine = Engine::connect(&host, call.parsed::<Option<_>>("client_timeout")?.unwrap_or(USUAL_TIMEOUT))?;
        Ok(map! {"Status" => image::pull(&engine, &host, &call.parsed("image")?, "")?, "retcode" => 0}.into())
    }),
    acts(
        "docker.login",
        "*registries",
        "Runs `docker login` for the given registries, or for all in the pillar's `docker-registries`.",
        login,
    ),
];

fn engine(context: &Context) -> Result<Engine> {
    Engine::connect(&ReadHandle::new(context), USUAL_TIMEOUT)
}

fn container(context: &Context, call: &Call) -> Result<Container> {
    Container::existing(&engine(context)?, &context.host, &call.text("name")?)
}

fn version(context: &Context, _: &Call) -> Result<Value> {
    let found = engine(context)?.read(&context.host, "/version")?;
    let numbers = |key| -> Value {
        let digits = text_at(&found, key).split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
        digits.split('.').filter_map(|number| number.parse::<i64>().ok()).collect()
    };
    let mut version = found.as_map().cloned().unwrap_or_default();
    version.extend(map! {"VersionInfo" => numbers("Version"), "ApiVersionInfo" => numbers("ApiVersion")});
    Ok(version.into())
}

fn list(engine: &Engine, context: &Context, call: &Call) -> Result<Value> {
    let text = |value: &Value| value.as_bool().map_or_else(|| value.to_string(), |is_on| is_on.to_string());
    let filters = call.parsed::<Map>("filters")?.into_iter();
    let filters: Map =
        filters.map(|(key, values)| (key, values.one_or_many().iter().map(text).collect::<Value>())).collect();
    let (all, filters) = (call.flag("all", false), escaped(&to_json(&filters.into())?));
    engine.read(&context.host, &format!("/containers/json?all={all}&filters={filters}"))
}

fn ps(context: &Context, call: &Call) -> Result<Value> {
    let (engine, mut containers) = (engine(context)?, Map::new());
    for listed in list(&engine, context, call)?.one_or_many() {
        let (id, mut summary) = (text_at(listed, "Id"), listed.as_map().cloned().unwrap_or_default());
        summary.remove("Id");
        let created = summary.remove("Created").and_then(|created| created.as_int()).unwrap_or(0);
        let local =
            jiff::Timestamp::from_second(created).unwrap_or_default().to_zoned_datetime(jiff::tz::TimeZone::system());
        summary.insert("Time_Created_Epoch", created);
        summary.insert("Time_Created_Local", local.strftime("%Y-%m-%d %H:%M:%S %Z").to_string());
        if call.flag("verbose", false) {
            let details = Container::find(&engine, &context.host, id)?;
            summary.insert("Info", details.map(|details| masked(context, call, details.report)));
        }
        containers.insert(id, summary);
    }
    Ok(containers.into())
}

fn masked(context: &Context, call: &Call, report: Value) -> Value {
    let is_masked = context.called_directly && !call.flag("unmask", false);
    let Some(mut masked) = report.as_map().filter(|_| is_masked).cloned() else { return report };
    for section in ["Config", "ContainerConfig"] {
        let variables = at(at(&report, section), "Env").one_or_many().iter().filter_map(Value::as_str);
        let hide =
            |variable: &str| variable.split_once('=').map_or(variable.into(), |(name, _)| format!("{name}={HIDDEN}"));
        let variables: Value = variables.map(hide).collect();
        if variables.is_truthy() {
            masked.merge(map! {section => map! {"Env" => variables}});
        }
    }
    masked.into()
}

fn inspect(context: &Context, call: &Call) -> Result<Value> {
    let (engine, host, image) = (engine(context)?, &context.host, call.parsed::<Reference>("name")?);
    let name = Name::parse(call.value("name")).ok();
    let mut found = None;
    if let Some(name) = &name {
        found = Container::find(&engine, host, name)?.map(|container| container.report);
    }
    if found.is_none() && !image.parts().0.rsplit('/').next().unwrap_or_default().contains(char::is_uppercase) {
        found = image::find(&engine, host, &image)?;
    }
    if let (None, Some(name)) = (&found, &name) {
        found = engine.find(host, &format!("/volumes/{name}"))?.or(network::find(&engine, host, name)?);
    }
    let missing = || accounts::no_such("container, image, volume or network", &image.to_string());
    Ok(masked(context, call, found.ok_or_else(missing)?))
}

fn change_state(
    context: &Context,
    call: &Call,
    expected: &str,
    act: impl FnOnce(&Container, &WriteHandle) -> Result<()>,
) -> Result<Value> {
    let (host, container) = (WriteHandle::new(context), container(context, call)?);
    if container.state() == "paused" {
        if !call.flag("unpause", false) {
            fail!("the container {} is paused", container.name());
        }
        container.order(&host, "unpause")?;
    }
    act(&container, &host)?;
    let new = container.again(&host)?.map_or("stopped", |now| now.state());
    let mut answer = state_change(Some(container.state()), new);
    answer.insert("result", new == expected);
    answer.extend((call.function == "docker.restart" && new == expected).then_some(("restarted", true)));
    Ok(answer.into())
}

fn login(context: &Context, call: &Call) -> Result<Value> {
    let host = WriteHandle::new(context);
    let (logins, url, mut results) = (registry::configured_logins(&host)?, engine(context)?.url(), Map::new());
    let all = || entries(&logins).map(|(name, _)| name).collect();
    let names: Vec<String> =
        if call.rest.is_empty() { all() } else { call.rest.iter().map(Value::to_string).collect() };
    for name in names {
        let Some(login) = logins.get(&name) else { fail!("`docker-registries` has no entry for {name}") };
        let (username, password) = registry::name_and_password(&name, login)?;
        let command = host.tool("docker")?.with(["--host", &url, "login", "--username", &username, "--password-stdin"]);
        host.writer().run(&command.arg("--").arg_if(!name.eq_ignore_ascii_case("hub"), &name).input(password))?;
        results.insert(name, true);
    }
    Ok(map! {"Results" => results, "Errors" => Vec::<Value>::new(), "retcode" => 0}.into())
}
