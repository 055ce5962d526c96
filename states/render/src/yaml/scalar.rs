//! The types of unquoted scalars.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use brine_proto::Value;

/// What `text` means without quotes; `None` if it is text.
pub(super) fn resolve(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false.into()),
        ".nan" | ".NaN" | ".NAN" => Some(f64::NAN.into()),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => number(text),
        _ => None,
    }
}

/// Whether any YAML 1.1 reader would take `text`, unquoted, for something other than text.
pub(super) fn needs_quotes(text: &str) -> bool {
    resolve(text).is_some() || matches!(text, "<<" | "=") || is_timestamp(text)
}

/// Reads a scalar that has a `!!` tag.
pub(super) fn tagged(tag: &str, text: &str) -> Result<Value, String> {
    let value = match tag {
        "str" | "python/unicode" | "timestamp" => Some(text.into()),
        "null" => Some(Value::Null),
        "bool" => resolve(&text.to_lowercase()).filter(|value| value.as_bool().is_some()),
        "int" => text.parse().ok().map(Value::Int).or_else(|| resolve(text).filter(|value| value.as_int().is_some())),
        "float" => text.parse().ok().or_else(|| resolve(text)?.as_number()).map(Value::Float),
        "binary" => {
            let digits: String = text.chars().filter(|&c| !c.is_whitespace() && c != '=').collect();
            STANDARD_NO_PAD.decode(digits).ok().map(Value::from_bytes)
        }
        _ => return Err(format!("the YAML tag `!!{tag}` is not supported here")),
    };
    value.ok_or_else(|| format!("the value does not fit its tag `!!{tag}`"))
}

fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_signed = unsigned.len() < text.len();
    let sign = if text.starts_with('-') { -1 } else { 1 };
    if matches!(unsigned, ".inf" | ".Inf" | ".INF") {
        return Some((f64::from(sign) * f64::INFINITY).into());
    }
    if let Some((whole, fraction)) = unsigned.split_once('.') {
        return float(whole, fraction, is_signed).map(|value| (f64::from(sign) * value).into());
    }
    let magnitude = if let Some(digits) = unsigned.strip_prefix("0x") {
        integer(digits, 16)?
    } else if let Some(digits) = unsigned.strip_prefix("0b") {
        integer(digits, 2)?
    } else if unsigned.starts_with('0') {
        // Salt drops leading zeros so that a mode reads as written. It overlooks those after a sign.
        let octal = integer(unsigned, 8)?;
        if is_signed { octal } else { integer(unsigned, 10)? }
    } else {
        sexagesimal(unsigned)?
    };
    // A number too large to hold keeps its digits, as text.
    i64::try_from(i128::from(sign) * magnitude).ok().map(Value::Int)
}

fn integer(digits: &str, radix: u32) -> Option<i128> {
    let mut digits = digits.chars().filter(|&c| c != '_').peekable();
    digits.peek()?;
    digits.try_fold(0_i128, |sum, c| sum.checked_mul(radix.into())?.checked_add(c.to_digit(radix)?.into()))
}

/// Decimal digits, then any number of base 60 parts: `22:22`.
fn sexagesimal(text: &str) -> Option<i128> {
    let mut parts = text.split(':');
    let first = parts.next().filter(|first| first.starts_with(|c: char| c.is_ascii_digit()))?;
    parts.try_fold(integer(first, 10)?, |sum, part| {
        let digit = integer(part, 10).filter(|&digit| digit < 60 && part.len() <= 2 && !part.contains('_'))?;
        sum.checked_mul(60)?.checked_add(digit)
    })
}

fn float(whole: &str, fraction: &str, is_signed: bool) -> Option<f64> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let leads_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let (digits, exponent) = fraction.split_once(['e', 'E']).map_or((fraction, None), |(a, b)| (a, Some(b)));
    let is_well_formed = is_digits(digits)
        && exponent.is_none_or(|exponent| exponent.starts_with(['+', '-']) && !exponent.contains('_'))
        && if whole.is_empty() { !is_signed && leads_with_digit(digits) } else { leads_with_digit(whole) };
    if !is_well_formed {
        return None;
    }
    let whole = if is_digits(whole) {
        whole.to_owned()
    } else {
        sexagesimal(whole).filter(|_| exponent.is_none())?.to_string()
    };
    format!("{whole}.{fraction}").replace('_', "").parse().ok()
}

fn is_timestamp(text: &str) -> bool {
    let shape: String = text.chars().take(40).map(|c| if c.is_ascii_digit() { '9' } else { c }).collect();
    let Some(rest) = shape.strip_prefix("9999-") else { return false };
    let has_time = || {
        let (day, time) = rest.split_once(['T', 't', ' ', '\t'])?;
        let zone = time.trim_start().strip_prefix('9')?.trim_start_matches('9').strip_prefix(":99:99")?;
        let zone = zone.strip_prefix('.').map_or(zone, |fraction| fraction.trim_start_matches('9')).trim_start();
        let offset = zone.strip_prefix(['+', '-']);
        let has_zone = matches!(zone, "" | "Z") || matches!(offset, Some("9" | "99" | "9:99" | "99:99"));
        Some(has_zone && matches!(day, "9-9" | "9-99" | "99-9" | "99-99"))
    };
    rest == "99-99" || has_time() == Some(true)
}
