//! Filters that make or take numbers.

use super::{Builtin, Call};
use crate::jinja::fault::{Outcome, bail};
use crate::jinja::value::{Val, negate, truncated};
use crate::python_regex::{Flags, Regex};

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("int", "default base", |call| {
        let base = u32::try_from(call.int("base", 10)?).unwrap_or(0);
        let exact = call.value.defined()?.as_int().or_else(|| parse_int(call.value.as_str()?, base));
        let rough = || to_float(&call.value).filter(|number| number.is_finite()).map(truncated);
        let whole = exact.map(Ok).or_else(rough).transpose()?;
        Ok(whole.map_or_else(|| call.or("default", Val::Int(0)), Val::Int))
    }),
    Builtin("float", "default", |call| {
        Ok(to_float(call.value.defined()?).map_or_else(|| call.or("default", 0.0), Val::Float))
    }),
    Builtin("to_num str_to_num", "", |call| {
        let exact = call.value.defined()?.as_int().or_else(|| parse_int(call.value.as_str()?, 10));
        let whole = exact.map(Ok).or_else(|| call.value.as_number().map(truncated)).transpose()?;
        Ok(whole.map(Val::Int).or_else(|| to_float(&call.value).map(Val::Float)).unwrap_or_else(|| call.value.clone()))
    }),
    Builtin("is_hex", "", |call| {
        let pattern = Regex::new(r"(?i)\A\s*[+-]?(0x_?)?[0-9a-f]+(_[0-9a-f]+)*\s*\Z", Flags::default())?;
        Ok(pattern.is_match(call.value.as_str().unwrap_or_default())?.into())
    }),
    Builtin("abs", "", |call| match call.value.as_int() {
        Some(whole @ 0..) => Ok(Val::Int(whole)),
        Some(_) => negate(&call.value),
        None => Ok(Val::Float(call.value.need_number()?.abs())),
    }),
    Builtin("round", "precision method", round),
    Builtin("filesizeformat", "binary", file_size),
    Builtin("human_to_bytes", "default_unit handle_metric", human_to_bytes),
];

pub(super) const METHODS: &[Builtin] = &[
    Builtin("bit_length", "", |call| Ok(Val::Int((64 - call.value.need_int()?.unsigned_abs().leading_zeros()).into()))),
    Builtin("is_integer", "", |call| Ok((call.value.need_number()?.fract() == 0.0).into())),
];

fn parse_int(text: &str, base: u32) -> Option<i64> {
    let text = text.trim().replace('_', "").to_lowercase();
    let prefix = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, radix)| {
        (base == 0 || base == *radix) && text.trim_start_matches(['+', '-']).starts_with(prefix)
    });
    let (digits, radix) = prefix.map_or((text.clone(), if base == 0 { 10 } else { base }), |(prefix, radix)| {
        (text.replacen(prefix, "", 1), radix)
    });
    (2..=36).contains(&radix).then(|| i64::from_str_radix(&digits, radix).ok())?
}

fn to_float(value: &Val) -> Option<f64> {
    value.as_number().or_else(|| value.as_str()?.trim().replace('_', "").parse().ok())
}

fn round(call: &mut Call<'_>) -> Outcome {
    let (number, precision) = (call.value.need_number()?, call.int("precision", 0)?.clamp(-300, 300));
    let scale = 10_f64.powi(precision as i32);
    let coarse = (number * scale).round_ties_even() / scale;
    Ok(match &*call.string_or("method", "common")? {
        "ceil" => Val::Float((number * scale).ceil() / scale),
        "floor" => Val::Float((number * scale).floor() / scale),
        "common" if let Some(whole) = call.value.as_int() => {
            Val::Int(if precision < 0 { coarse.round() as i64 } else { whole })
        }
        // Printing rounds the exact value, as Python does; scaling would not.
        "common" if precision >= 0 => Val::Float(format!("{number:.*}", precision as usize).parse().unwrap_or(coarse)),
        "common" => Val::Float(coarse),
        other => bail!("`{other}` is not a way to round; use `common`, `ceil` or `floor`"),
    })
}

fn file_size(call: &mut Call<'_>) -> Outcome {
    let mut size = to_float(&call.value).ok_or_else(|| call.value.mismatch("a number"))?;
    let (base, infix, prefixes) =
        if call.flag("binary", false)? { (1024.0, "i", "KMGTPEZY") } else { (1000.0, "", "kMGTPEZY") };
    let mut text = if size as i64 == 1 { "1 Byte".to_owned() } else { format!("{} Bytes", size as i64) };
    for prefix in prefixes.chars() {
        if size >= base {
            size /= base;
            text = format!("{size:.1} {prefix}{infix}B");
        }
    }
    Ok(text.into())
}

fn human_to_bytes(call: &mut Call<'_>) -> Outcome {
    let text = call.text()?.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit =
        if unit.is_empty() { call.string_or("default_unit", "B")?.to_lowercase() } else { unit.trim().to_owned() };
    let (prefix, suffix) = unit.split_at_checked(1).unwrap_or_default();
    let power =
        "bkmgtpezy".find(prefix).filter(|&power| suffix.is_empty() || (power > 0 && matches!(suffix, "b" | "ib")));
    let base: f64 = if suffix == "b" && call.flag("handle_metric", false)? { 1000.0 } else { 1024.0 };
    Ok(Val::Int(
        power.zip(number.parse::<f64>().ok()).map_or(0, |(power, number)| (number * base.powi(power as i32)) as i64),
    ))
}
