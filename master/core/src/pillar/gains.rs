//! Whether one render of a pillar holds a secret that another does not.
//!
//! A value that is new in every render, such as a salted hash, is no gain. That holds only if it changes under both
//! requests: a fixed secret that replaces a random value is a gain, and so is one that is joined to a time.

use std::collections::HashSet;

use brine_proto::Value;

use super::pool::PillarPool;
use super::render::PillarErrors;
use super::worker::{Render, Rendered};

/// Random values share shorter words by chance.
const SHORTEST_WORD_BYTES: usize = 5;

fn words(secret: &[u8]) -> impl Iterator<Item = &[u8]> {
    secret.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| word.len() >= SHORTEST_WORD_BYTES)
}

/// Each secret, and each word of one.
fn parts(rendered: &Rendered) -> HashSet<&[u8]> {
    rendered.secrets.iter().flat_map(|secret| words(secret).chain([secret.as_slice()])).collect()
}

/// Visits the values of `new` at the places where two renders of one request differ.
fn each_unstable(new: &Value, [one, other]: [&Value; 2], visit: &mut dyn FnMut(&[u8])) {
    match (new, one, other) {
        _ if one == other => {}
        (Value::Map(new), Value::Map(one), Value::Map(other)) => {
            for (key, value) in new {
                if let Some(pair) = one.entries().get(key).zip(other.entries().get(key)) {
                    each_unstable(value, pair.into(), visit);
                }
            }
        }
        (Value::List(new), Value::List(one), Value::List(other)) => {
            new.iter().zip(one.iter().zip(other)).for_each(|(value, pair)| each_unstable(value, pair.into(), visit));
        }
        (Value::Map(_) | Value::List(_), ..) => {}
        _ => brine_render::each_scalar(new, visit),
    }
}

impl PillarPool {
    /// Each argument is a request and its result.
    pub(super) async fn gains_secrets(
        &self,
        (asked, new): (&Render, &Rendered),
        (approved, old): (&Render, &Rendered),
    ) -> Result<bool, PillarErrors> {
        let had: HashSet<_> = old.secrets.iter().collect();
        let gained: Vec<_> = new.secrets.iter().filter(|secret| !had.contains(secret)).collect();
        if gained.is_empty() {
            return Ok(false);
        }
        let old_again = self.render(approved.clone()).await?;
        let [data, one, other] = [new, old, &old_again].map(|rendered| Value::from(rendered.pillar.data.clone()));
        let mut unexplained = gained.clone();
        each_unstable(&data, [&one, &other], &mut |text| {
            unexplained.retain(|secret| memchr::memmem::find(text, secret).is_none());
        });
        if !unexplained.is_empty() {
            return Ok(true);
        }
        let new_again = self.render(asked.clone()).await?;
        let (recurring, known) = (parts(&new_again), parts(old));
        let is_fixed = |part: &[u8]| recurring.contains(part) && !known.contains(part);
        Ok(gained.iter().any(|secret| recurring.contains(secret.as_slice()) || words(secret).any(is_fixed)))
    }
}
