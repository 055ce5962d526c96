//! Data as `--out txt` and `--out table` show it.

use brine_proto::Value;
use brine_proto::text::{one_line, printable};

const CELL_WIDTH: usize = 200;

/// Each line of each value, behind its key.
pub fn txt(data: &Value) -> String {
    let lines = |lead: String, value: &Value| {
        let text = value.as_bytes().map_or_else(|| value.to_string().into(), String::from_utf8_lossy);
        text.lines().map(|line| printable(&format!("{lead}{line}")).into_owned() + "\n").collect::<String>()
    };
    match data.as_map() {
        Some(entries) => entries.iter().map(|(key, value)| lines(format!("{key}: "), value)).collect(),
        None => lines(String::new(), data),
    }
}

/// Each list as a table, under the keys that lead to it.
pub fn table(data: &Value) -> String {
    let mut text = String::new();
    write_value(&mut text, data, 0);
    text
}

fn write_value(text: &mut String, value: &Value, indent: usize) {
    let Some(entries) = value.as_map() else { return write_rows(text, value.one_or_many(), indent + 4) };
    let mut entries: Vec<_> = entries.iter().map(|(key, value)| (key.to_string(), value)).collect();
    entries.sort_by(|(one, _), (other, _)| one.cmp(other));
    for (key, value) in entries {
        *text += &format!("{:indent$}{}:\n{:indent$}----------\n", "", one_line(&key, CELL_WIDTH), "");
        write_value(text, value, if value.as_map().is_some() { indent + 4 } else { indent });
    }
}

fn heading(key: &str) -> String {
    let words =
        key.split(['_', ' ']).map(|word| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)));
    words.map(String::from_iter).collect::<Vec<_>>().join(" ")
}

fn write_rows(text: &mut String, items: &[Value], indent: usize) {
    let keys: std::collections::BTreeSet<String> =
        items.iter().filter_map(Value::as_map).flat_map(|row| row.keys().map(Value::to_string)).collect();
    let cell = |value: &Value| printable(&value.to_string().replace('\n', "\\n")).into_owned();
    let cells = |item: &Value| match item.as_map() {
        Some(row) => keys.iter().map(|key| row.get_spelled(key).map(cell).unwrap_or_default()).collect(),
        None => item.one_or_many().iter().map(cell).collect::<Vec<_>>(),
    };
    let headings = (!keys.is_empty()).then(|| keys.iter().map(|key| cell(&heading(key).into())).collect());
    let rows: Vec<Vec<String>> = headings.into_iter().chain(items.iter().map(cells)).collect();
    let Some(columns) = rows.iter().map(Vec::len).max() else { return };
    let width = |column: usize| {
        rows.iter().filter_map(|row: &Vec<String>| Some(row.get(column).map(String::as_str)?.chars().count())).max()
    };
    let widths: Vec<usize> = (0..columns).map(|column: usize| width(column).unwrap_or(0).min(CELL_WIDTH)).collect();
    let rule = format!("{:indent$}{}\n", "", "-".repeat(widths.iter().map(|width| width + 3).sum::<usize>() + 1));
    *text += &rule;
    for row in &rows {
        let centred =
            widths.iter().enumerate().map(|(at, &width)| format!("{:^width$}", row.get(at).map_or("", String::as_str)));
        *text += &format!("{:indent$}| {} |\n{rule}", "", centred.collect::<Vec<_>>().join(" | "));
    }
}
