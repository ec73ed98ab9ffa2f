//! What the commands that collect hardware counters share.

use std::path::Path;
use std::sync::Arc;

use latchprof_metrics::events::Collected;
use latchprof_metrics::groups::{Group, rotation};
use latchprof_metrics::{Arch, Catalogue, Selection};
use latchprof_record::{Admission, Choice, Counting};
use latchprof_run::{Run, Table};

use crate::output::wrong_usage;

pub const NOTHING_COUNTED: &str = "No launch was counted. Record for longer, and see that the program \
    launches kernels on an AMD GPU meanwhile, and that any -k matches them.";

/// Fails if `plan` does so for every kind of GPU. Which one a job has is known only from inside it.
pub fn for_some_gpu<T>(plan: impl Fn(Arch) -> Result<T, String>) -> Result<(), String> {
    let commonest = plan(Arch::Gfx942).map(drop);
    commonest
        .or_else(|why| Arch::ALL.into_iter().find_map(|arch| plan(arch).ok()).map(drop).ok_or(why))
}

/// Gives the groups that the metrics of `selection` need. It ends the program if no GPU has those.
pub fn groups_of(selection: Selection) -> impl Fn(Arch) -> Result<Vec<Group>, String> {
    let groups = move |arch: Arch| {
        let listing = Catalogue::built_in().on(arch);
        let metrics = selection.0.iter().filter(|word| Collected::named(arch, word).is_none());
        Selection(metrics.cloned().collect())
            .check(arch, &listing)
            .map_err(|error| error.to_string())?;
        Ok(rotation(arch, &listing, &selection))
    };
    for_some_gpu(&groups).unwrap_or_else(|why| wrong_usage(&why));
    groups
}

/// Counts what the metrics of `selection` need, a group in each launch that is counted.
pub fn in_turns(
    selection: Selection,
    choice: Option<Choice>,
    admission: Option<Arc<dyn Admission>>,
) -> Counting {
    let grouping = Arc::new(groups_of(selection));
    Counting { grouping, choice, counts_every_launch: false, admission }
}

/// Whether the run at `path` has a launch that was counted.
pub fn has_counted_launches(path: &Path) -> bool {
    Run::open(path).is_ok_and(|run| run.parts().flatten().any(|it| it.has(Table::CountedLaunches)))
}
