//! Reading as one run the attaches that were made to a job's ranks one by one, or host by host.

use std::collections::BTreeSet;
use std::path::Path;

use crate::reader::Stored;
use crate::{Error, Run};

impl Run {
    /// The runs in `directory` as one, if there are several and each has ranks that no other has.
    pub fn of_ranks_in(directory: &Path) -> Result<Option<Self>, Error> {
        let entries = directory.read_dir().map_err(Error::reading(directory))?;
        let paths =
            Vec::from_iter(entries.flatten().map(|it| it.path()).filter(|it| Self::is_at(it)));
        if paths.len() < 2 {
            return Ok(None);
        }
        let (mut taken, mut parts) = (BTreeSet::new(), Vec::<(_, Stored)>::new());
        for path in paths {
            let run = Self::open(&path)?;
            let infos = run.infos()?;
            let ranks = BTreeSet::from_iter(infos.iter().filter_map(|info| info.rank));
            if ranks.is_empty() || !taken.is_disjoint(&ranks) {
                return Ok(None);
            }
            taken.extend(ranks);
            parts.extend(infos.into_iter().map(|info| (info.host, info.pid)).zip(run.parts));
        }
        parts.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Some(Self::of(parts.into_iter().map(|(_, part)| part))))
    }
}
