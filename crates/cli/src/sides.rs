//! Reading the inputs of a comparison into its sides.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use latchprof_analysis::compare::{Folding, Settings, Side};
use latchprof_analysis::metrics::{Request, explain};
use latchprof_analysis::{Filter, Tracks};
use latchprof_render::Pictures;
use latchprof_run::Selection;

use crate::{input, sources};

/// Each path's last steps: as few as tell them all apart, and none that they all end with.
fn labels(paths: &[&Path]) -> Vec<String> {
    let steps = |path: &&Path| {
        let path = std::path::absolute(path).unwrap_or(path.into());
        path.iter().skip(1).map(|step| step.to_string_lossy().into_owned()).collect::<Vec<_>>()
    };
    let mut all: Vec<_> = paths.iter().map(steps).collect();
    let distinct = all.iter().collect::<BTreeSet<_>>().len();
    while distinct > 1 && all.iter().all(|steps| steps.len() > 1 && steps.last() == all[0].last()) {
        all.iter_mut().for_each(|steps| _ = steps.pop());
    }
    let endings = |length: usize| {
        all.iter()
            .map(|steps| steps[steps.len().saturating_sub(length)..].join("/"))
            .collect::<Vec<_>>()
    };
    let labels = (1..)
        .map(endings)
        .find(|labels| labels.iter().collect::<BTreeSet<_>>().len() == distinct)
        .unwrap_or_default();
    let numbered = |(place, label): (usize, &String)| {
        if labels[..place].contains(label) {
            format!("{label} #{}", place + 1)
        } else {
            label.clone()
        }
    };
    labels.iter().enumerate().map(numbered).collect()
}

/// Shows `folding` every input.
fn survey(
    groups: &[&[PathBuf]],
    selection: &Selection,
    mut folding: Folding,
) -> Result<Arc<Folding>> {
    for path in groups.iter().copied().flatten() {
        folding.survey(&input::open_narrowed(path, selection)?)?;
    }
    Ok(folding.into())
}

/// Makes a side of each group of inputs.
pub fn read(
    groups: &[&[PathBuf]],
    selection: &Selection,
    settings: &Settings,
    mut filter: Filter,
    mut request: Request,
    has_pictures: bool,
) -> Result<(Vec<Side>, Pictures)> {
    let asked_step = filter.step.clone().filter(|_| !filter.narrows());
    // Reading starts again, once, if an input turns out to have very many names.
    let mut folding = None;
    'read: loop {
        let (mut sides, mut pictures) = (Vec::new(), Pictures::new(groups.len(), sources::read));
        for (group, label) in
            groups.iter().zip(labels(&groups.iter().map(|group| &*group[0]).collect::<Vec<_>>()))
        {
            let place = sides.len();
            let side = sides.push_mut(Side::new(label, &filter));
            folding.iter().for_each(|folding| side.fold(folding));
            for path in *group {
                let (run, mut of_metrics) = (input::open_narrowed(path, selection)?, Vec::new());
                if folding.is_none() && Folding::may_be_needed(&run)? {
                    drop(run);
                    folding = Some(survey(groups, selection, Folding::new(settings, &filter))?);
                    continue 'read;
                }
                side.add(&run, &filter)?;
                if let Some(pattern) = asked_step.as_ref().filter(|_| side.step().is_none()) {
                    bail!(
                        "--step {pattern} matches no region, call or kernel that repeats in {}; `latchprof \
                    report` lists those that it has",
                        path.display()
                    );
                }
                // A slowdown can change which region looks like the step, so the first run's is kept.
                if let Some(step) = side.step_to_follow().filter(|_| filter.step.is_none()) {
                    filter.step = format!("^{}$", regex::escape(step)).parse().ok();
                }
                if has_pictures {
                    pictures.flame.add(place, &run)?;
                    if pictures.timelines.len() == place {
                        let most = Pictures::TIMELINE_STRETCHES / groups.len();
                        pictures.timelines.push(Tracks::of(&run, &filter, None, most)?);
                    }
                }
                let metrics = explain(&run, &filter, &request, &mut of_metrics);
                if let Some(metrics) = metrics.with_context(|| path.display().to_string())? {
                    request.follow(&metrics);
                    side.add_metrics(metrics, of_metrics);
                }
            }
        }
        return Ok((sides, pictures));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_what_tells_paths_apart() {
        let of = |paths: &[&str]| labels(&paths.iter().map(Path::new).collect::<Vec<_>>());
        assert_eq!(of(&["/a/old/results.csv", "/a/new/results.csv"]), ["old", "new"]);
        assert_eq!(of(&["/a/x.run", "/b/x.run", "/b/y.run"]), ["a/x.run", "b/x.run", "b/y.run"]);
        assert_eq!(of(&["/a/x.run", "/a/x.run"]), ["x.run", "x.run #2"]);
    }
}
