//! Dropping the oldest rows of a part, for a recording that keeps only its latest stretch.

use std::fs;

use crate::directory::{Description, read_json};
use crate::{Error, Origin, PartInfo, Segment, Table};

impl PartInfo {
    /// Makes the part begin at `from_ns`, if it began before that. Readers leave out earlier rows.
    pub fn drop_before(&mut self, from_ns: i64) {
        let from_ns = from_ns.min(self.end_ns);
        if self.start_ns < from_ns {
            self.dropped_ns += from_ns.abs_diff(self.start_ns);
            self.start_ns = from_ns;
            self.gpu_start_ns = self.gpu_start_ns.map(|start_ns| start_ns.max(from_ns));
            if self.origin == Origin::Launch {
                self.origin = Origin::DelayedLaunch;
            }
        }
    }
}

impl Segment {
    /// Makes this segment's part begin at `from_ns`.
    pub fn start_part_at(&self, from_ns: i64) -> Result<(), Error> {
        let mut description: Description = read_json(&self.run.info(&self.part))?;
        description.info.drop_before(from_ns);
        self.describe(&description)
    }

    /// Removes this sealed segment and all before it. Rows of `callers` stay, since a place that
    /// allocates is described only once.
    pub fn remove_through(&self) -> Result<(), Error> {
        let mut description: Description = read_json(&self.run.info(&self.part))?;
        let mut old = Vec::new();
        for &table in Table::ALL.iter().filter(|&&table| table != Table::Callers) {
            let Some(files) = description.files.get_mut(table.name()) else { continue };
            let numbers = files.extract_if(.., |&mut (number, _)| number <= self.number);
            old.extend(numbers.map(|(number, _)| self.run.parquet(table, &self.part, number)));
        }
        description.files.retain(|_, files| !files.is_empty());
        self.describe(&description)?;
        old.iter().try_for_each(|path| fs::remove_file(path).map_err(Error::writing(path)))
    }

    /// Removes this segment's whole part, which is complete and sealed.
    pub fn remove_part(&self) -> Result<(), Error> {
        let description = self.run.info(&self.part);
        fs::remove_file(&description).map_err(Error::writing(&description))?;
        for &table in Table::ALL {
            let file = self.run.parquet(table, &self.part, self.number);
            if let Some(directory) = file.parent().filter(|directory| directory.exists()) {
                fs::remove_dir_all(directory).map_err(Error::writing(directory))?;
            }
        }
        Ok(())
    }
}
