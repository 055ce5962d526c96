//! The returns of a state run in Salt's layout, which scripts search for lines such as `Failed:    0`.

use brine_proto::text::printable;
use brine_proto::{Value, map};

use super::output::{SaltOutput, nested_at_top, sorted};
use crate::{Color, nested};

const LABEL_WIDTH: usize = 12;

struct State<'a> {
    entry: &'a Value,
    /// The module, the ID, the name and the function.
    key: [&'a str; 4],
    result: Option<bool>,
    has_changes: bool,
}

impl<'a> State<'a> {
    fn read(key: &'a Value, entry: &'a Value) -> Option<Self> {
        let (module, rest) = key.as_str()?.split_once("_|-")?;
        let (rest, function) = rest.rsplit_once("_|-")?;
        let (id, name) = rest.split_once("_|-")?;
        let (result, has_changes) = (entry.get("result")?.as_bool(), entry.get("changes")?.is_truthy());
        Some(Self { entry, key: [module, id, name, function], result, has_changes })
    }

    fn field(&self, name: &str) -> String {
        self.entry.get(name).map(Value::to_string).unwrap_or_default()
    }

    fn outcome(&self) -> (Color, &'static str) {
        match self.result {
            Some(false) => (Color::Red, "Failed"),
            None => (Color::Yellow, "Differs"),
            Some(true) if self.has_changes => (Color::Cyan, "Changed"),
            Some(true) => (Color::Green, "Clean"),
        }
    }

    fn text(&self, output: &SaltOutput) -> String {
        let [module, id, name, function] = self.key;
        let (name, function) =
            (if output.state_output.shows_ids() { id } else { name }, format!("{module}.{function}"));
        let (started, duration, (color, outcome)) =
            (self.field("start_time"), self.field("duration") + " ms", self.outcome());
        let is_notable = color != Color::Green;
        if !is_notable && (!output.state_verbose || output.output_diff) {
            return String::new();
        }
        if !output.state_output.shows_whole(is_notable, self.result == Some(false)) {
            let line = format!(
                "  Name: {name} - Function: {function} - Result: {outcome} - Started: {started} - Duration: {duration}\n"
            );
            return output.paint().apply(color, printable(&line));
        }
        let line = |label: &str, value: &str| {
            format!(
                "{label:>LABEL_WIDTH$}: {}\n",
                printable(value).replace('\n', &format!("\n{:1$}", "", LABEL_WIDTH + 2))
            )
        };
        let mut text = format!("----------\n{}{}", line("ID", id), line("Function", &function));
        text.extend((name != id).then(|| line("Name", name)));
        text += &(line("Result", &self.field("result")) + &line("Comment", self.field("comment").trim()));
        text += &(line("Started", &started) + &line("Duration", &duration) + &line("Changes", "  "));
        text.extend(
            self.entry
                .get("changes")
                .filter(|_| self.has_changes)
                .map(|changes| nested(&sorted(changes), LABEL_WIDTH + 2)),
        );
        let warnings = self.entry.get("warnings").map(Value::one_or_many).unwrap_or_default();
        text.extend(warnings.iter().map(|warning| line("Warnings", &warning.to_string())));
        output.paint().apply(color, text)
    }
}

/// `data` has each minion's return under its id. What is no state run's return is shown as nested data.
pub(super) fn minions(data: &Value, output: &SaltOutput) -> String {
    let Some(returns) = data.as_map() else { return nested_at_top(data) };
    let one = |(minion, returned): (&Value, &Value)| {
        let minion = minion.to_string();
        states(&printable(&minion), returned, output)
            .unwrap_or_else(|| nested_at_top(&map! {&minion => returned.clone()}.into()))
    };
    returns.iter().map(one).collect()
}

fn states(minion: &str, returned: &Value, output: &SaltOutput) -> Option<String> {
    if let Some(errors) = returned.as_list() {
        let errors: String = errors
            .iter()
            .map(|error| format!("----------\n    {}\n", printable(&error.to_string())))
            .collect::<Vec<_>>()
            .concat();
        return Some(output.paint().apply(Color::Red, format!("{minion}:\n    Data failed to compile:\n{errors}")));
    }
    let mut states =
        returned.as_map()?.iter().map(|(key, entry)| State::read(key, entry)).collect::<Option<Vec<_>>>()?;
    states.sort_by_key(|state| state.entry.get("__run_num__").and_then(Value::as_int));
    let blocks: String = states.iter().map(|state| state.text(output)).collect();
    Some(format!("{minion}:\n{blocks}{}", summary(minion, &states)))
}

fn summary(minion: &str, states: &[State<'_>]) -> String {
    let with = |is_meant: &dyn Fn(&State<'_>) -> bool| states.iter().filter(|state| is_meant(state)).count();
    let [succeeded, pending, failed] =
        [Some(true), None, Some(false)].map(|result| with(&|state| state.result == result));
    let (changed, warned) = (with(&|state| state.has_changes), with(&|state| state.entry.get("warnings").is_some()));
    let digits = if states.is_empty() { 0 } else { succeeded.max(pending).max(failed).to_string().len() };
    let width = "Succeeded: ".len() + digits;
    let counted = |label: &str, count: usize| format!("{label}: {count:>0$}", width - label.len() - 2);
    let details = [("unchanged", pending), ("changed", changed)].into_iter().filter(|(_, count)| *count > 0);
    let details = details.map(|(label, count)| format!("{label}={count}")).collect::<Vec<_>>().join(", ");
    let details = if details.is_empty() { details } else { format!(" ({details})") };
    let milliseconds =
        states.iter().filter_map(|state| state.entry.get("duration")?.as_number()).fold(0.0, |sum, one| sum + one);
    let (time, unit) = if milliseconds > 999.0 { (milliseconds / 1000.0, "s") } else { (milliseconds, "ms") };
    let rule = "-".repeat(width);
    let mut lines = vec![
        format!("\nSummary for {minion}"),
        rule.clone(),
        counted("Succeeded", succeeded + pending) + &details,
        counted("Failed", failed),
    ];
    lines.extend((warned > 0).then(|| counted("Warnings", warned)));
    lines.extend([
        rule,
        format!("Total states run: {:>1$}", states.len(), width - 7),
        format!("Total run time: {time:>0$.3} {unit}\n", width - 5),
    ]);
    lines.join("\n")
}
