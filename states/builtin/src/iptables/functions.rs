//! The `iptables` functions. Those that take a `rule` take it as one line of options.

use brine_api::arguments::{Fields, Word};
use brine_api::function::{Function, acts, computes, reads};
use brine_api::{Call, Context, Error, Plan, ReadHandle, Result, State, WriteHandle, apply_state, arguments, fail};
use brine_proto::{Map, Value};

use super::rules::{Edit, Rule, Verb};
use super::saving::{Dump, RulesFile, Save};
use super::table::{Family, Table};
use super::{chains, options};

pub(super) const FUNCTIONS: &[Function] = &[
    reads("iptables.version", "family='ipv4'", "The version of iptables, such as `v1.8.9`.", |context, call| {
        let tool = context.host.tool(parsed::<Table>(call)?.family.program())?;
        Ok(context.host.query(tool.with(["--version"]))?.split_whitespace().nth(1).into())
    }),
    computes(
        "iptables.build_rule",
        "table='filter', chain=None, command=None, position='', full=None, family='ipv4', **kwargs",
        "The options that a state's arguments stand for, as one line. With `full`, the whole command.",
        build_rule,
    ),
    reads(
        "iptables.check",
        "table='filter', chain=None, rule=None, family='ipv4'",
        "Whether a chain has a rule.",
        |context, call| {
            let (rule, host) = (rule(call, Verb::Append)?, ReadHandle::new(context));
            let found = rule.expanded().map(|rule| rule.is_present(&host)).collect::<Result<Vec<_>>>()?;
            Ok((!found.contains(&false)).into())
        },
    ),
    reads(
        "iptables.check_chain",
        "table='filter', chain=None, family='ipv4'",
        "Whether a chain exists.",
        |context, call| {
            let Place { table, chain } = parsed(call)?;
            Ok(table.chain(&context.host, &chain)?.is_some().into())
        },
    ),
    reads(
        "iptables.get_policy",
        "table='filter', chain=None, family='ipv4'",
        "A chain's policy. It is `-` for a chain that is not built in.",
        |context, call| {
            let Place { table, chain } = parsed(call)?;
            Ok(table.chain(&context.host, &chain)?.map(|chain| chain.policy.unwrap_or_else(|| "-".into())).into())
        },
    ),
    reads(
        "iptables.get_saved_policy",
        "table='filter', chain=None, conf_file=None, family='ipv4'",
        "A chain's policy in the saved rules.",
        |context, call| {
            let (Place { table, chain }, host) = (parsed(call)?, ReadHandle::new(context));
            let file = host.text_file(file(&host, call, "conf_file", table.family)?.path)?;
            file.path_info.existing()?;
            Ok(Dump::parse(&file.text).policies.get(&(&*table.table, &*chain)).copied().into())
        },
    ),
    acts(
        "iptables.set_policy",
        "table='filter', chain=None, policy=None, family='ipv4'",
        "Sets a built-in chain's policy.",
        |context, call| locked::<chains::SetPolicy>(context, call, &call.named).map(|()| "".into()),
    ),
    acts("iptables.new_chain", "table='filter', chain=None, family='ipv4'", "Creates a chain.", |context, call| {
        let mut arguments = call.named.clone();
        arguments.remove("chain");
        arguments.insert("name", &*parsed::<Place>(call)?.chain);
        locked::<chains::Present>(context, call, &arguments).map(|()| true.into())
    }),
    acts(
        "iptables.delete_chain",
        "table='filter', chain=None, family='ipv4'",
        "Deletes an empty chain.",
        |context, call| {
            let (Place { table, chain }, host) = (parsed(call)?, WriteHandle::new(context));
            let _held = lock(context)?;
            host.writer().run(&table.command(&host, &["-X", &chain])?).map(|_| true.into())
        },
    ),
    acts(
        "iptables.append",
        "table='filter', chain=None, rule=None, family='ipv4'",
        "Adds a rule at the end of a chain. It returns `False` if the chain has the rule already.",
        |context, call| edit(context, call, Verb::Append).map(Into::into),
    ),
    acts(
        "iptables.insert",
        "table='filter', chain=None, position=None, rule=None, family='ipv4'",
        "Adds a rule at a position. It returns `False` if the chain has the rule already.",
        |context, call| Ok(if edit(context, call, Verb::Insert)? { "".into() } else { false.into() }),
    ),
    acts(
        "iptables.delete",
        "table, chain=None, position=None, rule=None, family='ipv4'",
        "Deletes every copy of a rule, or the rule at a position.",
        |context, call| {
            if call.flag("position", false) && call.flag("rule", false) {
                fail!("`iptables.delete` takes either `position` or `rule`");
            }
            edit(context, call, Verb::Delete).map(|_| "".into())
        },
    ),
    acts(
        "iptables.flush",
        "table='filter', chain='', family='ipv4'",
        "Deletes all rules of a chain or a table.",
        |context, call| locked::<chains::Flush>(context, call, &call.named).map(|()| "".into()),
    ),
    acts("iptables.save", "filename=None, family='ipv4'", "Saves all rules for the next boot.", |context, call| {
        let (host, _held) = (WriteHandle::new(context), lock(context)?);
        let file = file(&host, call, "filename", parsed::<Table>(call)?.family)?;
        let answer = format!("Saved the rules to {}", file.path.display());
        file.add_to(Plan::new("", "")).carry_out(&host).map(|_| answer.into())
    }),
];

arguments! {
    struct Place {
        table: Table,
        chain: Word,
    }
}

fn parsed<T: Fields>(call: &Call) -> Result<T> {
    T::from_named(call.function, &call.named)
}

fn lock(context: &Context) -> Result<impl Sized> {
    brine_host::locks::acquire(&context.host, super::resources().iter().map(ToString::to_string).collect())
}

fn locked<S: State>(context: &Context, call: &Call, arguments: &Map) -> Result<()> {
    let _held = lock(context)?;
    apply_state::<S>(context, call, arguments).map(drop)
}

fn file(host: &ReadHandle, call: &Call, argument: &str, family: Family) -> Result<RulesFile> {
    use brine_api::arguments::Argument;
    let wrong = |complaint: String| Error::new(format!("`{argument}` of `{}` {complaint}", call.function));
    let path = Option::parse(call.get(argument).unwrap_or(&"".into())).map_err(wrong)?;
    let file = path.map_or(Save::ToUsualFile, Save::To).file(host, family)?;
    file.ok_or_else(|| wrong("names no file".into()))
}

fn rule(call: &Call, verb: Verb) -> Result<Rule> {
    let Place { table, chain } = parsed(call)?;
    let words = crate::words::split(&call.optional_text("rule")?.unwrap_or_default())?;
    let rule = Rule { table, chain, position: call.value("position").clone(), words };
    rule.validate(verb).map(|()| rule)
}

/// Returns whether there was anything to do.
fn edit(context: &Context, call: &Call, verb: Verb) -> Result<bool> {
    let (rule, host, _held) = (rule(call, verb)?, WriteHandle::new(context), lock(context)?);
    let mut plan = Plan::new("", "");
    for rule in rule.expanded() {
        if rule.pending(&host, verb)?.is_some() {
            plan.add(Edit(verb, rule), Map::new());
        }
    }
    let has_work = !plan.is_empty();
    plan.carry_out(&host).map(|_| has_work)
}

fn build_rule(_: &Context, call: &Call) -> Result<Value> {
    let mut given = call.named.clone();
    for key in ["name", "table", "chain", "command", "position", "full", "family", "save"] {
        given.remove(key);
    }
    let mut words = Vec::new();
    if call.flag("full", false) {
        let (Place { table, chain }, command) = (parsed(call)?, call.text("command")?);
        let command = format!("{}{command}", if command.len() == 1 { "-" } else { "--" });
        words.extend([table.family.program(), "--wait", "-t", &table.table, &command, &chain].map(String::from));
        words.extend(call.optional_text("position")?.filter(|position| !position.is_empty()));
    }
    words.extend(options::words(&given)?);
    Ok(crate::words::join(&words).into())
}
