//! Which libraries a link joins, and which modules it copies.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::obstacles::{Obstacle, has_private_runtime, is_named, runtime_version};
use super::process::{OWN, Process};
use super::tie::{Cause, Tie};
use super::ties::Ties;
use crate::foundations::groups::Groups;

/// What the link is to make.
#[derive(Clone)]
pub struct Goal<'g> {
    /// A shared library leaves other libraries without a device link to the program.
    pub is_program: bool,
    /// That of the output, as other files will ask for it.
    pub library_name: &'g str,
    pub keep_apart: &'g [String],
    pub is_for_other_cpu: bool,
    /// Why the sides that only may share state are to stay apart, if a link of them has been tried.
    pub against_suspicions: Option<Obstacle>,
}

pub struct Joined {
    pub side: usize,
    /// Sides of one circle certainly share state. The objects' own modules are in circle 0.
    pub circle: usize,
    /// `None` if it lacks a working device link, or has one in common with another side that is joined.
    pub tie: Option<Tie>,
}

pub struct Copied {
    pub member: usize,
    /// `None` if a joined library had copied it.
    pub symbol: Option<Vec<u8>>,
}

/// What a link should do and cannot.
pub enum Split {
    State(Tie, Obstacle),
    /// This side has no device link.
    Unlinked(usize, Obstacle),
    Code(Copied, Obstacle),
}

#[derive(Default)]
pub struct Decision {
    pub joined: Vec<Joined>,
    pub copied: Vec<Copied>,
    pub splits: Vec<Split>,
    /// Those between the sides that go into the link.
    pub served: Vec<Tie>,
    /// Some library is joined only since it may share state.
    pub follows_suspicion: bool,
    /// A module of which two files had a private copy each, and which they share now, as in a static link.
    pub merged_copies: Option<Tie>,
}

/// Two sides that each have a module, and why one link cannot stand for both copies.
struct Conflict {
    tie: Tie,
    obstacle: Obstacle,
}

struct Decider<'d, 'l, 'a> {
    process: &'d Process<'l, 'a>,
    goal: &'d Goal<'d>,
    /// Without those that `--keep-apart` overrules.
    ties: Vec<&'d Tie>,
    /// For each side, the lowest of those that certain ties connect it with.
    circles: Vec<usize>,
    /// The same, by those ties and by the device links that there are. A link takes a whole group or nothing of it.
    groups: Vec<usize>,
    /// The groups that go into the link.
    chosen: BTreeSet<usize>,
    decision: Decision,
}

impl Decision {
    /// Decides which libraries the link joins, which modules it copies, and what it should do and cannot.
    pub fn new(process: &Process, ties: &Ties, goal: &Goal) -> Self {
        let mut decider = Decider::new(process, ties, goal);
        decider.choose_what_must_be_linked();
        decider.choose_suspects();
        if let Some(Conflict { tie, obstacle }) = decider.conflict_among_chosen(ties) {
            // The conflict may come from sides that only may share state, so it decides again with those kept apart.
            if decider.decision.follows_suspicion {
                return Decision::new(process, ties, &Goal { against_suspicions: Some(obstacle), ..goal.clone() });
            }
            if let Obstacle::PrivateCopies(_) = obstacle {
                decider.decision.merged_copies = Some(tie);
            } else {
                decider.decision.splits.push(Split::State(tie, obstacle));
            }
        }
        decider.list_joined();
        decider.list_copied(ties);
        decider.decision
    }

    pub fn joined_sides(&self) -> Vec<usize> {
        self.joined.iter().map(|joined| joined.side).collect()
    }
}

impl<'d, 'l, 'a> Decider<'d, 'l, 'a> {
    /// A decider that has chosen only the objects' group. It drops the ties that `--keep-apart` overrules, and groups
    /// the sides by their certain ties and by the device links that they already share.
    fn new(process: &'d Process<'l, 'a>, ties: &'d Ties, goal: &'d Goal<'d>) -> Self {
        let count = process.sides.len();
        let (mut circles, mut groups) = (Groups::apart(count), Groups::apart(count));
        let mut decider = Decider {
            process,
            goal,
            ties: Vec::new(),
            circles: Vec::new(),
            groups: Vec::new(),
            chosen: BTreeSet::from([OWN]),
            decision: Decision::default(),
        };
        for tie in ties.all() {
            let is_overruled = !tie.cause.is_need() && (decider.is_apart(tie.one) || decider.is_apart(tie.other));
            if is_overruled {
                continue;
            }
            decider.ties.push(tie);
            if tie.cause.is_certain() {
                circles.join(tie.one, tie.other);
                groups.join(tie.one, tie.other);
            }
        }
        // A loaded side is also in one group with the links that it calls, and with those that its link was made from.
        for side in (0..count).filter(|&side| !process.sides[side].is_spare) {
            let called = process.callers(side).filter_map(|member| member.link);
            for other in BTreeSet::from_iter(called.chain(process.linked_with(side))) {
                if !process.sides[other].is_spare {
                    groups.join(side, other);
                }
            }
        }
        Decider { circles: circles.into_firsts(), groups: groups.into_firsts(), ..decider }
    }

    fn sides_in(&self, group: usize) -> Vec<usize> {
        (0..self.groups.len()).filter(|&side| self.groups[side] == group).collect()
    }

    /// Whether `--keep-apart` has named a side's library, or for the objects the output.
    fn is_apart(&self, side: usize) -> bool {
        if self.process.sides[side].file.is_some() {
            return self.process.is_kept_apart(side, self.goal.keep_apart);
        }
        self.goal.keep_apart.iter().any(|name| is_named(self.goal.library_name, name))
    }

    /// The first thing that keeps these sides from one new device link, if anything does. It asks each side by itself,
    /// then whether all can have one CUDA runtime, and last whether the link is for this CPU. The objects alone have no
    /// obstacle.
    fn obstacle(&self, sides: &[usize]) -> Option<Obstacle> {
        let process = self.process;
        if sides == [OWN] {
            return None;
        }
        for &side in sides {
            if self.is_apart(side) {
                return Some(Obstacle::KeptApart(process.name_of(side).into()));
            }
            if let Some(obstacle) = process.obstacle_to_joining(side) {
                return Some(obstacle);
            }
            if let Some(name) = process.absent_library(side).filter(|name| name != self.goal.library_name) {
                return Some(Obstacle::NotFound(name));
            }
        }
        if process.needs_own_runtime(sides) && process.objects.iter().any(|file| has_private_runtime(file)) {
            return Some(Obstacle::PrivateRuntime(process.output_name.clone()));
        }
        let files = sides.iter().filter_map(|&side| process.sides[side].file);
        let versions = Vec::from_iter(files.filter_map(|file| Some((runtime_version(file)?, &file.name))));
        if let Some(other) = versions.iter().find(|other| other.0 != versions[0].0) {
            return Some(Obstacle::OtherRuntimes(versions[0].1.clone(), other.1.clone()));
        }
        if self.goal.is_for_other_cpu { Some(Obstacle::OtherCpu) } else { None }
    }

    /// Whether a shared library's link leaves these sides alone, since one of them waits for the program's link.
    fn is_left_to_program(&self, sides: &[usize]) -> bool {
        !self.goal.is_program && !sides.contains(&OWN) && sides.iter().any(|&side| self.process.is_unlinked(side))
    }

    /// Chooses each group that is not in one device link yet. Where something is in the way, it notes the splits
    /// instead.
    fn choose_what_must_be_linked(&mut self) {
        let process = self.process;
        // A group has the number of its lowest side. Other numbers have no sides, and so count as settled.
        for group in (0..process.sides.len()).filter(|&side| !process.sides[side].is_spare) {
            let sides = self.sides_in(group);
            let calling = Vec::from_iter(sides.iter().copied().filter(|&side| process.callers(side).next().is_some()));
            let is_settled = group != OWN && calling.iter().all(|&side| process.are_together(side, calling[0]));
            if is_settled || self.is_left_to_program(&sides) {
                continue;
            }
            if let Some(obstacle) = self.obstacle(&sides) {
                self.list_splits(&sides, obstacle);
            } else {
                self.chosen.insert(group);
            }
        }
    }

    /// Notes a split for each certain tie of these sides that no device link serves yet. If there is no such tie, it
    /// notes the first library among them that has no device link.
    fn list_splits(&mut self, sides: &[usize], obstacle: Obstacle) {
        let process = self.process;
        let certain = self.ties.iter().filter(|tie| tie.cause.is_certain() && sides.contains(&tie.one));
        let broken = Vec::from_iter(certain.filter(|tie| !process.are_together(tie.one, tie.other)));
        for &&tie in &broken {
            self.decision.splits.push(Split::State(tie.clone(), obstacle.clone()));
        }
        let unlinked = sides.iter().find(|&&side| process.sides[side].file.is_some() && process.is_unlinked(side));
        if broken.is_empty()
            && let Some(&side) = unlinked
        {
            self.decision.splits.push(Split::Unlinked(side, obstacle));
        }
    }

    /// Chooses the two groups of each tie that is not certain. Where something is in the way, it notes a split instead.
    fn choose_suspects(&mut self) {
        for tie in self.ties.clone().into_iter().filter(|tie| !tie.cause.is_certain()) {
            let groups = BTreeSet::from([self.groups[tie.one], self.groups[tie.other]]);
            let sides = Vec::from_iter(groups.iter().flat_map(|&group| self.sides_in(group)));
            let obstacle = self.obstacle(&sides);
            let is_served = groups.is_subset(&self.chosen) && obstacle.is_none();
            // Nothing is to be done if this link, an earlier one or the program's brings the two together.
            if is_served || self.process.are_together(tie.one, tie.other) || self.is_left_to_program(&sides) {
                continue;
            }
            match obstacle.or_else(|| self.goal.against_suspicions.clone()) {
                Some(obstacle) => self.decision.splits.push(Split::State(tie.clone(), obstacle)),
                None => {
                    self.chosen.extend(groups);
                    self.decision.follows_suspicion = true;
                }
            }
        }
    }

    fn is_chosen(&self, side: usize) -> bool {
        self.chosen.contains(&self.groups[side])
    }

    /// Finds a module that two chosen sides have in different builds, or else one of which each has a private copy.
    /// Either is a conflict, since the linked cubin can hold only one copy of a module.
    fn conflict_among_chosen(&self, ties: &Ties) -> Option<Conflict> {
        let mut first_copies = HashMap::default();
        for member in self.process.members.iter().filter(|member| self.is_chosen(member.side) && member.is_users()) {
            let first = *first_copies.entry(member.id).or_insert(member);
            if first.held.module.differs_from(member.held.module) {
                let tie = Tie { one: first.side, other: member.side, cause: Cause::HostCode(member.id.into()) };
                return Some(Conflict { tie, obstacle: Obstacle::OtherBuilds(member.id.into()) });
            }
        }
        let tie = ties.private_copies.iter().find(|tie| self.is_chosen(tie.one) && self.is_chosen(tie.other))?;
        let Cause::Module(id) = &tie.cause else { return None };
        Some(Conflict { tie: tie.clone(), obstacle: Obstacle::PrivateCopies(id.clone()) })
    }

    /// Lists the ties between chosen sides, and the chosen libraries, each with a certain tie as its reason if it has
    /// one.
    fn list_joined(&mut self) {
        let served = self.ties.iter().filter(|tie| self.is_chosen(tie.one) && self.is_chosen(tie.other));
        self.decision.served = served.map(|&tie| tie.clone()).collect();
        for side in 0..self.process.sides.len() {
            if self.process.sides[side].file.is_none() || !self.is_chosen(side) {
                continue;
            }
            let reasons = self.decision.served.iter().filter(|tie| tie.one == side || tie.other == side);
            let tie = reasons.min_by_key(|tie| !tie.cause.is_certain()).cloned();
            self.decision.joined.push(Joined { side, circle: self.circles[side], tie });
        }
    }

    /// Lists the modules that the chosen sides borrow or have copied, and that the link does not have whole. One that
    /// cannot be copied becomes a split.
    fn list_copied(&mut self, ties: &Ties) {
        let members = &self.process.members;
        let whole = members.iter().filter(|member| self.is_chosen(member.side) && !member.held.module.is_copy);
        let mut linked = HashSet::from_iter(whole.map(|member| member.id));
        let mut wanted = Vec::new();
        for loan in ties.loans.iter().filter(|loan| self.is_chosen(loan.borrower)) {
            wanted.push(Copied { member: loan.member, symbol: Some(loan.symbol.clone()) });
        }
        for (at, member) in members.iter().enumerate() {
            if member.held.module.is_copy && self.is_chosen(member.side) {
                wanted.push(Copied { member: at, symbol: None });
            }
        }
        wanted.sort_by_key(|copied| copied.member);
        for copied in wanted {
            if !linked.insert(members[copied.member].id) {
                continue;
            }
            match self.process.obstacle_to_copying(copied.member) {
                Some(obstacle) => self.decision.splits.push(Split::Code(copied, obstacle)),
                None if self.goal.is_for_other_cpu => {
                    self.decision.splits.push(Split::Code(copied, Obstacle::OtherCpu))
                }
                None => self.decision.copied.push(copied),
            }
        }
    }
}
