//! The order of a serial run, which is Salt 3008's: a topological sort in which, of the states that are ready, the
//! one goes first whose own order, or that of a direct dependant, is lowest.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use brine_proto::Value;

use crate::chunk::Chunk;
use crate::link::{Link, Links};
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

pub(crate) fn sort(high: &HighData, chunks: &[Chunk], links: &mut Links) -> Result<Sorted, Vec<Cycle>> {
    let mut is_first_attempt = true;
    loop {
        let network = Network::new(high, chunks, links);
        let (sequence, orders) = network.sort(high, chunks);
        let mut stuck = vec![true; network.dependencies.len()];
        for &node in &sequence {
            stuck[node] = false;
        }
        if !stuck.contains(&true) {
            let sequence = sequence.into_iter().filter(|&node| node < chunks.len() && !chunks[node].excluded).collect();
            return Ok(Sorted { sequence, after: (0..chunks.len()).map(|node| network.after(node)).collect(), orders });
        }
        // Links that may be dropped go in two steps: first those to later states, then all.
        let mut dropped = 0;
        for (chunk, own) in links.own.iter_mut().enumerate() {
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

/// The first nodes are the chunks. Each target of a `prereq` has a second one, for its dry run. The last nodes are the
/// groups.
struct Network {
    /// For all nodes but the groups.
    chunk_of: Vec<usize>,
    /// Each node's dependants, in the order of the chunks that have the requisites.
    dependants: Vec<Vec<Dependant>>,
    dependencies: Vec<Vec<usize>>,
    /// The nodes of the groups that each node is a member of.
    groups_of: Vec<Vec<usize>>,
}

#[derive(Clone, Copy)]
struct Dependant {
    node: usize,
    rank: u8,
    /// The chunk that has the requisite.
    holder: usize,
}

impl Network {
    fn new(high: &HighData, chunks: &[Chunk], Links { own: links, required_groups, groups }: &Links) -> Self {
        let mut chunk_of: Vec<usize> = (0..chunks.len()).collect();
        let mut trials = HashMap::new();
        for link in links.iter().flatten().filter(|link| link.kind == RequisiteKind::Prereq) {
            trials.entry(link.target).or_insert_with(|| {
                chunk_of.push(link.target);
                chunk_of.len() - 1
            });
        }
        let (first_group, nodes) = (chunk_of.len(), chunk_of.len() + groups.len());
        let (dependants, none) = (vec![Vec::new(); nodes], vec![Vec::new(); nodes]);
        let mut network = Self { chunk_of, dependants, dependencies: none.clone(), groups_of: none };
        for (node, members) in (first_group..).zip(groups) {
            network.dependencies[node].clone_from(members);
            members.iter().for_each(|&member| network.groups_of[member].push(node));
        }
        let prepares = |chunk: usize, target| {
            links[chunk].iter().any(|link| link.kind == RequisiteKind::Prereq && link.target == target)
        };
        for (chunk, own) in links.iter().enumerate() {
            let reacts = REACTING_MODULES.contains(&high.declaration(chunks[chunk].place).module.as_str());
            for group in &required_groups[chunk] {
                network.connect(first_group + group, chunk, REQUIRE_RANK, chunk);
            }
            for link in own {
                let Some(rank) = rank(link.kind, reacts) else { continue };
                let is_prereq = link.kind == RequisiteKind::Prereq;
                let first = if is_prereq { trials[&link.target] } else { link.target };
                if let Some(&trial) = trials.get(&chunk).filter(|_| !prepares(link.target, chunk)) {
                    network.connect(first, trial, rank, chunk);
                }
                network.connect(first, chunk, rank, chunk);
                if is_prereq {
                    network.connect(chunk, link.target, REQUIRE_RANK, chunk);
                }
            }
        }
        network
    }

    fn connect(&mut self, first: usize, then: usize, rank: u8, holder: usize) {
        self.dependants[first].push(Dependant { node: then, rank, holder });
        self.dependencies[then].push(first);
    }

    /// The nodes that no cycle blocks, in order, and each chunk's order.
    fn sort(&self, high: &HighData, chunks: &[Chunk]) -> (Vec<usize>, Vec<i128>) {
        let written = written_orders(high, chunks);
        let late = |order: i128| if order < 0 { order + written.ceiling + LATE } else { order };
        let orders: Vec<i128> =
            chunks.iter().zip(&written.orders).map(|(chunk, order)| late(order + chunk.name_order as i128)).collect();
        // For each group, the lowest order among its first dependant, its first two, and so on.
        let lowest_so_far = |dependants: &Vec<Dependant>| -> Vec<i128> {
            let orders = dependants.iter().map(|dependant| written.orders[dependant.node]);
            let lower = |lowest: &mut i128, order: i128| {
                *lowest = order.min(*lowest);
                Some(*lowest)
            };
            orders.scan(i128::MAX, lower).collect()
        };
        let first_group = self.chunk_of.len();
        let of_groups: Vec<_> = self.dependants[first_group..].iter().map(lowest_so_far).collect();
        let key = |node: usize| {
            let (chunk, own, groups) = (self.chunk_of[node], &self.dependants[node], &self.groups_of[node]);
            let (mut lowest, mut highest_rank) = (orders[chunk], 0);
            // Salt passes over a dependant once it has seen one with a requisite of higher rank. Of one state's
            // requisites, it sees `require` first.
            let through_group = groups.iter().filter_map(|&group| Some(self.dependants[group].first()?.holder)).min();
            for dependant in own {
                if through_group.is_some_and(|first| first <= dependant.holder) {
                    highest_rank = highest_rank.max(REQUIRE_RANK);
                }
                if dependant.rank >= highest_rank {
                    highest_rank = dependant.rank;
                    lowest = lowest.min(written.orders[self.chunk_of[dependant.node]]);
                }
            }
            let last_seen = own.iter().find(|it| it.rank > REQUIRE_RANK).map_or(usize::MAX, |it| it.holder);
            for &group in groups {
                let seen = self.dependants[group].partition_point(|dependant| dependant.holder <= last_seen);
                lowest = of_groups[group - first_group][..seen].last().map_or(lowest, |order| lowest.min(*order));
            }
            let declaration = high.declaration(chunks[chunk].place);
            let label = [&declaration.module, &chunks[chunk].name, declaration.function.as_deref().unwrap_or_default()]
                .concat();
            Reverse((lowest, orders[chunk], label, high.id(&chunks[chunk]), node))
        };
        let mut waiting: Vec<usize> = self.dependencies.iter().map(Vec::len).collect();
        let mut released: Vec<usize> = (0..waiting.len()).filter(|&node| waiting[node] == 0).collect();
        let (mut ready, mut sequence) = (BinaryHeap::new(), Vec::new());
        loop {
            // A group takes no turn: it is passed as soon as its last member is.
            let node = match released.pop() {
                Some(group) if group >= first_group => group,
                Some(node) => {
                    ready.push(key(node));
                    continue;
                }
                None => match ready.pop() {
                    Some(Reverse((.., node))) => node,
                    None => break,
                },
            };
            sequence.push(node);
            for next in self.dependants[node].iter().map(|it| it.node).chain(self.groups_of[node].iter().copied()) {
                waiting[next] -= 1;
                released.extend((waiting[next] == 0).then_some(next));
            }
        }
        (sequence, orders)
    }

    /// The chunks that a node waits for, directly or through dry runs, but not through groups.
    fn after(&self, node: usize) -> Vec<usize> {
        let (mut found, mut pending, mut seen_trials) = (Vec::new(), vec![node], HashSet::new());
        while let Some(node) = pending.pop() {
            for &earlier in self.dependencies[node].iter().filter(|&&earlier| earlier < self.chunk_of.len()) {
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
                cycles.push(path[first..].iter().filter_map(|&node| self.chunk_of.get(node).copied()).collect());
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
