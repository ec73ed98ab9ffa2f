//! Finding the kpack archives that hold a split library's code, where ROCm's loader looks for them.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Visitor;
use super::kpack::{Archive, read_value};
use crate::Error;

/// The loader reads no more of `.rocm_kpack_ref`.
const MOST_REFERENCE_BYTES: u64 = 64 << 10;
/// In a search path, it stands for the name of a GPU.
const ANY_GPU: &str = "@GFXARCH@";

/// One translation unit's code for one GPU.
pub struct Member {
    pub gpu: String,
    archive: usize,
    entry: usize,
}

/// The archives of one library.
pub struct Archives {
    archives: Vec<(PathBuf, Archive)>,
    /// By the number of their translation unit.
    members: BTreeMap<u32, Vec<Member>>,
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// The plain files that a search path stands for, with any GPU's name.
fn expanded(pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    let mut is_expanded = false;
    for part in pattern {
        let around = part.to_str().and_then(|part| part.split_once(ANY_GPU));
        let Some((before, after)) = around.filter(|_| !is_expanded) else {
            found.iter_mut().for_each(|path| path.push(part));
            continue;
        };
        let is_for_a_gpu = |name: &str| {
            let gpu = name.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
            gpu.is_some_and(|gpu| gpu.starts_with("gfx"))
        };
        let listed = fs::read_dir(Path::new(".").join(&found[0])).into_iter().flatten().flatten();
        let matching = listed.filter(|file| file.file_name().to_str().is_some_and(is_for_a_gpu));
        found = matching.map(|file| found[0].join(file.file_name())).collect();
        is_expanded = true;
    }
    found.retain(|path| path.is_file());
    found.sort();
    found
}

/// Which translation unit of `library` an entry's `binary` names, if it is of that library.
fn unit_of(binary: &str, library: &str) -> Option<u32> {
    match binary.strip_prefix(library)? {
        "" => Some(0),
        rest => rest.strip_prefix('#')?.parse().ok(),
    }
}

impl Archives {
    /// `reference` is the section `.rocm_kpack_ref` of the library at `path`.
    pub fn find(reference: impl Read, path: &Path) -> Result<Self, Error> {
        let reference = read_value(reference, MOST_REFERENCE_BYTES, "the name of its archives")?;
        let (Some(library), Some(relative)) =
            (reference["kernel_name"].as_str(), reference["kpack_search_paths"].as_array())
        else {
            return Err(Error::damaged("it does not name its kpack archives"));
        };
        let mut patterns = paths_in("ROCM_KPACK_PATH");
        if patterns.is_empty() {
            let directory = path.canonicalize()?.with_file_name("");
            patterns = paths_in("ROCM_KPACK_PATH_PREFIX");
            patterns
                .extend(relative.iter().filter_map(|path| Some(directory.join(path.as_str()?))));
        }
        let mut found = Self { archives: Vec::new(), members: BTreeMap::new() };
        for path in patterns.iter().flat_map(|pattern| expanded(pattern)) {
            let named = path.display().to_string();
            let file = File::open(&path).map_err(|cause| Error::Archive(named.clone(), cause))?;
            let archive = Archive::open(file).map_err(|error| error.within(named))?;
            found.add(path, archive, library);
        }
        if found.members.is_empty() {
            let places: Vec<_> = patterns.iter().map(|path| path.display().to_string()).collect();
            return Err(Error::NoArchive(places.join(", ").replace(ANY_GPU, "gfx*")));
        }
        Ok(found)
    }

    /// Where two archives have the same code, the first counts.
    fn add(&mut self, path: PathBuf, archive: Archive, library: &str) {
        for (number, entry) in archive.entries.iter().enumerate() {
            let Some(unit) = unit_of(&entry.binary, library) else { continue };
            let members = self.members.entry(unit).or_default();
            if members.iter().all(|member| member.gpu != entry.gpu) {
                let gpu = entry.gpu.clone();
                members.push(Member { gpu, archive: self.archives.len(), entry: number });
            }
        }
        self.archives.push((path, archive));
    }

    pub fn of_unit(&self, unit: u32) -> &[Member] {
        self.members.get(&unit).map_or(&[], Vec::as_slice)
    }

    /// What `visitor` returns for a member's code, or else that code.
    pub fn rewritten(&self, member: &Member, visitor: Visitor) -> Result<Vec<u8>, Error> {
        let (path, archive) = &self.archives[member.archive];
        let (old, new) = archive
            .show(&archive.entries[member.entry], visitor)
            .map_err(|error| error.within(path.display().to_string()))?;
        Ok(new.unwrap_or(old))
    }

    pub fn visit(&self, visitor: Visitor) -> Result<(), Error> {
        let mut members = self.members.values().flatten();
        members.try_for_each(|member| self.rewritten(member, visitor).map(drop))
    }
}
