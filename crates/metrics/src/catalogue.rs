//! All metrics, and what they are on one architecture.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::formula::{Channel, Counter, Formula, Input, Node};
use crate::notation::{self, Definition, NotationError};
use crate::resolve::{Key, Resolver};
use crate::{Arch, Place, Shown, tables};

macro_rules! built_in {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../catalogue/", $name, ".metrics")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = &built_in!(
    "common" "launch" "command" "scheduler" "instructions" "compute" "lds" "icache" "scalar"
    "address" "l1" "l2" "fabric" "channels" "roofline"
);

/// The direction in which a metric improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Better {
    Higher,
    Lower,
}

/// A metric on one architecture.
#[derive(Clone, Debug, Default)]
pub struct Metric {
    /// Names the metric on every GPU. It ends in `[i]` if the metric is given for each L2 channel.
    pub id: String,
    /// For people.
    pub name: String,
    /// A sentence on what it means.
    pub about: String,
    /// Before any normalisation.
    pub unit: String,
    /// `None` if neither direction is.
    pub better: Option<Better>,
    /// Whether it is divided by the normalisation.
    pub is_count: bool,
    /// Whether it is another metric in whole numbers, as rocprof-compute's memory chart has them.
    pub is_rounded: bool,
    /// Whether a user's file defined it.
    pub is_added: bool,
    /// `None` if this GPU cannot measure it.
    pub value: Option<Formula>,
    /// The most that it can be.
    pub peak: Option<Formula>,
}

impl Metric {
    /// A counter as it was recorded.
    pub fn of_counter(name: &str) -> Self {
        let counter = Counter { name: name.into(), channel: None, pass: None };
        Self {
            id: format!("counter.{name}"),
            name: name.into(),
            value: Some(Node::Input(Input::Counter(counter)).into()),
            ..Default::default()
        }
    }

    /// Whether there is one for each L2 channel.
    pub fn is_per_channel(&self) -> bool {
        self.id.ends_with("[i]")
    }

    /// What it and its peak are computed from.
    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.value.iter().chain(&self.peak).flat_map(Formula::inputs)
    }
}

/// A metric where it is shown. rocprof-compute shows some in several places, and others in none.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its index in [`Listing::metrics`].
    pub metric: usize,
    /// In rocprof-compute's tables.
    pub place: Option<Place>,
}

/// The catalogue as it is on one architecture.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Each once.
    pub metrics: Vec<Metric>,
    /// In the order of rocprof-compute's tables, and then those that it lacks.
    pub entries: Vec<Entry>,
}

/// The metrics as they are defined, for all architectures.
#[derive(Debug)]
pub struct Catalogue {
    /// Each with the name of its file.
    pub(crate) definitions: Vec<(Arc<str>, Definition)>,
    pub(crate) places: FxHashMap<String, usize>,
    built_in: usize,
}

impl Catalogue {
    /// The metrics that latchprof comes with.
    pub fn built_in() -> Self {
        let mut catalogue =
            Self { definitions: Vec::new(), places: FxHashMap::default(), built_in: 0 };
        for (file, text) in BUILT_IN {
            catalogue.define(file, text).expect("the built-in metrics are valid");
        }
        Self { built_in: catalogue.definitions.len(), ..catalogue }
    }

    /// With the metrics in `text`, which may use all that are defined so far.
    pub fn with_file(mut self, file: &str, text: &str) -> Result<Self, NotationError> {
        let first = self.definitions.len();
        self.define(file, text)?;
        for arch in Arch::ALL {
            let mut resolver = Resolver::new(&self, arch);
            for place in first..self.definitions.len() {
                self.metric(place, &mut resolver)?;
            }
        }
        Ok(self)
    }

    fn define(&mut self, file: &str, text: &str) -> Result<(), NotationError> {
        let name = Arc::<str>::from(file);
        for definition in notation::read(file, text)? {
            if self.places.insert(definition.id.clone(), self.definitions.len()).is_some() {
                let message = format!("{} is defined already; choose another name", definition.id);
                return Err(NotationError { file: file.into(), line: definition.line, message });
            }
            self.definitions.push((name.clone(), definition));
        }
        Ok(())
    }

    fn metric(&self, place: usize, resolver: &mut Resolver) -> Result<Metric, NotationError> {
        let (file, definition) = &self.definitions[place];
        let metric = Metric {
            id: definition.id.clone(),
            name: definition.name.clone(),
            about: definition.about.clone(),
            unit: definition.unit.clone(),
            better: definition.better,
            is_count: definition.is_count,
            is_rounded: false,
            is_added: place >= self.built_in,
            value: resolver.formula(place, Key::Value)?,
            peak: resolver.formula(place, Key::Peak)?,
        };
        let is_of_each = |input: &Input| matches!(input, Input::Counter(counter) if counter.channel == Some(Channel::Each));
        if metric.is_added
            && definition.is_metric
            && !metric.is_per_channel()
            && metric.inputs().any(is_of_each)
        {
            let message = format!("it uses a counter of channel [i], so call it {}[i]", metric.id);
            return Err(NotationError { file: file.to_string(), line: definition.line, message });
        }
        Ok(metric)
    }

    /// All of it, for one architecture.
    pub fn on(&self, arch: Arch) -> Listing {
        let mut resolver = Resolver::new(self, arch);
        let mut resolved = |place| self.metric(place, &mut resolver).expect("it was checked");
        let (mut metrics, mut entries) = (Vec::new(), Vec::new());
        let mut listed = FxHashMap::<(usize, bool), usize>::default();
        for (id, place) in tables::places(arch) {
            let key @ (defined_at, is_rounded) =
                (self.places[id], place.table.shown == Shown::Rounded);
            let metric = *listed.entry(key).or_insert_with(|| {
                let metric = resolved(defined_at);
                metrics.push(if is_rounded { rounded(metric) } else { metric });
                metrics.len() - 1
            });
            entries.push(Entry { metric, place: Some(place) });
        }
        for (place, (_, definition)) in self.definitions.iter().enumerate() {
            if definition.is_metric && !listed.contains_key(&(place, false)) {
                let metric = resolved(place);
                if metric.value.is_some() || metric.is_added {
                    entries.push(Entry { metric: metrics.len(), place: None });
                    metrics.push(metric);
                }
            }
        }
        Listing { metrics, entries }
    }
}

/// The rounding itself has to follow the normalisation.
fn rounded(metric: Metric) -> Metric {
    Metric { id: format!("{}.rounded", metric.id), is_rounded: true, peak: None, ..metric }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        Catalogue::built_in().with_file("my.metrics", text).unwrap_err().to_string()
    }

    #[test]
    fn every_built_in_metric_is_described_and_resolves() {
        let catalogue = Catalogue::built_in();
        for metric in Arch::ALL.into_iter().flat_map(|arch| catalogue.on(arch).metrics) {
            assert!(metric.about.ends_with('.') && !metric.unit.is_empty(), "{}", metric.id);
        }
    }

    #[test]
    fn an_override_holds_on_its_gpus_alone() {
        let text = "let k = 2\nlet k on gfx94x = 3\nlet k on gfx908 = none\n\
                    [my.x] X\nvalue = k *\n  A";
        let catalogue = Catalogue::built_in().with_file("my.metrics", text).unwrap();
        let shown = [Arch::Gfx908, Arch::Gfx90a, Arch::Gfx941]
            .map(|arch| Some(catalogue.on(arch).metrics.pop()?.value?.to_string()));
        assert_eq!(shown, [None, Some("2 * A".into()), Some("3 * A".into())]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("[a]\nvalue = b\n[b]\nvalue = a", "line 2: a is defined by way of itself"),
            ("[a]\n\nvalue = nope", "line 3: nope is not defined"),
            ("[a]\nvalue = 1 +", "line 2: expected a number or a name"),
            ("[a]\nunit = %", "line 1: a has no formula"),
            ("[l2.hit_rate]\nvalue = 1", "line 1: l2.hit_rate is defined already"),
            ("[a]\nvalue on gfx1 = 1", "line 2: gfx1: the GPUs with metrics are gfx908"),
            ("[a]\nvalue = A[i]", "line 1: it uses a counter of channel [i]"),
        ] {
            assert!(error(text).contains(expected), "{}", error(text));
        }
    }

    #[test]
    fn names_cannot_make_a_formula_explode() {
        let chain = |step: &dyn Fn(usize) -> String| {
            (0..5000).map(|n| format!("let n{n} = {}\n", step(n + 1))).collect::<String>()
        };
        assert!(error(&(chain(&|n| format!("n{n}")) + "let n5000 = 1")).contains("limit"));
        let doubling = (1..60).map(|n| format!("let n{n} = n{0} + n{0}\n", n - 1));
        assert!(error(&(doubling.collect::<String>() + "let n0 = 1")).contains("limit"));
    }
}
