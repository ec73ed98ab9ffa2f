//! Putting instructions and probes in a row, and making every address right again.

use std::ops::Range;

use super::Job;
use super::assembler::{Destination, Link, Snippet};
use super::points::Unit;
use crate::flow::SIGNS;
use crate::isa::tables::Tables;
use crate::isa::{LITERAL, Role};
use crate::{CodeAddress, Copied, Refusal, Target};

/// In words. A branch reaches 32,767, and the rest leaves room for other islands on the way.
const HOP: usize = 28_000;
const MOST_ROUNDS: usize = 200;
/// A branch over it, and its own.
const ISLAND_WORDS: usize = 2;

#[derive(Clone, Copy)]
enum Label {
    Piece(usize),
    Island(usize),
}

struct Piece {
    /// In the buffer of all words.
    words: Range<u32>,
    is_inserted: bool,
    /// Whether an island may go before it.
    is_open: bool,
}

/// A branch that is the whole of a piece, or one of an island before a piece.
struct Branch {
    piece: usize,
    is_island: bool,
    to: Label,
}

/// Code that needs only to be told where it is.
pub struct Moved {
    pub words: Vec<u32>,
    /// Each stretch's offset and bytes.
    pub inserted: Vec<(u32, u32)>,
    /// The original's instructions, with addresses that count from the start of `words`.
    pub copied: Vec<Copied>,
    links: Vec<Link>,
}

fn patch(words: &mut [u32], link: &Link, distance: i64) {
    words[link.low] = distance as u32;
    let (Some(add), high) = (link.high, (distance >> 32) as u32) else { return };
    match words[add] >> 8 & 0xff {
        LITERAL => words[add + 1] = high,
        _ => words[add] = words[add] & !0xff00 | SIGNS[usize::from(distance < 0)] << 8,
    }
}

impl Moved {
    /// For code that is loaded apart from its original, which is at `base`: addresses there no
    /// longer count from the program counter.
    pub fn pin(&mut self, target: &Target, base: u64) -> Result<(), Refusal> {
        let set = Tables::of(target).named("s_mov_b64").number << 8 | SIGNS[0];
        for link in &self.links {
            let Destination::Original(address) = link.to else { continue };
            if link.high.is_none_or(|add| self.words[add] >> 8 & 0xff != LITERAL) {
                return Err(Refusal::Unmovable(address, "s_getpc_b64"));
            }
            self.words[link.from - 1] = self.words[link.from - 1] & !0xffff | set;
            patch(&mut self.words, link, base.wrapping_add(address.0) as i64);
        }
        self.links.retain(|link| !matches!(link.to, Destination::Original(_)));
        Ok(())
    }

    pub fn place(&mut self, at: CodeAddress, header: CodeAddress, counters: CodeAddress) {
        for link in &self.links {
            let destination = match link.to {
                Destination::Counter(offset) => counters.plus(offset.into()),
                Destination::TraceHeader => header,
                Destination::Original(address) => address,
                Destination::Piece(_) => continue,
            };
            patch(&mut self.words, link, destination.since(at.plus(4 * link.from as i64)));
        }
    }
}

#[derive(Default)]
struct Row {
    words: Vec<u32>,
    pieces: Vec<Piece>,
    /// Each with the piece that its places count from.
    links: Vec<(usize, Link)>,
    branches: Vec<Branch>,
}

impl Row {
    fn push(
        &mut self,
        words: impl IntoIterator<Item = u32>,
        is_inserted: bool,
        is_open: bool,
    ) -> usize {
        let start = self.words.len() as u32;
        self.words.extend(words);
        self.pieces.push(Piece { words: start..self.words.len() as u32, is_inserted, is_open });
        self.pieces.len() - 1
    }

    fn copy(&mut self, words: &[[u8; 4]], is_open: bool) -> usize {
        self.push(words.iter().copied().map(u32::from_le_bytes), false, is_open)
    }

    fn insert(&mut self, snippet: &Snippet) {
        let piece = self.push(snippet.words.iter().copied(), true, true);
        self.links.extend(snippet.links.iter().map(|&link| (piece, link)));
    }

    /// Returns, for each instruction and then for the end, its first probe's piece and its own.
    /// What cannot be reached is copied as it is.
    fn add(&mut self, unit: &Unit, nop: u32) -> Vec<(usize, usize)> {
        let function = &unit.function;
        let mut insertions = unit.insertions.iter().collect::<Vec<_>>();
        insertions.sort_by_key(|(place, _)| *place);
        let mut trailers = unit.trailers.iter().collect::<Vec<_>>();
        trailers.sort_by_key(|(place, _)| *place);
        let mut trailers = trailers.into_iter().peekable();
        let (mut insertions, mut pieces) = (insertions.into_iter().peekable(), Vec::new());
        for (place, instruction) in function.instructions.iter().enumerate() {
            let (first, is_open) = (self.pieces.len(), unit.points[place].is_open);
            while let Some((_, snippet)) = insertions.next_if(|(at, _)| *at == place) {
                self.insert(snippet);
            }
            let is_undone = unit.loses_clauses && instruction.role() == Role::Clause;
            pieces.push((
                first,
                if is_undone {
                    self.push([nop], false, is_open)
                } else {
                    self.copy(instruction.words, is_open)
                },
            ));
            while let Some((_, snippet)) = trailers.next_if(|(at, _)| *at == place) {
                self.insert(snippet);
            }
            let rest = function.code.from(instruction.end());
            let gap = function
                .instructions
                .get(place + 1)
                .map_or(rest, |next| rest.map(|rest| rest.until(next.address)));
            gap.iter()
                .filter(|gap| !gap.words.is_empty())
                .for_each(|gap| _ = self.copy(gap.words, false));
        }
        let end = self.copy(&[], false);
        pieces.push((end, end));
        pieces
    }

    fn connect(&mut self, unit: &Unit, pieces: &[(usize, usize)], entries: &[usize]) {
        let function = &unit.function;
        let at = |address| {
            pieces[function.instructions.partition_point(|later| later.address < address)]
        };
        let callee = |address| {
            let place = unit.links.binary_search_by_key(&address, |&(from, _)| from).ok()?;
            Some(entries[unit.links[place].1])
        };
        for (instruction, &(_, piece)) in function.instructions.iter().zip(pieces) {
            if let Some(target) = instruction.target() {
                let to = Label::Piece(callee(instruction.address).unwrap_or_else(|| at(target).0));
                self.branches.push(Branch { piece, is_island: false, to });
            }
        }
        for made in &function.addresses {
            let is_branch = made.jump.is_some() && function.code.from(made.target).is_some();
            let inner = if is_branch { Some(at(made.target).0) } else { callee(made.steps[0]) };
            let [_, low, high] = made.steps.map(|step| step.since(made.steps[0]) as usize / 4);
            let to = inner.map_or(Destination::Original(made.target), Destination::Piece);
            self.links
                .push((at(made.steps[0]).1, Link { from: 1, low: low + 1, high: Some(high), to }));
        }
    }

    /// The place of each piece, after the islands before it, and of each branch.
    fn places(&self) -> (Vec<usize>, Vec<usize>) {
        let mut islands = vec![0; self.pieces.len()];
        let count = |branch: &Branch| {
            islands[branch.piece] += usize::from(branch.is_island);
            if branch.is_island { islands[branch.piece] } else { 0 }
        };
        let (ranks, mut end): (Vec<_>, _) = (self.branches.iter().map(count).collect(), 0);
        let place = |(piece, islands): (&Piece, usize)| {
            let start = end + ISLAND_WORDS * islands;
            end = start + piece.words.len();
            start
        };
        let pieces: Vec<_> = self.pieces.iter().zip(islands).map(place).collect();
        let before = |(branch, rank): (&Branch, usize)| {
            pieces[branch.piece] - (ISLAND_WORDS * rank).saturating_sub(1)
        };
        let branches = self.branches.iter().zip(ranks).map(before).collect();
        (pieces, branches)
    }

    /// A branch that falls short hops by way of islands, which need no register.
    fn relax(&mut self) -> Option<(Vec<usize>, Vec<usize>)> {
        for _ in 0..MOST_ROUNDS {
            let (pieces, branches) = self.places();
            for (number, &from) in branches.iter().enumerate() {
                let to = match self.branches[number].to {
                    Label::Piece(piece) => pieces[piece],
                    Label::Island(island) => *branches.get(island)?,
                };
                if i16::try_from(to as isize - from as isize - 1).is_err() {
                    let near = pieces.partition_point(|&at| {
                        at < if to > from { from + HOP } else { from - HOP }
                    });
                    let is_open = |&piece: &usize| {
                        self.pieces[piece].is_open
                            && (1..=HOP).contains(&pieces[piece].abs_diff(from))
                    };
                    let piece = if to > from {
                        (0..near).rfind(is_open)
                    } else {
                        (near..pieces.len()).find(is_open)
                    }?;
                    let island = Label::Island(self.branches.len());
                    let to = std::mem::replace(&mut self.branches[number].to, island);
                    self.branches.push(Branch { piece, is_island: true, to });
                }
            }
            if self.branches.len() == branches.len() {
                return Some((pieces, branches));
            }
        }
        None
    }
}

/// `stub` comes first, as it is.
pub fn lay_out(job: &Job, stub: &[[u8; 4]]) -> Result<Moved, Refusal> {
    let [nop, jump] = ["s_nop", "s_branch"].map(|mnemonic| {
        let mut code = job.assembler();
        code.with_immediate(mnemonic, 0);
        code.finish().words[0]
    });
    let mut row = Row::default();
    row.copy(stub, false);
    row.insert(&job.prologue);
    let all: Vec<_> = job.units.iter().map(|unit| row.add(unit, nop)).collect();
    let entries: Vec<_> = all.iter().map(|pieces| pieces[0].0).collect();
    job.units.iter().zip(&all).for_each(|(unit, pieces)| row.connect(unit, pieces, &entries));
    let (pieces, branches) = row.relax().ok_or(Refusal::TooLarge)?;

    let mut copied =
        vec![Copied { start: CodeAddress(0), original: job.entry, bytes: 4 * stub.len() as i64 }];
    for (unit, own_pieces) in job.units.iter().zip(&all) {
        for (instruction, &(_, piece)) in unit.function.instructions.iter().zip(own_pieces) {
            let start = CodeAddress(4 * pieces[piece] as u64);
            let bytes = 4 * instruction.words.len() as i64;
            Copied { start, original: instruction.address, bytes }.append_to(&mut copied);
        }
    }
    let mut moved = Moved { words: Vec::new(), inserted: Vec::new(), copied, links: Vec::new() };
    for (piece, &place) in row.pieces.iter().zip(&pieces) {
        let (start, islands) = (moved.words.len(), (place - moved.words.len()) / ISLAND_WORDS);
        moved.words.extend([jump | 1, jump].repeat(islands));
        moved.words.extend(&row.words[piece.words.start as usize..piece.words.end as usize]);
        let [offset, bytes] =
            [start, if piece.is_inserted { moved.words.len() } else { place } - start]
                .map(|words| 4 * words as u32);
        match moved.inserted.last_mut() {
            Some((first, length)) if *first + *length == offset => *length += bytes,
            _ => moved.inserted.extend((bytes > 0).then_some((offset, bytes))),
        }
    }
    for (branch, &from) in row.branches.iter().zip(&branches) {
        let to = match branch.to {
            Label::Piece(piece) => pieces[piece],
            Label::Island(island) => branches[island],
        };
        moved.words[from] = moved.words[from] & !0xffff | to.wrapping_sub(from + 1) as u32 & 0xffff;
    }
    for &(piece, Link { from, low, high, to }) in &row.links {
        let base = pieces[piece];
        let link =
            Link { from: base + from, low: base + low, high: high.map(|high| base + high), to };
        match to {
            Destination::Piece(to) => {
                patch(&mut moved.words, &link, 4 * (pieces[to] as i64 - link.from as i64))
            }
            _ => moved.links.push(link),
        }
    }
    Ok(moved)
}
