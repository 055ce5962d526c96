//! `for`, and its `loop` variable.

use std::cell::Cell;
use std::sync::Arc;

use super::{Evaluator, Flow};
use crate::jinja::fault::Outcome;
use crate::jinja::syntax::{ForLoop, Name};
use crate::jinja::value::{List, LoopState, Object, Val};

impl Evaluator {
    pub(super) fn run_loop(&mut self, code: &Arc<ForLoop>, items: &Val, depth: usize) -> Outcome<Flow> {
        let mut candidates = items.as_sequence().cloned().map_or_else(|| items.items().map(List::new), Ok)?;
        // A condition sees what earlier rounds did, as in `for x in all if x not in seen`.
        let tests_as_it_goes = code.condition.is_some() && !code.looks_ahead;
        if code.condition.is_some() && code.looks_ahead {
            let admitted = candidates
                .iter()
                .filter_map(|item| self.admits(code, &item).map(|yes| yes.then_some(item)).transpose());
            candidates = List::new(admitted.collect::<Outcome<_>>()?);
        }
        let admitted = if tests_as_it_goes { List::new(Vec::new()) } else { candidates.clone() };
        let variable = Val::from(Object::Loop(LoopState {
            items: admitted.clone(),
            index: Cell::new(0),
            depth,
            last_seen: List::new(Vec::new()),
            recursion: code.is_recursive.then(|| self.close_over(code)),
        }));
        let name = Name::from("loop");
        let mut rounds = 0;
        for item in candidates.iter() {
            if tests_as_it_goes {
                if !self.admits(code, &item)? {
                    continue;
                }
                admitted.edit(|items| items.push(item.clone()));
            }
            if let Some(Object::Loop(state)) = variable.as_object() {
                state.index.set(rounds);
            }
            rounds += 1;
            let flow = self.within(self.scope.child(), |this| {
                this.check_limits()?;
                this.scope.set(&name, variable.clone());
                this.assign(&code.target, item)?;
                this.body(&code.body)
            })?;
            if flow == Flow::Break {
                break;
            }
        }
        if rounds == 0 { self.within(self.scope.child(), |this| this.body(&code.otherwise)) } else { Ok(Flow::Next) }
    }

    fn admits(&mut self, code: &ForLoop, item: &Val) -> Outcome<bool> {
        self.within(self.scope.child(), |this| {
            this.assign(&code.target, item.clone())?;
            code.condition.as_ref().map_or(Ok(true), |condition| this.holds(condition))
        })
    }
}

pub(super) fn attribute(state: &LoopState, name: &str) -> Option<Val> {
    let (index, length) = (state.index.get(), state.items.len());
    Some(match name {
        "index" => (index + 1).into(),
        "index0" => index.into(),
        "revindex" => length.saturating_sub(index).into(),
        "revindex0" => length.saturating_sub(index + 1).into(),
        "first" => (index == 0).into(),
        "last" => (index + 1 >= length).into(),
        "length" => length.into(),
        "depth" => (state.depth + 1).into(),
        "depth0" => state.depth.into(),
        "previtem" => state.items.get(index.checked_sub(1)?)?,
        "nextitem" => state.items.get(index + 1)?,
        _ => return None,
    })
}
