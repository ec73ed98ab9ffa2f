//! What the hits of one function have to carry for the probes that choose it.

use latchprof_loaded_elf::glob_matches_any;
use latchprof_notation::{Operator, Type, UserProbe, Value};
use latchprof_patch::{Function, Site};
use latchprof_wire::functions::{Filter, MAX_SLOTS, Wanted};

use super::signature::{Passed, Signature, assumed_argument};

/// These look at their return address, so it cannot be changed.
const NEED_THEIR_CALLER: [&[u8]; 12] = [
    b"dlopen",
    b"dlmopen",
    b"dlsym",
    b"dlvsym",
    b"*setjmp",
    b"???context",
    b"swapcontext",
    b"*mcount",
    b"__fentry__",
    b"_Unwind_*",
    b"__x86*_thunk*",
    b"__morestack*",
];

/// An argument or a result, with its slot if it is an argument, and its type.
type Located = (Value, Option<Passed>, Type);

/// One probe in one function.
pub struct Use {
    /// Its place among the probes.
    pub probe: usize,
    pub values: Vec<Located>,
}

/// A function that is chosen by a probe or by `--calls`.
#[derive(Default)]
pub struct Plan {
    pub name: String,
    /// The name of its file.
    pub module: String,
    /// Its name in the table of calls, if it is traced.
    pub call: Option<String>,
    /// Why `--calls` cannot trace it.
    pub untraced: Option<String>,
    pub uses: Vec<Use>,
    /// The probes that it cannot take, each with the reason.
    pub refusals: Vec<(usize, String)>,
    /// The best comes first. There are none if nothing is to go in.
    pub sites: Vec<Site>,
    /// It has no number yet.
    pub wanted: Wanted,
    pub filter: Filter,
    /// Whether some probe has `time` or `ret`, and whether some has `caller` or `stack`.
    pub awaits_returns: bool,
    pub has_callers: bool,
    /// Whether the type of some value is only assumed.
    pub is_untyped: bool,
}

/// What is known of a function.
pub struct Subject<'a> {
    pub symbol: &'a str,
    pub is_variant: bool,
    pub code: Result<Function<'a>, &'static str>,
    pub signature: Option<&'a Signature>,
}

pub fn is_known_at_return(value: Value) -> bool {
    matches!(value, Value::Time | Value::Result(_))
}

pub fn wants_callers(probe: &UserProbe) -> bool {
    probe.keys.iter().any(|key| matches!(key, Value::Caller | Value::Stack))
}

/// A test that the agent can make, and that every hit passes which meets the condition of `probe`.
fn filter(probe: &UserProbe, placed: &Use) -> Option<Filter> {
    let [all] = &probe.condition[..] else { return None };
    all.iter().filter(|it| it.number.fract() == 0.0 && it.number.abs() < 1e15).find_map(
        |comparison| {
            let &(_, passed, kind) =
                placed.values.iter().find(|(value, ..)| *value == comparison.value)?;
            let (least, bits) = match kind {
                Type::Signed(bits) => (-1_i128 << (bits - 1), bits),
                Type::Unsigned(bits) => (0, bits),
                Type::Pointer | Type::Float(_) => return None,
            };
            let (number, most) = (comparison.number as i128, least + (1 << bits) - 1);
            let (low, high) = match comparison.operator {
                Operator::Less | Operator::AtMost => (least, number.min(most)),
                Operator::Equal => (number, number),
                Operator::AtLeast | Operator::Greater => (number.max(least), most),
                Operator::Unequal => return None,
            };
            let slot = passed.filter(|it| !it.is_by_reference)?.slot as u8;
            Some(Filter {
                slot,
                mask: u64::MAX >> (64 - bits),
                low: low as u64,
                span: u64::try_from(high - low).ok()?,
            })
        },
    )
}

impl Subject<'_> {
    fn locate(&self, value: Value) -> Option<Result<Located, String>> {
        let found = match (value, self.signature) {
            (Value::Argument(place, given), signature) => signature
                .map_or_else(
                    || assumed_argument(self.symbol, self.is_variant, place, given),
                    |it| it.argument(place, given),
                )
                .map(|(passed, kind)| (Some(passed), kind)),
            (Value::Result(given), Some(signature)) => {
                signature.result(given).map(|kind| (None, kind))
            }
            (Value::Result(_), None) if self.is_variant => {
                Err("the compiler may have dropped its result".into())
            }
            (Value::Result(given), None) => Ok((None, given.unwrap_or(Type::Signed(64)))),
            _ => return None,
        };
        Some(
            found
                .map(|(passed, kind)| (value, passed, kind))
                .map_err(|cause| format!("{value} cannot be read, as {cause}")),
        )
    }

    fn sites(&self, slots: u32, awaits_return: bool) -> Result<Vec<Site>, String> {
        if awaits_return && glob_matches_any(&NEED_THEIR_CALLER, self.symbol.as_bytes()) {
            return Err(
                "it looks at its return address, so its time and result cannot be had".into()
            );
        }
        self.code
            .as_ref()
            .map_err(|&cause| cause.to_owned())?
            .sites(slots)
            .map_err(|refusal| refusal.to_string())
    }
}

impl Plan {
    /// Has the function's calls traced under this `name`. It comes before any probe.
    pub fn add_call(&mut self, name: String, subject: &Subject) {
        match subject.sites(0, true) {
            Ok(sites) => {
                (self.call, self.sites) = (Some(name), sites);
                self.wanted.flags |= Wanted::CALLS | Wanted::RETURNS;
            }
            Err(cause) => self.untraced = Some(cause),
        }
    }

    /// Adds the `probe` with this `number`, or the reason why it cannot go in.
    pub fn add(&mut self, number: usize, probe: &UserProbe, subject: &Subject) {
        if let Err(reason) = self.try_to_add(number, probe, subject) {
            let which = if subject.is_variant {
                "in a variant that the compiler has made of it, "
            } else {
                ""
            };
            self.refusals.push((number, format!("{which}{reason}")));
        }
    }

    fn try_to_add(
        &mut self,
        number: usize,
        probe: &UserProbe,
        subject: &Subject,
    ) -> Result<(), String> {
        subject.code.as_ref().map_err(|&cause| cause.to_owned())?;
        let values: Vec<_> =
            probe.values().filter_map(|value| subject.locate(value)).collect::<Result<_, _>>()?;
        let all = self.uses.iter().flat_map(|it| &it.values).chain(&values);
        let mut passed = Vec::from_iter(all.filter_map(|&(_, passed, _)| passed));
        passed.sort_by_key(|it| it.slot);
        passed.dedup();
        let slots = passed.iter().fold(0_u32, |slots, it| slots | 1 << it.slot);
        if passed.len() > MAX_SLOTS || passed.len() != slots.count_ones() as usize {
            return Err(format!(
                "a function's probes can read {MAX_SLOTS} arguments, and not both one and its address"
            ));
        }
        let awaits_return = probe.values().any(is_known_at_return);
        self.sites = subject.sites(slots, awaits_return)?;
        let flag = |flag: u8, is_set: bool| if is_set { flag } else { 0 };
        self.wanted.slots = slots;
        self.wanted.references =
            passed.iter().rev().fold(0, |all, it| all << 1 | u8::from(it.is_by_reference));
        self.wanted.flags |= flag(Wanted::HITS, !probe.only_counts() || self.call.is_some())
            | flag(Wanted::RETURNS, awaits_return)
            | flag(Wanted::STACK, probe.keys.contains(&Value::Stack));
        self.awaits_returns |= awaits_return;
        self.has_callers |= wants_callers(probe);
        let is_assumed = |(value, ..): &(Value, _, _)| {
            matches!(value, Value::Argument(_, None) | Value::Result(None))
        };
        self.is_untyped |= subject.signature.is_none() && values.iter().any(is_assumed);
        let placed = Use { probe: number, values };
        self.filter = filter(probe, &placed)
            .filter(|_| self.uses.is_empty() && self.call.is_none())
            .unwrap_or_default();
        self.wanted.flags = self.wanted.flags & !Wanted::IS_FILTERED
            | flag(Wanted::IS_FILTERED, self.filter.mask != 0);
        self.uses.push(placed);
        Ok(())
    }
}
