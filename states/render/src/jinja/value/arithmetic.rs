//! Python's operators, on 64-bit integers.

use super::{Val, format_percent};
use crate::jinja::budget;
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::jinja::syntax::Operator;

pub(crate) fn negate(value: &Val) -> Outcome {
    match value.as_int() {
        Some(number) => number.checked_neg().map(Val::Int).ok_or_else(overflow),
        None => Ok(Val::Float(-value.need_number()?)),
    }
}

pub(crate) fn arithmetic(operator: Operator, left: &Val, right: &Val) -> Outcome {
    if let (Some(a), Some(b)) = (left.as_number(), right.as_number()) {
        let divides = matches!(operator, Operator::Divide | Operator::FloorDivide | Operator::Remainder);
        if (divides && b == 0.0) || (operator == Operator::Power && a == 0.0 && b < 0.0) {
            bail!("division by zero");
        }
        let whole = left.as_int().zip(right.as_int()).and_then(|(a, b)| integers(operator, a, b));
        return whole.map_or_else(|| Ok(Val::Float(floats(operator, a, b))), |result| result.map(Val::Int));
    }
    match (operator, left.defined()?, right.defined()?) {
        (Operator::Add, Val::Str(a), Val::Str(b)) => {
            budget::reserve(2 * (a.len() + b.len())).map(|()| [&**a, &**b].concat().into())
        }
        (Operator::Add, Val::List(a), Val::List(b)) | (Operator::Add, Val::Tuple(a), Val::Tuple(b)) => {
            budget::spend((a.len() + b.len()) / 16)?;
            budget::reserve((a.len() + b.len()) * size_of::<Val>())?;
            Ok(like(left, a.iter().chain(b.iter()).collect()))
        }
        (Operator::Multiply, sequence, count) | (Operator::Multiply, count, sequence)
            if let Some(count) = count.as_int()
                && (sequence.as_str().is_some() || sequence.as_sequence().is_some()) =>
        {
            repeat(sequence, usize::try_from(count).unwrap_or(0))
        }
        (Operator::Remainder, Val::Str(template), values) => Ok(format_percent(template, values)?.into()),
        _ if let Some(object) = left.as_python().or(right.as_python()) => object
            .operate(["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"][operator as usize], &[left, right]),
        _ => {
            let symbol = ["+", "-", "*", "/", "//", "%", "**"][operator as usize];
            let fault = Fault::new(format!("cannot apply `{symbol}` to {} and {}", left.kind(), right.kind()));
            let joins_text = operator == Operator::Add && (left.as_str().is_some() || right.as_str().is_some());
            Err(if joins_text { fault.hint("`~` joins any values as text") } else { fault })
        }
    }
}

fn like(model: &Val, items: Vec<Val>) -> Val {
    if matches!(model, Val::Tuple(_)) { Val::tuple(items) } else { items.into() }
}

fn repeat(sequence: &Val, count: usize) -> Outcome {
    if let Val::Str(text) = sequence {
        budget::reserve(text.len().saturating_mul(count).saturating_mul(2))?;
        return Ok(text.repeat(count).into());
    }
    let items = sequence.items()?;
    let length = items.len().saturating_mul(count);
    budget::reserve(length.saturating_mul(size_of::<Val>()))?;
    budget::spend(length / 16)?;
    Ok(like(sequence, items.iter().cycle().take(length).cloned().collect()))
}

/// `None` where the result is a float.
fn integers(operator: Operator, a: i64, b: i64) -> Option<Outcome<i64>> {
    // Rust rounds towards zero, and Python towards minus infinity.
    let rounds_up = || a.checked_rem(b).is_some_and(|rest| rest != 0 && (rest < 0) != (b < 0));
    let result = match operator {
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        Operator::FloorDivide => a.checked_div(b).map(|quotient| quotient - i64::from(rounds_up())),
        Operator::Remainder => a.checked_rem(b).map(|rest| if rounds_up() { rest + b } else { rest }),
        Operator::Power if b >= 0 => u32::try_from(b).ok().and_then(|exponent| a.checked_pow(exponent)),
        Operator::Power | Operator::Divide => return None,
    };
    Some(result.ok_or_else(overflow))
}

fn floats(operator: Operator, a: f64, b: f64) -> f64 {
    let remainder = || if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) { a % b + b } else { (a % b).copysign(b) };
    match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        Operator::FloorDivide => ((a - remainder()) / b).round(),
        Operator::Remainder => remainder(),
        Operator::Power => a.powf(b),
    }
}

fn overflow() -> Fault {
    Fault::new("the result is beyond the limit of a 64-bit integer")
}

/// Python's `int` of a float.
pub(crate) fn truncated(number: f64) -> Outcome<i64> {
    if number.abs() < 2_f64.powi(63) { Ok(number as i64) } else { Err(overflow()) }
}
