//! The texts and stacks that a trace spells out once, and then refers to by number.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::messages::{Callstack, Frame, InternedData, InternedString, Mapping};

type Ids<K> = FxHashMap<K, u64>;

#[derive(Default)]
pub struct Interned {
    categories: Ids<String>,
    event_names: Ids<String>,
    annotation_names: Ids<String>,
    annotation_texts: Ids<String>,
    functions: Ids<String>,
    /// A file's mapping has the id of its path.
    paths: Ids<String>,
    /// By the ids of the mapping and the function.
    frames: Ids<(u64, u64)>,
    callstacks: Ids<Vec<u64>>,
    /// The definitions that no packet has carried yet.
    new: InternedData,
}

/// The id of `key`, counted from 1. `define` is given the id if it is new.
fn id_of<K: Hash + Eq>(key: K, ids: &mut Ids<K>, define: impl FnOnce(u64, &K)) -> u64 {
    let next = ids.len() as u64 + 1;
    *ids.entry(key).or_insert_with_key(|key| {
        define(next, key);
        next
    })
}

fn id_of_text(text: &str, ids: &mut Ids<String>, new: &mut Vec<InternedString>) -> u64 {
    let define =
        |iid, text: &String| new.push(InternedString { iid: Some(iid), str: Some(text.clone()) });
    ids.get(text).copied().unwrap_or_else(|| id_of(text.into(), ids, define))
}

impl Interned {
    pub fn category(&mut self, text: &str) -> u64 {
        id_of_text(text, &mut self.categories, &mut self.new.event_categories)
    }

    pub fn event_name(&mut self, text: &str) -> u64 {
        id_of_text(text, &mut self.event_names, &mut self.new.event_names)
    }

    pub fn annotation_name(&mut self, text: &str) -> u64 {
        id_of_text(text, &mut self.annotation_names, &mut self.new.debug_annotation_names)
    }

    pub fn annotation_text(&mut self, text: &str) -> u64 {
        id_of_text(text, &mut self.annotation_texts, &mut self.new.debug_annotation_string_values)
    }

    fn frame(&mut self, module: &str, function: &str) -> u64 {
        let known_paths = self.paths.len();
        let mapping = id_of_text(module, &mut self.paths, &mut self.new.mapping_paths);
        if self.paths.len() > known_paths {
            self.new.mappings.push(Mapping { iid: Some(mapping), path_string_ids: vec![mapping] });
        }
        let name = id_of_text(function, &mut self.functions, &mut self.new.function_names);
        id_of((mapping, name), &mut self.frames, |iid, _| {
            let frame =
                Frame { iid: Some(iid), function_name_id: Some(name), mapping_id: Some(mapping) };
            self.new.frames.push(frame);
        })
    }

    /// `frames` are each a module and a function, innermost first.
    pub fn callstack<'a>(&mut self, frames: impl Iterator<Item = (&'a str, &'a str)>) -> u64 {
        let mut frame_ids =
            Vec::from_iter(frames.map(|(module, function)| self.frame(module, function)));
        frame_ids.reverse();
        id_of(frame_ids, &mut self.callstacks, |iid, frame_ids| {
            self.new.callstacks.push(Callstack { iid: Some(iid), frame_ids: frame_ids.clone() });
        })
    }

    /// The definitions that the next packet has to carry, if there are any.
    pub fn take_new(&mut self) -> Option<InternedData> {
        (self.new != InternedData::default()).then(|| std::mem::take(&mut self.new))
    }
}
