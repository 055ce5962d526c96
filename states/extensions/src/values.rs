//! A message as one line of JSON. What JSON cannot hold is a mapping whose only key is a tag.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_api::{Error, Result, fail};
use brine_proto::{Map, Value, map};

const TAGS: [&str; 3] = ["$bytes", "$float", "$map"];

pub(crate) fn encode(message: Map) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&tagged(message.into())).map_err(|error| Error::new(error.to_string()))?;
    line.push(b'\n');
    Ok(line)
}

pub(crate) fn decode(line: &[u8]) -> Result<Map> {
    let text = str::from_utf8(line).map_err(|_| Error::new("it is not UTF-8"))?;
    match untagged(brine_render::json::load(text).map_err(|error| Error::new(error.message))?)? {
        Value::Map(message) => Ok(message),
        other => fail!("it is {}, not a JSON object", other.kind()),
    }
}

fn tag_of(map: &Map) -> Option<(&'static str, &Value)> {
    TAGS.into_iter().filter(|_| map.len() == 1).find_map(|tag| Some((tag, map.get(tag)?)))
}

fn tagged(value: Value) -> Value {
    match value {
        Value::Bytes(bytes) => map! {"$bytes" => STANDARD.encode(bytes)}.into(),
        Value::Float(number) if !number.is_finite() => map! {"$float" => value.to_string()}.into(),
        Value::List(items) => items.into_iter().map(tagged).collect(),
        Value::Map(map) if tag_of(&map).is_some() || map.keys().any(|key| key.as_str().is_none()) => {
            let pairs: Value = map.into_iter().map(|(key, value)| vec![tagged(key), tagged(value)]).collect();
            map! {"$map" => pairs}.into()
        }
        Value::Map(map) => Value::Map(map.into_iter().map(|(key, value)| (key, tagged(value))).collect()),
        plain => plain,
    }
}

fn untagged(value: Value) -> Result<Value> {
    let map = match value {
        Value::List(items) => return items.into_iter().map(untagged).collect(),
        Value::Map(map) => map,
        plain => return Ok(plain),
    };
    let Some((tag, content)) = tag_of(&map) else {
        return map.into_iter().map(|(key, value)| Ok((key, untagged(value)?))).collect::<Result<_>>().map(Value::Map);
    };
    let pair = |pair: &Value| match pair.as_list()? {
        [key, value] => untagged(key.clone()).ok().zip(untagged(value.clone()).ok()),
        _ => None,
    };
    let decoded = match (tag, content) {
        ("$bytes", Value::Str(text)) => STANDARD.decode(text).ok().map(Value::Bytes),
        ("$float", Value::Str(text)) => text.parse().ok().map(Value::Float),
        ("$map", Value::List(pairs)) => pairs.iter().map(pair).collect::<Option<_>>().map(Value::Map),
        _ => None,
    };
    decoded.ok_or_else(|| Error::new(format!("its `{tag}` is malformed")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_comes_back_as_it_went() {
        let message = map! {
            "ports" => map! {80 => "http", true => Value::Null, "text" => 2.0},
            "bytes" => Value::Bytes(vec![0xff, b'\n']),
            "floats" => vec![f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -0.5],
            "looks tagged" => map! {"$bytes" => "plain\ntext"},
        };
        let line = encode(message.clone()).unwrap();
        assert_eq!(line.iter().position(|&byte| byte == b'\n'), Some(line.len() - 1));
        assert_eq!(decode(&line).unwrap(), message);
    }

    #[test]
    fn refuses_what_is_not_a_message() {
        for line in [&b"[1]"[..], b"hello", b"\xff", br#"{"a": {"$bytes": 1}}"#, br#"{"a": {"$map": [[1]]}}"#] {
            assert!(decode(line).is_err(), "{}", line.escape_ascii());
        }
    }
}
