//! Collecting counters with rocprofv3, which reruns the program for each set that fits the hardware.

use std::collections::{BTreeMap, BTreeSet};

use crate::Arch;
use crate::events::block_of;
use crate::models::{MODELS, l2_channels_per_chiplet};

/// rocprofv3 goes by the extension. Its YAML reader needs PyYAML, and its text format is deprecated.
pub const EXTENSION: &str = "json";

/// How to run an input file: the one file holds both the passes and the counters that they define.
pub const USAGE: &str = "rocprofv3 -i FILE -E FILE -d DIRECTORY -- PROGRAM";

/// rocprofv3 hands the text of `-E` on in an environment variable, which Linux limits to 128 KiB.
const LARGEST_FILE: usize = 128 * 1024 - "ROCPROF_EXTRA_COUNTERS_CONTENTS=\0".len();

/// Shares `counters` out among as few passes as the hardware's slots allow.
///
/// The names keep the catalogue's spelling, except that `X[*]` becomes `X[i]`, and `X@LEVEL`
/// becomes `X`, in the pass of `LEVEL_ACCUM`. No pass accumulates more than one level. A name of
/// no known block has a pass to itself, since there is no telling which slots it takes.
pub fn passes(counters: &BTreeSet<String>) -> Vec<Vec<String>> {
    let mut passes: Vec<Pass> = counters
        .iter()
        .filter_map(|name| name.strip_suffix("_ACCUM"))
        .map(Pass::of_level)
        .collect();

    // The names that read one event, such as X_sum and X[i], share its slot.
    let mut events = BTreeMap::<&str, BTreeSet<String>>::new();
    let mut companions = BTreeSet::new();
    for counter in counters.iter().filter(|name| !name.ends_with("_ACCUM")) {
        let (name, level) = counter.split_once('@').unwrap_or((counter, ""));
        events.entry(event(name)).or_default().insert(name.replace("[*]", "[i]"));
        companions.insert((event(name), level));
    }

    let mut placed = BTreeSet::new();
    for (event, level) in companions {
        if let Some(pass) = passes.iter_mut().find(|it| it.level == Some(level) && it.fits(event)) {
            pass.add(event, &events[event]);
            placed.insert(event);
        }
    }

    // Each event left takes one slot, so taking the first free one wastes none.
    let mut strangers = Vec::new();
    for (event, names) in events.iter().filter(|(event, _)| !placed.contains(*event)) {
        if block_of(event).is_none() {
            strangers.push(names.clone());
        } else if let Some(pass) = passes.iter_mut().find(|pass| pass.fits(event)) {
            pass.add(event, names);
        } else {
            let mut pass = Pass::default();
            pass.add(event, names);
            passes.push(pass);
        }
    }
    passes.into_iter().map(|pass| pass.names).chain(strangers).map(Vec::from_iter).collect()
}

#[derive(Default)]
struct Pass<'a> {
    level: Option<&'a str>,
    slots_taken: BTreeMap<&'static str, u32>,
    names: BTreeSet<String>,
}

impl<'a> Pass<'a> {
    fn of_level(level: &'a str) -> Self {
        // One slot follows the level, and the next one adds it up every cycle.
        let slots_taken = BTreeMap::from([("SQ", 2)]);
        Self { level: Some(level), slots_taken, names: BTreeSet::from([format!("{level}_ACCUM")]) }
    }

    fn fits(&self, event: &str) -> bool {
        // Beside its accumulator, a level reads as the accumulator does.
        self.level != Some(event)
            && block_of(event)
                .is_some_and(|(block, slots)| self.slots_taken.get(block).unwrap_or(&0) < &slots)
    }

    fn add(&mut self, event: &str, names: &BTreeSet<String>) {
        if let Some((block, _)) = block_of(event) {
            *self.slots_taken.entry(block).or_default() += 1;
        }
        self.names.extend(names.iter().cloned());
    }
}

/// The hardware event that a counter is read from.
fn event(name: &str) -> &str {
    let name = name.split_once('[').map_or(name, |(event, _)| event);
    ["_sum", "_avr", "_min", "_max"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

/// As [`input_file`], but cut into as many files as it takes for rocprofv3 to accept each.
///
/// Only counters per L2 channel make more than one. Each file numbers its passes from 1, and so
/// needs an output directory of its own.
pub fn input_files(arch: Arch, mut passes: &[Vec<String>]) -> Vec<String> {
    let mut files = Vec::new();
    while !passes.is_empty() {
        let fits = |count: &usize| input_file(arch, &passes[..*count]).len() <= LARGEST_FILE;
        let (first, rest) = passes.split_at((1..=passes.len()).take_while(fits).count().max(1));
        files.push(input_file(arch, first));
        passes = rest;
    }
    files
}

/// The text of a file that collects `passes` when run as [`USAGE`] says, from ROCm 7.0 on.
///
/// rocprofv3 warns of a counter that it does not know on this GPU, and collects the others. An
/// unknown level or per-channel counter is an error, since its definition here cannot be resolved.
pub fn input_file(arch: Arch, passes: &[Vec<String>]) -> String {
    let (mut jobs, mut definitions) = (Vec::new(), Vec::new());
    for pass in passes {
        let mut names = Vec::new();
        for Request { name, definition } in pass.iter().flat_map(|name| requests(arch, name)) {
            if let Some((description, expression)) = definition {
                // Without spaces, so that any one pass is within LARGEST_FILE.
                definitions.push(format!(
                    r#"{{"name":"{name}","description":"{description}","definitions":[{{"architectures":["{}"],"expression":"{expression}"}}]}}"#,
                    arch.name()
                ));
            }
            names.push(format!(r#""{name}""#));
        }
        jobs.push(format!(r#"{{"pmc":[{}]}}"#, names.join(",")));
    }
    format!(
        r#"{{"usage":"{USAGE}",
"jobs":[
{}
],
"rocprofiler-sdk":{{"counters-schema-version":1,"counters":[
{}
]}}}}
"#,
        jobs.join(",\n"),
        definitions.join(",\n")
    )
}

/// A counter to ask rocprofv3 for.
struct Request {
    name: String,
    /// A description and an expression, if rocprofv3 has no such counter of its own.
    definition: Option<(&'static str, String)>,
}

fn requests(arch: Arch, name: &str) -> Vec<Request> {
    let name = sdk_spelling(arch, name);
    if let Some(level) = name.strip_suffix("_ACCUM") {
        let expression = format!("reduce(accumulate({level},HIGH_RES),sum)");
        return vec![Request { name, definition: Some(("Accumulated level", expression)) }];
    }
    let Some((event, index)) = name.strip_suffix(']').and_then(|name| name.split_once('[')) else {
        return vec![Request { name, definition: None }];
    };
    let per_chiplet = l2_channels_per_chiplet(arch);
    let channels = index.parse().map_or(0..most_chiplets(arch) * per_chiplet, |one| one..one + 1);
    let request = |channel| {
        let (chiplet, instance) = (channel / per_chiplet, channel % per_chiplet);
        let expression =
            format!("select({event},[DIMENSION_XCC=[{chiplet}],DIMENSION_INSTANCE=[{instance}]])");
        Request { name: format!("{event}[{channel}]"), definition: Some(("L2", expression)) }
    };
    channels.map(request).collect()
}

/// A GPU with fewer leaves the last channels out of its output.
fn most_chiplets(arch: Arch) -> u32 {
    let arch = if matches!(arch, Arch::Gfx940 | Arch::Gfx941) { Arch::Gfx942 } else { arch };
    MODELS.iter().filter(|model| model.arch == arch).map(|model| model.chiplets).max().unwrap_or(1)
}

fn sdk_spelling(arch: Arch, name: &str) -> String {
    let is_numbered = match arch {
        Arch::Gfx90a => false,
        // These four are older than the rest of its counters, and kept their names.
        Arch::Gfx908 => !matches!(
            event(name),
            "TCC_EA_RDREQ" | "TCC_EA_RDREQ_32B" | "TCC_EA_WRREQ" | "TCC_EA_WRREQ_64B"
        ),
        Arch::Gfx940 | Arch::Gfx941 | Arch::Gfx942 | Arch::Gfx950 => true,
    };
    if is_numbered { name.replace("TCC_EA_", "TCC_EA0_") } else { name.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(names: &str) -> Vec<Vec<String>> {
        passes(&names.split_whitespace().map(String::from).collect())
    }

    fn numbered(block: &str, count: usize) -> String {
        (0..count).map(|number| format!("{block}_E{number} ")).collect()
    }

    #[test]
    fn nothing_takes_no_pass() {
        assert!(packed("").is_empty());
        assert!(input_files(Arch::Gfx90a, &[]).is_empty());
    }

    #[test]
    fn a_block_holds_as_many_events_as_it_has_slots() {
        let blocks = ["SQ", "SPI", "TCC", "TCP", "TA", "TD", "CPC", "CPF", "GRBM"];
        let slots = [8, 6, 4, 4, 2, 2, 2, 2, 2];
        let full: String = blocks.iter().zip(slots).map(|(it, n)| numbered(it, 3 * n)).collect();
        assert_eq!(packed(&full).len(), 3);
        assert_eq!(packed(&full).concat().len(), 3 * 32);
        for block in blocks.iter().chain(&["SQC"]) {
            assert_eq!(packed(&format!("{full} {block}_MORE")).len(), 4, "{block}");
        }
    }

    #[test]
    fn names_of_one_event_share_a_slot() {
        assert_eq!(
            packed("TCC_A_sum TCC_A[i] TCC_A[*] TCC_B TCC_B_avr TCC_C[3] TCC_D_sum"),
            [["TCC_A[i]", "TCC_A_sum", "TCC_B", "TCC_B_avr", "TCC_C[3]", "TCC_D_sum"]]
        );
    }

    #[test]
    fn an_accumulated_level_takes_two_slots() {
        assert_eq!(packed(&format!("SQ_L_ACCUM {}", numbered("SQ", 6))).len(), 1);
        assert_eq!(packed(&format!("SQ_L_ACCUM {}", numbered("SQ", 7))).len(), 2);
    }

    #[test]
    fn a_companion_is_read_once_and_beside_its_level() {
        assert_eq!(
            packed("SQ_A_ACCUM SQ_B_ACCUM SQ_X SQ_X@SQ_B SQ_Y@SQ_A SQ_Z@SQ_ABSENT"),
            [&["SQ_A_ACCUM", "SQ_Y", "SQ_Z"][..], &["SQ_B_ACCUM", "SQ_X"]]
        );
    }

    #[test]
    fn companions_that_do_not_fit_go_elsewhere() {
        let passes = packed(&format!("SQ_L_ACCUM {}", numbered("SQ", 7).replace(' ', "@SQ_L ")));
        assert_eq!(passes.iter().map(Vec::len).collect::<Vec<_>>(), [7, 1]);
    }

    #[test]
    fn a_level_is_kept_from_its_accumulator() {
        assert_eq!(packed("SQ_L SQ_L_ACCUM"), [["SQ_L_ACCUM"], ["SQ_L"]]);
    }

    #[test]
    fn a_name_of_no_known_block_is_alone() {
        assert_eq!(packed("FETCH_SIZE TCC_A VALUBusy"), [["TCC_A"], ["FETCH_SIZE"], ["VALUBusy"]]);
    }

    #[test]
    fn the_fabric_is_spelt_as_each_gpu_has_it() {
        for (arch, name, spelt) in [
            (Arch::Gfx908, "TCC_EA_WRREQ_sum", "TCC_EA_WRREQ_sum"),
            (Arch::Gfx908, "TCC_EA_WRREQ_LEVEL_sum", "TCC_EA0_WRREQ_LEVEL_sum"),
            (Arch::Gfx90a, "TCC_EA_WRREQ_LEVEL_sum", "TCC_EA_WRREQ_LEVEL_sum"),
            (Arch::Gfx942, "TCC_EA_WRREQ[i]", "TCC_EA0_WRREQ[i]"),
            (Arch::Gfx950, "TCC_TOO_MANY_EA_WRREQS_STALL", "TCC_TOO_MANY_EA_WRREQS_STALL"),
        ] {
            assert_eq!(sdk_spelling(arch, name), spelt);
        }
    }

    #[test]
    fn a_file_defines_what_rocprofv3_lacks() {
        let file = input_file(Arch::Gfx942, &packed("SQ_L_ACCUM TCC_HIT[35] TA_A TA_B TA_C_sum"));
        let expected = r#"{"usage":"rocprofv3 -i FILE -E FILE -d DIRECTORY -- PROGRAM",
"jobs":[
{"pmc":["SQ_L_ACCUM","TA_A","TA_B","TCC_HIT[35]"]},
{"pmc":["TA_C_sum"]}
],
"rocprofiler-sdk":{"counters-schema-version":1,"counters":[
{"name":"SQ_L_ACCUM","description":"Accumulated level","definitions":[{"architectures":["gfx942"],"expression":"reduce(accumulate(SQ_L,HIGH_RES),sum)"}]},
{"name":"TCC_HIT[35]","description":"L2","definitions":[{"architectures":["gfx942"],"expression":"select(TCC_HIT,[DIMENSION_XCC=[2],DIMENSION_INSTANCE=[3]])"}]}
]}}
"#;
        assert_eq!(file, expected);
    }

    #[test]
    fn every_channel_is_asked_for() {
        for (arch, channels) in [(Arch::Gfx908, 32), (Arch::Gfx940, 128), (Arch::Gfx950, 128)] {
            assert_eq!(requests(arch, "TCC_HIT[i]").len(), channels);
        }
    }

    #[test]
    fn files_are_cut_to_what_the_environment_holds() {
        // As long as the longest real name.
        let passes = packed(&numbered("TCC_EA_WRREQ_DRAM_CREDIT_ST", 8).replace(' ', "[i] "));
        assert_eq!(input_files(Arch::Gfx90a, &passes), [input_file(Arch::Gfx90a, &passes)]);
        let files = input_files(Arch::Gfx950, &passes);
        assert_eq!(files.len(), 2);
        assert!(files.iter().all(|file| file.len() <= LARGEST_FILE));
    }
}
