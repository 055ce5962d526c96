//! Data as indented text, in the layout that Salt's users know.

use brine_proto::Value;
use brine_proto::text::printable;

pub fn nested(value: &Value, indent: usize) -> String {
    let mut text = String::new();
    write_value(&mut text, value, indent, "");
    text
}

fn write_line(text: &mut String, indent: usize, parts: &[&str]) {
    text.extend(std::iter::repeat_n(' ', indent));
    text.extend(parts.iter().map(|part| printable(part)));
    text.push('\n');
}

fn write_value(text: &mut String, value: &Value, indent: usize, bullet: &str) {
    match value {
        Value::Map(map) => {
            write_line(text, indent, &["----------"]);
            for (key, value) in map {
                write_line(text, indent, &[&key.to_string().replace('\n', "\\n"), ":"]);
                write_value(text, value, indent + 4, "");
            }
        }
        Value::List(items) => {
            for item in items {
                if matches!(item, Value::List(_) | Value::Map(_)) {
                    write_line(text, indent, &["|_"]);
                    write_value(text, item, indent + 2, "");
                } else {
                    write_value(text, item, indent, "- ");
                }
            }
        }
        scalar => {
            let content = scalar.as_bytes().map_or_else(|| scalar.to_string().into(), String::from_utf8_lossy);
            let mut lines = content.lines();
            if !(content.is_empty() && bullet.is_empty()) {
                write_line(text, indent, &[bullet, lines.next().unwrap_or_default()]);
            }
            for line in lines {
                write_line(text, indent + bullet.len(), &[line]);
            }
        }
    }
}
