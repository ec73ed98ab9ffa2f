//! What the timeline says about a chosen event and its launch, in words.

use latchprof_analysis::{Detail, Inputs, LaunchSite};
use latchprof_run::{Name, Names};
use latchprof_text::file_name;

use crate::names::{printable, shorten, without_middle};
use crate::units::{bytes, signed_count};

const NAME_WIDTH: usize = 60;

/// A label, and the text beside it.
pub type Fact = (&'static str, String);

fn known(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Vec<Fact> {
    facts.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

fn joined(words: impl IntoIterator<Item = String>, separator: &str) -> Option<String> {
    Some(Vec::from_iter(words).join(separator)).filter(|text| !text.is_empty())
}

fn line((file, line): (Name, i64), names: &Names) -> String {
    format!("{}:{line}", without_middle(&printable(file_name(&names[file])), NAME_WIDTH))
}

pub fn of_event(detail: Detail, names: &Names) -> Vec<Fact> {
    let size = |count: Option<i64>| count.map(|count| bytes(count as f64));
    match detail {
        Detail::Kernel { grid, workgroup, lds_bytes, scratch_bytes, vgprs, sgprs } => {
            let axes = |axes: [Option<i64>; 3]| {
                joined(axes.into_iter().flatten().map(signed_count), " × ")
            };
            let registers = [(vgprs, "vector"), (sgprs, "scalar")].into_iter();
            let registers =
                registers.filter_map(|(count, kind)| Some(format!("{} {kind}", count?)));
            known([
                ("grid", axes(grid).map(|text| text + " work-items")),
                ("workgroup", axes(workgroup)),
                ("registers", joined(registers, ", ")),
                ("LDS", size(lds_bytes.filter(|&count| count > 0))),
                ("scratch", size(scratch_bytes.filter(|&count| count > 0))),
            ])
        }
        Detail::Copy { bytes, is_pageable } => known([
            ("size", size(bytes)),
            ("host memory", is_pageable.map(|it| if it { "pageable" } else { "pinned" }.into())),
        ]),
        Detail::Operator { input_dims, input_types } => {
            let inputs = Inputs::parse(&names[input_dims], input_types.map(|it| &names[it]), None);
            known([("inputs", inputs.map(|it| without_middle(&printable(&it.to_string()), 200)))])
        }
        Detail::Wait { reason, source } => known([
            ("waiting for", Some(reason.awaited().into())),
            ("at", source.map(|source| line(source, names))),
        ]),
    }
}

pub fn of_launch(site: &LaunchSite, names: &Names) -> Vec<Fact> {
    let short = |name: Name| shorten(&names[name], NAME_WIDTH);
    let frame = |&(function, source): &(Name, Option<(Name, i64)>)| match source {
        Some(source) => format!("{} at {}", short(function), line(source, names)),
        None => short(function),
    };
    let mut stack = joined(site.stack.iter().map(frame), " ‹ ")
        .unwrap_or("not known: no sample fell in a launch of this work".into());
    if site.is_stack_borrowed {
        stack += " (sampled in its other launches)";
    }
    let mut facts = known([("operator", site.operator.map(|(name, _)| short(name)))]);
    let inputs = site.operator.and_then(|(_, inputs)| inputs);
    facts.extend(inputs.into_iter().flat_map(|inputs| of_event(inputs, names)));
    facts.extend(known([("inside", joined(site.regions.iter().copied().map(short), " › "))]));
    facts.push(("stack", stack));
    facts
}
