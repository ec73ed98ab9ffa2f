//! From an address on the GPU to a kernel, an instruction and a line.

use std::ops::Range;

use latchprof_amdgpu::isa::Instruction;
use latchprof_amdgpu::{Code, CodeAddress, CodeObject, Copied, Family, StandIn, Target};
use latchprof_run::Name;
use latchprof_run::tables::UNKNOWN_KERNEL;
use latchprof_wire::LoadedObject;
use rustc_hash::FxHashMap;

use crate::probe::agent::Agent;
use crate::probe::originals;
use crate::probe::sources::Sources;
use crate::store::Part;

/// The columns of a sample that follow from its address.
#[derive(Clone, Copy)]
pub struct Place {
    pub name: Name,
    pub offset: Option<i64>,
    pub instruction: Option<Name>,
    pub source: Option<Name>,
    /// The bits of EXEC that stand for lanes.
    pub wave_mask: Option<u64>,
}

/// A kernel, or a function that kernels call.
struct Function {
    symbol: String,
    addresses: Range<CodeAddress>,
    wave_size: Option<u32>,
}

/// What is kept of a code object's file.
struct Contents {
    target: Option<&'static Target>,
    /// By their addresses.
    functions: Vec<Function>,
    sections: Vec<(CodeAddress, Vec<[u8; 4]>)>,
    sources: Sources,
}

impl Contents {
    fn read(agent: &mut Agent, loaded: &LoadedObject) -> Option<Self> {
        let file = originals::file_of(agent, loaded, &|_| true).ok()?;
        let object = CodeObject::parse(&file).ok()?;
        let kernels = object.kernels.iter().filter_map(|kernel| {
            let (addresses, wave_size) =
                (kernel.entry..kernel.code?.end(), kernel.descriptor.wave_size());
            Some(Function { symbol: kernel.symbol.clone(), addresses, wave_size: Some(wave_size) })
        });
        let others = object.function_symbols().filter_map(|(symbol, entry)| {
            let addresses = entry..object.function_at(entry)?.end();
            Some(Function { symbol, addresses, wave_size: None })
        });
        let mut functions: Vec<_> = kernels.chain(others).collect();
        // The sort is stable, so a kernel is kept in place of its own symbol.
        functions.sort_by_key(|function| function.addresses.start);
        functions.dedup_by_key(|function| function.addresses.start);
        let sections = object.sections_of_code.iter().map(|code| (code.start, code.words.to_vec()));
        let sources = Sources::of(&file);
        Some(Self { target: object.target, functions, sections: sections.collect(), sources })
    }

    fn instruction(&self, address: CodeAddress) -> Option<Instruction<'_>> {
        let mut sections = self.sections.iter().map(|(start, words)| Code { start: *start, words });
        sections
            .find_map(|code| Instruction::decode(self.target?, address, code.from(address)?.words))
    }

    fn place(&self, address: CodeAddress, part: &Part) -> Option<Place> {
        let after = self.functions.partition_point(|function| function.addresses.start <= address);
        let function =
            self.functions[..after].last().filter(|it| it.addresses.contains(&address))?;
        let text = self.instruction(address).map(|instruction| instruction.text());
        let source = self.sources.at(address);
        let is_always_wide = self.target.is_some_and(|it| it.family == Family::Gfx9);
        let wave_size = function.wave_size.or(is_always_wide.then_some(64));
        let mut writer = part.writer();
        Some(Place {
            name: writer.name(&function.symbol),
            offset: Some(address.since(function.addresses.start)),
            instruction: text.map(|text| writer.name(&text)),
            source: source.map(|source| writer.name(&source)),
            wave_mask: wave_size.map(|lanes| u64::MAX >> (64 - lanes)),
        })
    }
}

struct Object {
    loaded: LoadedObject,
    /// The file is read at the first sample, since most of a library's code objects never run.
    contents: Option<Option<Contents>>,
    places: FxHashMap<CodeAddress, Option<Place>>,
    /// Where its probed kernels run, and which stretches there are the original's.
    stand_in: Option<(Range<u64>, Vec<Copied>)>,
}

fn addresses(loaded: &LoadedObject) -> Range<u64> {
    loaded.base..loaded.base.saturating_add(loaded.bytes)
}

/// The code objects of one process.
#[derive(Default)]
pub struct LoadedCode {
    /// By their bases.
    objects: Vec<Object>,
    /// Where code was unloaded without notice. Samples that are waiting may be of it or of its successor.
    unsure: Vec<Range<u64>>,
}

impl LoadedCode {
    pub fn update(&mut self, all: &[LoadedObject]) {
        let gone = self.objects.extract_if(.., |object| !all.contains(&object.loaded));
        self.unsure.extend(gone.map(|object| addresses(&object.loaded)));
        for &loaded in all {
            let place = self.objects.binary_search_by_key(&loaded.base, |it| it.loaded.base);
            if let Err(place) = place {
                let places = FxHashMap::default();
                self.objects
                    .insert(place, Object { loaded, contents: None, places, stand_in: None });
            }
        }
    }

    pub fn add_stand_in(&mut self, loaded: &LoadedObject, stand_in: &StandIn, base: u64) {
        if let Some(object) = self.objects.iter_mut().find(|object| object.loaded == *loaded) {
            let addresses = base..base.saturating_add(stand_in.manifest.data_address);
            object.stand_in = Some((addresses, stand_in.copied.clone()));
        }
    }

    pub fn forget(&mut self, executable: u64) {
        self.objects.retain(|object| object.loaded.executable != executable);
    }

    /// Says that all samples which were waiting have been placed.
    pub fn end_batch(&mut self) {
        self.unsure.clear();
    }

    /// The index of the object that `pc` is of, and its address there unless it is in a probe.
    fn find(&self, pc: u64) -> Option<(usize, Option<CodeAddress>)> {
        if self.unsure.iter().any(|addresses| addresses.contains(&pc)) {
            return None;
        }
        let before = self.objects.partition_point(|object| object.loaded.base <= pc).checked_sub(1);
        if let Some(index) = before.filter(|&it| addresses(&self.objects[it].loaded).contains(&pc))
        {
            return Some((index, Some(CodeAddress(pc - self.objects[index].loaded.base))));
        }
        self.objects.iter().enumerate().find_map(|(index, object)| {
            let (addresses, copied) = object.stand_in.as_ref().filter(|it| it.0.contains(&pc))?;
            Some((index, Copied::original_of(copied, CodeAddress(pc - addresses.start))))
        })
    }

    /// Where a wave was at `time_ns`, or `None` if it ran a probe's instructions or a copy for us.
    pub fn place(
        &mut self,
        pc: u64,
        time_ns: i64,
        agent: &mut Agent,
        part: &Part,
    ) -> Option<Place> {
        let known = match self.find(pc) {
            None if agent.was_copying(time_ns) => return None,
            None => None,
            Some((index, address)) => {
                let (Object { loaded, contents, places, .. }, address) =
                    (&mut self.objects[index], address?);
                let contents = contents.get_or_insert_with(|| Contents::read(agent, loaded));
                *places.entry(address).or_insert_with(|| contents.as_ref()?.place(address, part))
            }
        };
        Some(known.unwrap_or_else(|| Place {
            name: part.writer().name(UNKNOWN_KERNEL),
            offset: None,
            instruction: None,
            source: None,
            wave_mask: None,
        }))
    }
}
