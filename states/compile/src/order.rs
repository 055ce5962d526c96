//! The order of a serial run, which is Salt 3008's: a topological sort in which, of the states that are ready, the
//! one goes first whose own order, or that of a direct dependant, is lowest.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use brine_proto::Value;

use crate::chunk::Chunk;
use crate::link::Link;
use crate::{HighData, RequisiteKind};

/// Orders are counted in steps of this size, so that the items of `names` fit between two whole ones.
pub(crate) const UNIT: i128 = 10_000;
const LATE: i128 = 1_000_000 * UNIT;

/// The modules of Salt that react to `watch`. For the others it ranks a `watch` as a `require`.
const REACTING_MODULES: [&str; 10] =
    ["cmd", "docker_container", "docker_image", "etcd", "module", "mount", "pkg", "service", "supervisord", "test"];

pub(crate) struct Sorted {
    /// Chunk indices, first to last.
    pub(crate) sequence: Vec<usize>,
    /// For each chunk, those that it waits for.
    pub(crate) after: Vec<Vec<usize>>,
    /// For each chunk, its order in [`UNIT`]s.
    pub(crate) orders: Vec<i128>,
}

/// The chunks of one cycle, each waiting for the next.
pub(crate) type Cycle = Vec<usize>;

pub(crate) fn sort(high: &HighData, chunks: &[Chunk], links: &mut [Vec<Link>]) -> Result<Sorted, Vec<Cycle>> {
    let mut is_first_attempt = true;
    loop {
        let network = Network::new(high, chunks, links);
        let (sequence, orders) = network.sort(high, chunks);
        let mut stuck = vec![true; network.chunk_of.len()];
        for &node in &sequence {
            stuck[node] = false;
        }
        if !stuck.contains(&true) {
            let sequence = sequence.into_iter().filter(|&node| node < chunks.len() && !chunks[node].excluded).collect();
            return Ok(Sorted { sequence, after: (0..chunks.len()).map(|node| network.after(node)).collect(), orders });
        }
        // Links that may be dropped go in two steps: first those to later states, then all.
        let mut dropped = 0;
        for (chunk, own) in links.iter_mut().enumerate() {
            let gives_way = |link: &mut Link| {
                link.yields && stuck[link.target] && (!is_first_attempt || orders[link.target] >= orders[chunk])
            };
            dropped += own.extract_if(.., gives_way).count();
        }
        if dropped == 0 && !is_first_attempt {
            return Err(network.cycles(&stuck));
        }
        is_first_attempt = false;
    }
}

/// The first nodes are the chunks. Each target of a `prereq` has a second one, for its dry run.
struct Network {
    chunk_of: Vec<usize>,
    /// Each node's dependants, with the rank of the requisite.
    dependants: Vec<Vec<(usize, u8)>>,
    dependencies: Vec<Vec<usize>>,
}

impl Network {
    fn new(high: &HighData, chunks: &[Chunk], links: &[Vec<Link>]) -> Self {
        let mut chunk_of: Vec<usize> = (0..chunks.len()).collect();
        let mut trials = HashMap::new();
        for link in links.iter().flatten().filter(|link| link.kind == RequisiteKind::Prereq) {
            trials.entry(link.target).or_insert_with(|| {
                chunk_of.push(link.target);
                chunk_of.len() - 1
            });
        }
        let nodes = chunk_of.len();
        let mut network = Self { chunk_of, dependants: vec![Vec::new(); nodes], dependencies: vec![Vec::new(); nodes] };
        let prepares = |chunk: usize, target| {
            links[chunk].iter().any(|link| link.kind == RequisiteKind::Prereq && link.target == target)
        };
        for (chunk, own) in links.iter().enumerate() {
            let reacts = REACTING_MODULES.contains(&high.declaration(chunks[chunk].place).module.as_str());
            for link in own {
                let Some(rank) = rank(link.kind, reacts) else { continue };
                let is_prereq = link.kind == RequisiteKind::Prereq;
                let first = if is_prereq { trials[&link.target] } else { link.target };
                if let Some(&trial) = trials.get(&chunk).filter(|_| !prepares(link.target, chunk)) {
                    network.connect(first, trial, rank);
                }
                network.connect(first, chunk, rank);
                if is_prereq {
                    network.connect(chunk, link.target, REQUIRE_RANK);
                }
            }
        }
        network
    }

    fn connect(&mut self, first: usize, then: usize, rank: u8) {
        self.dependants[first].push((then, rank));
        self.dependencies[then].push(first);
    }

    /// The nodes that no cycle blocks, in order, and each chunk's order.
    fn sort(&self, high: &HighData, chunks: &[Chunk]) -> (Vec<usize>, Vec<i128>) {
        let written = written_orders(high, chunks);
        let late = |order: i128| if order < 0 { order + written.ceiling + LATE } else { order };
        let orders: Vec<i128> =
            chunks.iter().zip(&written.orders).map(|(chunk, order)| late(order + chunk.name_order as i128)).collect();
        let key = |node: usize| {
            let chunk = self.chunk_of[node];
            let (mut lowest, mut highest_rank) = (orders[chunk], 0);
            for &(dependant, rank) in &self.dependants[node] {
                // Salt passes over a dependant once it has seen one with a requisite of higher rank.
                if rank >= highest_rank {
                    highest_rank = rank;
                    lowest = lowest.min(written.orders[self.chunk_of[dependant]]);
                }
            }
            let declaration = high.declaration(chunks[chunk].place);
            let label = [&declaration.module, &chunks[chunk].name, declaration.function.as_deref().unwrap_or_default()]
                .concat();
            Reverse((lowest, orders[chunk], label, high.id(&chunks[chunk]), node))
        };
        let mut waiting: Vec<usize> = self.dependencies.iter().map(Vec::len).collect();
        let mut ready: BinaryHeap<_> = (0..waiting.len()).filter(|&node| waiting[node] == 0).map(key).collect();
        let mut sequence = Vec::new();
        while let Some(Reverse((.., node))) = ready.pop() {
            sequence.push(node);
            for &(dependant, _) in &self.dependants[node] {
                waiting[dependant] -= 1;
                if waiting[dependant] == 0 {
                    ready.push(key(dependant));
                }
            }
        }
        (sequence, orders)
    }

    /// The chunks that a node waits for, directly or through dry runs.
    fn after(&self, node: usize) -> Vec<usize> {
        let (mut found, mut pending, mut seen_trials) = (Vec::new(), vec![node], HashSet::new());
        while let Some(node) = pending.pop() {
            for &earlier in &self.dependencies[node] {
                if self.chunk_of[earlier] == earlier {
                    found.push(earlier);
                } else if seen_trials.insert(earlier) {
                    pending.push(earlier);
                }
            }
        }
        found
    }

    /// Cycles that share no node. Every stuck node waits for another.
    fn cycles(&self, stuck: &[bool]) -> Vec<Cycle> {
        let mut visited = vec![false; stuck.len()];
        let mut cycles = Vec::new();
        for start in (0..stuck.len()).filter(|&node| stuck[node]) {
            let mut path = Vec::new();
            let mut next = Some(start);
            while let Some(node) = next.filter(|&node| !std::mem::replace(&mut visited[node], true)) {
                path.push(node);
                next = self.dependencies[node].iter().copied().find(|&earlier| stuck[earlier]);
            }
            if let Some(first) = path.iter().position(|&node| Some(node) == next) {
                cycles.push(path[first..].iter().map(|&node| self.chunk_of[node]).collect());
            }
        }
        cycles
    }
}

const REQUIRE_RANK: u8 = 3;

/// `None` for a requisite that orders nothing.
fn rank(kind: RequisiteKind, reacts: bool) -> Option<u8> {
    Some(match kind {
        RequisiteKind::OnFail => 0,
        RequisiteKind::OnFailAny => 1,
        RequisiteKind::OnFailAll => 2,
        RequisiteKind::Watch if reacts => 7,
        RequisiteKind::WatchAny if reacts => 8,
        RequisiteKind::Require | RequisiteKind::Watch => REQUIRE_RANK,
        RequisiteKind::RequireAny | RequisiteKind::WatchAny => 4,
        RequisiteKind::OnChanges => 5,
        RequisiteKind::OnChangesAny => 6,
        RequisiteKind::Prereq => 9,
        RequisiteKind::Prerequired | RequisiteKind::Listen => return None,
    })
}

struct WrittenOrders {
    /// A negative one is still negative here, which is how Salt sees a dependant's.
    orders: Vec<i128>,
    /// Above every numbered state.
    ceiling: i128,
}

fn written_orders(high: &HighData, chunks: &[Chunk]) -> WrittenOrders {
    let number = |chunk: &Chunk| match &chunk.written_order {
        Some(Value::Float(order)) => Some(i128::from((order * UNIT as f64) as i64)),
        Some(order) => order.as_int().map(|order| i128::from(order) * UNIT),
        None => high.declaration(chunk.place).position.map(|position| i128::from(position) * UNIT),
    };
    let numbers = chunks.iter().filter(|chunk| !chunk.excluded).filter_map(number);
    let ceiling = numbers.fold(UNIT, |ceiling, order| if order >= ceiling { order + 100 * UNIT } else { ceiling });
    let order = |chunk: &Chunk| {
        number(chunk).unwrap_or(match chunk.written_order.as_ref().and_then(Value::as_str) {
            Some("first") => 0,
            Some("last") => ceiling + LATE,
            _ => ceiling,
        })
    };
    WrittenOrders { orders: chunks.iter().map(order).collect(), ceiling }
}
