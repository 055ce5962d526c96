//! From high data to the graph, or to Salt's low data.

use brine_proto::{Diagnostic, Value, map};

use crate::chunk::Chunk;
use crate::link::{Links, link};
use crate::load::FIRST_POSITION;
use crate::order::{self, Cycle, Sorted, UNIT};
use crate::{Graph, HighData, Order, Requisite, RequisiteKind, State};

const LONGEST_CIRCLE_SHOWN: usize = 20;

struct Lowered {
    high: HighData,
    chunks: Vec<Chunk>,
    links: Links,
    sorted: Sorted,
}

impl HighData {
    pub fn into_graph(self) -> Result<Graph, Vec<Diagnostic>> {
        let (graph, high) = self.into_partial_graph();
        high.checked().map(|_| graph)
    }

    /// The graph whatever the errors, which stay in the report.
    pub(crate) fn into_partial_graph(self) -> (Graph, Self) {
        let Lowered { mut high, mut chunks, links, sorted } = self.lower();
        let Links { own: links, mut required_groups, groups } = links;
        let mut position = vec![0; chunks.len()];
        sorted.sequence.iter().enumerate().for_each(|(index, &chunk)| position[chunk] = index);
        let last_position = high.declarations().filter_map(|(_, declaration)| declaration.position).max();

        let mut states = Vec::with_capacity(sorted.sequence.len());
        for &index in &sorted.sequence {
            let mut arguments = std::mem::take(&mut chunks[index].arguments);
            let chunk = &chunks[index];
            let (declaration, file) = (high.declaration(chunk.place), &high.files[chunk.file]);
            let own_environment = arguments.remove("__env__");
            let saltenv = arguments.get("saltenv").or(own_environment.as_ref()).filter(|name| name.is_truthy());
            let mut after: Vec<usize> = sorted.after[index].iter().map(|&earlier| position[earlier]).collect();
            after.sort_unstable();
            after.dedup();
            states.push(State {
                id: high.id(chunk).to_owned(),
                sls: file.sls.clone(),
                saltenv: saltenv.map_or_else(|| file.saltenv.clone(), Value::to_string),
                module: declaration.module.clone(),
                function: declaration.function.clone().unwrap_or_default(),
                arguments,
                requisites: links[index]
                    .iter()
                    .map(|link| Requisite { kind: link.kind, target: position[link.target] })
                    .collect(),
                required_groups: std::mem::take(&mut required_groups[index]),
                groups: Vec::new(),
                dependencies_in_whole: Vec::new(),
                listeners: Vec::new(),
                after,
                order: chunk.written_order.as_ref().and_then(|order| rank(order, last_position)),
                location: high.entries[chunk.place.0].location.clone(),
            });
        }
        for &index in &sorted.sequence {
            for link in links[index].iter().filter(|link| link.kind == RequisiteKind::Prereq) {
                let requisite = Requisite { kind: RequisiteKind::Prerequired, target: position[index] };
                states[position[link.target]].requisites.push(requisite);
            }
        }
        for (group, members) in groups.iter().enumerate() {
            members.iter().for_each(|&member| states[position[member]].groups.push(group));
        }
        let mut listening = Vec::new();
        for &index in &sorted.sequence {
            let listens = links[index].iter().filter(|link| link.kind == RequisiteKind::Listen);
            listening.extend(listens.filter_map(|link| Some((link.reversed?, link.target, index))));
        }
        listening.sort_unstable();
        for (_, target, listener) in listening {
            states[position[target]].listeners.push(position[listener]);
        }
        (Graph { states, warnings: std::mem::take(&mut high.report.warnings) }, high)
    }

    /// What `state.show_low_sls` and `state.show_lowstate` return: a mapping for each state, in running order.
    pub fn into_low_data(self) -> Result<Value, Vec<Diagnostic>> {
        let Lowered { high, chunks, links, sorted } = self.lower();
        let high = high.checked()?;
        let low = |&index: &usize| {
            let chunk = &chunks[index];
            let declaration = high.declaration(chunk.place);
            let mut low = map! {"state" => &declaration.module, "name" => &chunk.name};
            low.extend(high.provenance(chunk.file, true));
            low.insert("__id__", high.id(chunk));
            low.extend(chunk.arguments.clone());
            low.insert("state", &declaration.module);
            low.extend(chunk.requisites.iter().map(|requisite| (&requisite.name, requisite.value.clone())));
            for link in &links.own[index] {
                let target = &chunks[link.target];
                let key =
                    crate::reference::FORWARD.iter().find(|(_, kind)| *kind == link.kind).map_or("", |(key, _)| key);
                let is_turned_round =
                    target.requisites.iter().any(|written| written.name.strip_suffix("_in") == Some(key));
                if is_turned_round && link.kind != RequisiteKind::Listen {
                    let mut items = low.get(key).map(Value::one_or_many).unwrap_or_default().to_vec();
                    let item = map! {&high.declaration(target.place).module => high.id(target)}.into();
                    brine_render::merge::append_new(&mut items, vec![item]);
                    low.insert(key, items);
                }
            }
            let order = sorted.orders[index];
            low.insert(
                "order",
                if order % UNIT == 0 { Value::Int((order / UNIT) as i64) } else { (order as f64 / UNIT as f64).into() },
            );
            low.insert("fun", declaration.function.as_ref());
            low
        };
        Ok(sorted.sequence.iter().map(low).collect())
    }

    pub(crate) fn id(&self, chunk: &Chunk) -> &str {
        self.entries.get_index(chunk.place.0).map_or("", |(id, _)| id)
    }

    fn lower(mut self) -> Lowered {
        self.apply_extensions();
        self.apply_uses();
        let chunks = self.chunks();
        let (mut links, diagnostics) = link(&self, &chunks);
        for (file, diagnostic) in diagnostics {
            self.diagnose(file, diagnostic);
        }
        let sorted = order::sort(&self, &chunks, &mut links).or_else(|cycles| {
            for cycle in cycles {
                self.diagnose(chunks[cycle[0]].file, self.circle_error(&chunks, &cycle));
            }
            links = Links::none(chunks.len());
            order::sort(&self, &chunks, &mut links)
        });
        Lowered { high: self, chunks, links, sorted: sorted.expect("without links there is no circle") }
    }

    fn circle_error(&self, chunks: &[Chunk], cycle: &Cycle) -> Diagnostic {
        let members = || cycle.iter().take(LONGEST_CIRCLE_SHOWN).map(|&index| &chunks[index]);
        let first = &chunks[cycle[0]];
        let mut ids: Vec<&str> = members().map(|chunk| self.id(chunk)).collect();
        ids.push(if cycle.len() > LONGEST_CIRCLE_SHOWN { "..." } else { self.id(first) });
        let mut error = Diagnostic::error(format!(
            "recursive requisites: these states wait for each other in a cycle: {}",
            ids.join(" -> ")
        ))
        .at(self.declaration(first.place).location.clone())
        .with_hint("remove one of the requisites; an `_in` form on another state counts too");
        let place =
            |chunk: &Chunk| format!("`{}` is declared at {}", self.id(chunk), self.declaration(chunk.place).location);
        error.chain.extend(members().skip(1).map(place));
        error
    }
}

fn rank(order: &Value, last_position: Option<i64>) -> Option<Order> {
    match (order.as_str(), order.as_number().map(|number| number as i64)) {
        (Some("first"), _) => Some(Order::Early(0)),
        (Some("last"), _) => Some(Order::Late(0)),
        (_, Some(number @ ..0)) => Some(Order::Late(number)),
        (_, Some(number @ ..FIRST_POSITION)) => Some(Order::Early(number)),
        // Such a number comes after the states that have none, and before the negative ones.
        (_, Some(number)) if last_position.is_none_or(|last| number > last) => Some(Order::Late(i64::MIN + number)),
        _ => None,
    }
}
