//! Loops and divergent branches, from the counts of blocks in the order of their addresses.

use std::collections::BTreeMap;

use super::{Block, ProbedKernel};

/// Mean numbers of lanes that differ by less are the same.
const SLIGHT_LANES: f64 = 0.01;

/// The blocks that a backward branch spans.
#[derive(Clone, Debug)]
pub struct Loop<'a> {
    /// Of its first block.
    pub offset: i64,
    /// Of the branch.
    pub source: Option<&'a str>,
    /// How many times a wave began it or went round it.
    pub passes: u64,
    /// With those of the loops within it.
    pub executed: u64,
}

/// A place where waves go on with fewer lanes.
#[derive(Clone, Debug)]
pub struct Divergence<'a> {
    /// Of the first block with fewer.
    pub offset: i64,
    /// Of the branch.
    pub source: Option<&'a str>,
    /// The mean number of active lanes before it, and after.
    pub lanes: [f64; 2],
    /// The lanes that it idles, times the instructions that run meanwhile.
    pub idled: f64,
}

impl ProbedKernel {
    /// For each first block's offset, the last block that branches back to it.
    fn latches(&self) -> BTreeMap<i64, &Block> {
        self.blocks().filter_map(|block| Some((block.back_to?, block))).collect()
    }

    /// Those that executed most first.
    pub fn loops(&self) -> Vec<Loop<'_>> {
        if self.has_namesakes() {
            return Vec::new();
        }
        let blocks: Vec<_> = self.blocks().collect();
        let totals: Vec<_> = blocks
            .iter()
            .scan(0_u128, |all, block| {
                Some(std::mem::replace(all, *all + u128::from(block.executed())))
            })
            .collect();
        let place = |offset| blocks.partition_point(|block| block.offset < offset);
        let each = self.latches().into_iter().filter_map(|(offset, latch)| {
            let (first, last) = (place(offset), place(latch.offset));
            let executed =
                (totals[last].checked_sub(totals[first])? as u64).saturating_add(latch.executed());
            let (passes, source) = (
                blocks[first].waves,
                latch.last_source.as_deref().or(blocks[first].source.as_deref()),
            );
            // A block that the compiler has put out of line also branches back.
            let goes_round =
                blocks.get(last + 1).is_none_or(|after| latch.waves > after.waves) || first == last;
            (latch.waves > 0 && goes_round).then_some(Loop { offset, source, passes, executed })
        });
        let mut loops: Vec<_> = each.collect();
        loops.sort_by_key(|found| std::cmp::Reverse(found.executed));
        loops
    }

    /// Those that idle most first. Each has the lanes that it switches off, until they are back.
    pub fn divergences(&self) -> Vec<Divergence<'_>> {
        if self.has_namesakes() {
            return Vec::new();
        }
        let run = self.blocks().filter(|block| block.waves > 0);
        let run: Vec<_> = run
            .filter_map(|block| Some((block, block.lanes? as f64 / block.waves as f64)))
            .collect();
        let (latches, mut all, mut open) =
            (self.latches(), Vec::<Divergence>::new(), Vec::<usize>::new());
        let (mut before, mut line, mut waves_before) = (None::<f64>, None, 0);
        for (block, lanes) in run {
            // Lanes that all leave together pass a loop's last branch, or a skipped body, with
            // none active. No lane waits for another there, so it is no divergence.
            if lanes == 0.0
                || !block.has_vector_work() && before.is_some_and(|before| lanes < before)
            {
                line = block.last_source.as_deref().or(line);
                continue;
            }
            open.retain(|&place| lanes < all[place].lanes[0] - SLIGHT_LANES);
            // Lanes that are only partly back may be those of another branch.
            let level = open
                .last()
                .map_or(before, |&place| before.map(|before| before.min(all[place].lanes[0])));
            // Waves that skipped a branch with no lanes lower the mean where they join the others.
            let is_join = block.waves > std::mem::replace(&mut waves_before, block.waves)
                && !latches.contains_key(&block.offset);
            let is_other_side = open.last().is_some_and(|&place| {
                (all[place].lanes[0] - all[place].lanes[1] - lanes).abs() < SLIGHT_LANES
            });
            if let Some(level) =
                level.filter(|&level| lanes < level - SLIGHT_LANES && !is_join && !is_other_side)
            {
                // Lanes leave a loop at its end.
                let latch =
                    latches.get(&block.offset).filter(|latch| latch.waves > block.waves / 2);
                let source = latch.and_then(|latch| latch.last_source.as_deref()).or(line);
                open.push(all.len());
                all.push(Divergence {
                    offset: block.offset,
                    source,
                    lanes: [level, lanes],
                    idled: 0.0,
                });
            }
            let mut floor = lanes;
            for &place in open.iter().rev() {
                all[place].idled +=
                    (all[place].lanes[0] - floor).max(0.0) * block.executed() as f64;
                floor = floor.max(all[place].lanes[0]);
            }
            (before, line) = (Some(lanes), block.last_source.as_deref().or(line));
        }
        all.sort_by(|a, b| b.idled.total_cmp(&a.idled));
        all
    }
}
