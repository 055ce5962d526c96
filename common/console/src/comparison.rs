//! The return of `state.compare_salt` as text.

use brine_proto::Value;
use brine_proto::text::{count, one_line, printable};

use crate::{Color, Paint};

fn is_deliberate(difference: &Value) -> bool {
    difference.get("deliberate").is_some_and(Value::is_truthy)
}

/// "2 differences, 1 of them deliberate"
pub(crate) fn verdict(differences: &[Value]) -> (Color, String) {
    let counted = count(differences.len(), "difference");
    match differences.iter().filter(|difference| is_deliberate(difference)).count() {
        _ if differences.is_empty() => (Color::Green, "no difference".to_owned()),
        0 => (Color::Red, counted),
        deliberate if deliberate < differences.len() => {
            (Color::Red, format!("{counted}, {deliberate} of them deliberate"))
        }
        _ => (Color::Yellow, format!("{counted}, all deliberate")),
    }
}

pub(crate) fn block(difference: &Value, paint: Paint) -> String {
    let field = |key| difference.get(key).filter(|value| !value.is_null()).map(Value::to_string).unwrap_or_default();
    let mut text = "----------\n".to_owned();
    let name = Some(field("name")).filter(|name| *name != field("id")).unwrap_or_default();
    let fields = [
        ("ID", one_line(&field("id"), 200)),
        ("Function", field("function")),
        ("Name", one_line(&name, 200)),
        ("SLS", field("sls")),
        ("Differs in", field("in")),
        ("Salt", field("salt")),
        ("Brine", field("brine")),
        ("Deliberate", field("deliberate")),
    ];
    for (label, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
        text += &format!("{label:>12}: {}\n", printable(value.trim_end()).replace('\n', &format!("\n{:14}", "")));
    }
    paint.apply(if is_deliberate(difference) { Color::Yellow } else { Color::Red }, text)
}
