//! Python's two ways to format: `'%s' % value` and `'{}'.format(value)`.

use super::{Val, append, truncated};
use crate::jinja::budget;
use crate::jinja::eval::Arguments;
use crate::jinja::fault::{Fault, Outcome, bail};

const MAX_PRECISION: usize = 1_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alignment {
    Left,
    Right,
    Centre,
    /// The padding goes between a number's sign and its digits.
    AfterSign,
}

#[derive(Default)]
struct Spec {
    fill: Option<char>,
    alignment: Option<Alignment>,
    /// What a number that is not negative starts with.
    sign: Option<char>,
    is_alternate: bool,
    width: usize,
    grouping: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
    /// A `0` before the width: a number is filled after its sign.
    is_zeroed: bool,
}

pub(crate) fn pad(text: &str, width: usize, fill: char, alignment: Alignment) -> Outcome<String> {
    let missing = width.saturating_sub(text.chars().count());
    budget::reserve(missing.saturating_mul(8))?;
    let before = match alignment {
        Alignment::Left => 0,
        Alignment::Centre => missing / 2,
        Alignment::Right | Alignment::AfterSign => missing,
    };
    let (sign, rest) =
        text.split_at(usize::from(alignment == Alignment::AfterSign && text.starts_with(['+', '-', ' '])));
    let fill = fill.to_string();
    Ok([sign, &fill.repeat(before), rest, &fill.repeat(missing - before)].concat())
}

fn take_char(rest: &mut &str, wanted: impl Fn(char) -> bool) -> Option<char> {
    let character = rest.chars().next().filter(|&character| wanted(character))?;
    *rest = &rest[character.len_utf8()..];
    Some(character)
}

fn take_number(rest: &mut &str) -> usize {
    let digits = std::iter::from_fn(|| take_char(rest, |c| c.is_ascii_digit())?.to_digit(10));
    digits.fold(0, |number: usize, digit| number.saturating_mul(10).saturating_add(digit as usize))
}

pub(crate) fn format_percent(template: &str, values: &Val) -> Outcome<String> {
    let mut positional = if let Val::Tuple(items) = values { items.to_vec() } else { vec![values.clone()] }.into_iter();
    let mut next = || positional.next().ok_or_else(|| Fault::new("the format has more `%` fields than values"));
    let (mut out, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('%') {
        append(&mut out, before)?;
        rest = after;
        let mut named = None;
        if let Some((name, after)) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            let missing = || Fault::new(format!("the format names `{name}`, which the dict lacks"));
            (named, rest) = (Some(values.need_dict()?.field(name).ok_or_else(missing)?), after);
        }
        let flags: String = std::iter::from_fn(|| take_char(&mut rest, |c| "-+ #0".contains(c))).collect();
        let mut number = |rest: &mut &str| -> Outcome<usize> {
            if take_char(rest, |c| c == '*').is_some() {
                Ok(next()?.need_int()?.unsigned_abs() as usize)
            } else {
                Ok(take_number(rest))
            }
        };
        let width = number(&mut rest)?;
        let precision = take_char(&mut rest, |c| c == '.').map(|_| number(&mut rest)).transpose()?;
        take_char(&mut rest, |c| "hlL".contains(c));
        let kind =
            take_char(&mut rest, |_| true).ok_or_else(|| Fault::new("the format ends in the middle of a `%` field"))?;
        if kind == '%' {
            out.push('%');
            continue;
        }
        let value = named.map_or_else(&mut next, Ok)?;
        let (value, kind) = match kind {
            's' => (Val::Str(value.to_text()?), 's'),
            'r' | 'a' => (value.repr()?.into(), 's'),
            'c' if value.as_str().is_some_and(|text| text.chars().count() == 1) => (value, 's'),
            'd' | 'i' | 'u' => (Val::Int(value.as_int().map_or_else(|| truncated(value.need_number()?), Ok)?), 'd'),
            _ => (value, kind),
        };
        let is_zeroed = flags.contains('0') && !flags.contains('-') && kind != 's';
        let alignment = if is_zeroed {
            Alignment::AfterSign
        } else if flags.contains('-') {
            Alignment::Left
        } else {
            Alignment::Right
        };
        let spec = Spec {
            fill: is_zeroed.then_some('0'),
            alignment: Some(alignment),
            sign: ['+', ' '].into_iter().find(|&sign| flags.contains(sign)),
            is_alternate: flags.contains('#'),
            width,
            grouping: None,
            precision,
            kind: Some(kind),
            is_zeroed: false,
        };
        append(&mut out, &spec.apply(&value)?)?;
    }
    if positional.len() > 0 && !matches!(values, Val::Dict(_) | Val::List(_)) {
        bail!("the format has fewer `%` fields than values");
    }
    Ok(out + rest)
}

pub(crate) fn format_braces(template: &str, arguments: &Arguments) -> Outcome<String> {
    fill_fields(template, arguments, &mut 0, true)
}

fn fill_fields(template: &str, arguments: &Arguments, next_index: &mut usize, may_nest: bool) -> Outcome<String> {
    let (mut out, mut rest) = (String::new(), template);
    while let Some(at) = rest.find(['{', '}']) {
        append(&mut out, &rest[..at])?;
        rest = &rest[at..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            out.push_str(&rest[..1]);
            rest = &rest[2..];
            continue;
        }
        let mut depth = 0;
        let end = rest.find(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth <= 0
        });
        let Some(end) = end.filter(|&end| end > 0) else {
            bail!("the format has an unmatched brace; write `{{{{` or `}}}}` for one")
        };
        let (field, spec) = rest[1..end].split_once(':').unwrap_or((&rest[1..end], ""));
        let (field, conversion) = field.split_once('!').unwrap_or((field, ""));
        let value = match (field_value(field, arguments, next_index)?, conversion) {
            (value, "") => value,
            (value, "s") => Val::Str(value.to_text()?),
            (value, _) => value.repr()?.into(),
        };
        let spec = if may_nest { fill_fields(spec, arguments, next_index, false)? } else { spec.to_owned() };
        if spec.is_empty() {
            value.write(&mut out)?;
        } else {
            let spec = Spec::parse(&spec)?;
            if value.as_int().is_some()
                && spec.precision.is_some()
                && spec.kind.is_none_or(|kind| "dxXob".contains(kind))
            {
                bail!("a whole number cannot be formatted with a precision");
            }
            append(&mut out, &spec.apply(&value)?)?;
        }
        rest = &rest[end + 1..];
    }
    Ok(out + rest)
}

/// Follows `0`, `name`, `name.key` or `name[key]`.
fn field_value(field: &str, arguments: &Arguments, next_index: &mut usize) -> Outcome {
    let missing = || Fault::new(format!("the format has no value for `{{{field}}}`"));
    let mut steps = field.split(['.', '[']).map(|step| step.trim_end_matches(']'));
    let first = match steps.next().unwrap_or_default() {
        "" => arguments.positional.get(std::mem::replace(next_index, *next_index + 1)),
        name => name.parse().map_or_else(|_| arguments.get(name), |index: usize| arguments.positional.get(index)),
    };
    steps.try_fold(first.cloned().ok_or_else(missing)?, |value, step| {
        value.item(&step.parse().map_or_else(|_| step.into(), Val::Int))?.ok_or_else(missing)
    })
}

impl Spec {
    fn parse(text: &str) -> Outcome<Self> {
        let mut rest = text;
        let is_alignment = |c: char| "<>^=".contains(c);
        let has_fill = rest.chars().nth(1).is_some_and(is_alignment);
        let fill = take_char(&mut rest, |_| has_fill);
        let alignment = take_char(&mut rest, is_alignment).map(|symbol| match symbol {
            '<' => Alignment::Left,
            '>' => Alignment::Right,
            '^' => Alignment::Centre,
            _ => Alignment::AfterSign,
        });
        let sign = take_char(&mut rest, |c| "+- ".contains(c)).filter(|&sign| sign != '-');
        let is_alternate = take_char(&mut rest, |c| c == '#').is_some();
        let zero = take_char(&mut rest, |c| c == '0');
        let spec = Self {
            fill: fill.or(zero),
            alignment,
            is_zeroed: zero.is_some(),
            sign,
            is_alternate,
            width: take_number(&mut rest),
            grouping: take_char(&mut rest, |c| ",_".contains(c)),
            precision: take_char(&mut rest, |c| c == '.').map(|_| take_number(&mut rest)),
            kind: take_char(&mut rest, |_| true),
        };
        if rest.is_empty() { Ok(spec) } else { bail!("`{text}` is not a valid format") }
    }

    fn apply(&self, value: &Val) -> Outcome<String> {
        let (text, usual) = match (value, self.kind) {
            (Val::Str(_), None | Some('s'))
                if self.grouping.or(self.sign).is_some() || self.alignment == Some(Alignment::AfterSign) =>
            {
                bail!("only a number can be formatted with a sign, with `=` or in groups")
            }
            (Val::Str(text), None | Some('s')) => {
                (text.chars().take(self.precision.unwrap_or(usize::MAX)).collect(), Alignment::Left)
            }
            (_, Some('c')) => {
                let character = u32::try_from(value.need_int()?).ok().and_then(char::from_u32);
                (character.ok_or_else(|| Fault::new("the number is not a character"))?.to_string(), Alignment::Right)
            }
            _ => (self.number(value)?, if self.is_zeroed { Alignment::AfterSign } else { Alignment::Right }),
        };
        pad(&text, self.width, self.fill.unwrap_or(' '), self.alignment.unwrap_or(usual))
    }

    fn number(&self, value: &Val) -> Outcome<String> {
        let number = value.need_number()?;
        let (size, precision) = (number.abs(), self.precision.unwrap_or(6));
        if precision > MAX_PRECISION {
            bail!("the format's precision is beyond the limit of {MAX_PRECISION}");
        }
        let whole = || value.need_int().map(i64::unsigned_abs);
        let kind = self.kind.unwrap_or(if value.as_int().is_some() { 'd' } else { 'r' });
        let prefix = if self.is_alternate && "xXob".contains(kind) { format!("0{kind}") } else { String::new() };
        let mut digits = match kind.to_ascii_lowercase() {
            'd' | 'n' => format!("{:01$}", whole()?, self.precision.unwrap_or(0)),
            'x' => format!("{:01$x}", whole()?, self.precision.unwrap_or(0)),
            'o' => format!("{:01$o}", whole()?, self.precision.unwrap_or(0)),
            'b' => format!("{:b}", whole()?),
            'f' | 'e' | 'g' | '%' if !size.is_finite() => Val::Float(size).repr()?,
            'f' => format!("{size:.precision$}"),
            '%' => format!("{:.precision$}%", size * 100.0),
            'e' => scientific(size, precision).0,
            'g' => general(size, precision.max(1), false),
            'r' if self.precision.is_some() && size.is_finite() => general(size, precision.max(1), true),
            'r' => Val::Float(size).repr()?,
            _ => bail!("the format `{kind}` does not fit {}", value.kind()),
        };
        let sign = if number.is_sign_negative() { Some('-') } else { self.sign };
        let lead: String = sign.into_iter().chain(prefix.chars()).collect();
        let (radix, group) = if "xXob".contains(kind) { (16, 4) } else { (10, 3) };
        let mut end = digits.find(|c: char| !c.is_digit(radix)).unwrap_or(digits.len());
        // Zeros that fill a number go after its prefix, and are grouped like its digits.
        if self.fill == Some('0') && self.alignment.map_or(self.is_zeroed, |set| set == Alignment::AfterSign) {
            budget::reserve(self.width)?;
            let separators = |length: usize| self.grouping.map_or(0, |_| length.saturating_sub(1) / group);
            let others = lead.len() + digits.len() - end;
            let length =
                (end..=self.width).find(|&length| others + length + separators(length) >= self.width).unwrap_or(end);
            digits.insert_str(0, &"0".repeat(length - end));
            end = length;
        }
        if let Some(separator) = self.grouping {
            let groups: Vec<_> = digits.as_bytes()[..end].rchunks(group).rev().map(String::from_utf8_lossy).collect();
            digits = groups.join(&separator.to_string()) + &digits[end..];
        }
        let text = lead + &digits;
        Ok(if kind.is_ascii_uppercase() { text.to_uppercase() } else { text })
    }
}

/// The text, and its exponent.
fn scientific(size: f64, precision: usize) -> (String, i32) {
    let text = format!("{size:.precision$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let exponent: i32 = exponent.parse().unwrap_or(0);
    (format!("{digits}e{exponent:+03}"), exponent)
}

/// With `keeps_point`, a number without an exponent has a digit after its point.
fn general(size: f64, significant: usize, keeps_point: bool) -> String {
    let (text, exponent) = scientific(size, significant - 1);
    let is_plain = (-4..significant as i32 - i32::from(keeps_point)).contains(&exponent);
    let text = if is_plain { format!("{size:.*}", (significant as i32 - 1 - exponent) as usize) } else { text };
    let (digits, suffix) = text.split_at(text.find('e').unwrap_or(text.len()));
    let digits = if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits };
    [digits, if keeps_point && is_plain && !digits.contains('.') { ".0" } else { suffix }].concat()
}
