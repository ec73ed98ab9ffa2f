//! The GPU as it is described, checked against the counters and its maker's specification.

use std::collections::BTreeMap;
use std::str::FromStr;

use latchprof_metrics::models::{self, MODELS, Model};
use latchprof_metrics::{Arch, MACHINE_VALUES};
use latchprof_run::Gpu;

use super::matrices::Counted;
use super::tally::is_like;

/// No chiplet has more.
const MOST_CUS_IN_CHIPLET: f64 = 40.0;
/// In a kernel this long, the cycles that profiling adds are a small part.
const LONG_NS: f64 = 200_000.0;
/// How far a figure may be from what it is checked against.
const TOLERANCE: f64 = 0.1;

/// rocprof-compute's names for the machine's values, which are taken too.
const ALIASES: [(&str, &str); 11] = [
    ("num_xcd", "chiplets"),
    ("cu_per_gpu", "cus"),
    ("max_sclk", "clock_mhz"),
    ("hbm_bw", "memory_gbps"),
    ("total_l2_chan", "l2_channels"),
    ("se_per_gpu", "shader_engines"),
    ("simd_per_cu", "simds_per_cu"),
    ("max_waves_per_cu", "waves_per_cu"),
    ("lds_banks_per_cu", "lds_banks"),
    ("sqc_per_gpu", "scalar_caches"),
    ("pipes_per_gpu", "pipes"),
];

/// What the user says of the GPU, written like `arch=gfx942,chiplets=8`.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    arch: Option<Arch>,
    values: BTreeMap<&'static str, f64>,
}

impl FromStr for Overrides {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut overrides = Self::default();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let (key, value) =
                item.split_once(['=', ':']).ok_or("expected KEY=VALUE, like chiplets=8")?;
            let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
            if key == "arch" || key == "gpu_arch" {
                overrides.arch = Some(value.parse()?);
                continue;
            }
            let names = MACHINE_VALUES.map(|name| (name, name));
            let (_, key) = (names.into_iter().chain(ALIASES).find(|(name, _)| *name == key))
                .ok_or_else(|| format!("{key} is none of arch, {}", MACHINE_VALUES.join(", ")))?;
            let number =
                value.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
            overrides
                .values
                .insert(key, number.ok_or(format!("{key} has to be a positive number"))?);
        }
        Ok(overrides)
    }
}

/// A GPU as metrics see it.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Its architecture, as the input or the user names it.
    pub name: Option<String>,
    /// Its architecture, if the catalogue has metrics for it.
    pub arch: Option<Arch>,
    /// Such as `MI300X`, if its chip tells.
    pub model: Option<&'static str>,
    values: BTreeMap<&'static str, f64>,
    pub(super) roofs: BTreeMap<String, f64>,
}

/// The middle of `numerator / denominator` over the dispatches that last `least_ns`.
fn typical(
    matrices: &[Counted],
    gpu: &Gpu,
    numerator: &str,
    denominator: Option<&str>,
    least_ns: f64,
) -> Option<f64> {
    let mut ratios = Vec::new();
    for counted in
        matrices.iter().filter(|counted| counted.gpus.iter().all(|other| is_like(other, gpu)))
    {
        let matrix = &counted.matrix;
        let column = |name: &str| {
            Some(
                &matrix.columns[matrix
                    .counters
                    .texts()
                    .position(|counter| counter.eq_ignore_ascii_case(name))?],
            )
        };
        let (Some(above), below) = (column(numerator), denominator.map(column)) else { continue };
        let rows = matrix
            .dispatches
            .iter()
            .enumerate()
            .filter(|(_, row)| row.duration_ns.max(0.0) >= least_ns);
        let ratio = |(row, ns)| {
            Some(above.get(row) / below.map_or(Some(ns), |below| Some(below?.get(row)))?)
        };
        ratios.extend(rows.filter_map(|(row, dispatch)| ratio((row, dispatch.duration_ns))));
    }
    ratios.retain(|ratio| ratio.is_finite() && *ratio > 0.0);
    let middle = ratios.len() / 2;
    (!ratios.is_empty()).then(|| *ratios.select_nth_unstable_by(middle, f64::total_cmp).1)
}

fn is_near(a: f64, b: f64) -> bool {
    (a / b - 1.0).abs() <= TOLERANCE
}

struct Check<'a> {
    arch: Arch,
    values: &'a mut BTreeMap<&'static str, f64>,
    overrides: &'a Overrides,
    warnings: &'a mut Vec<String>,
}

impl Check<'_> {
    fn get(&self, key: &str) -> Option<f64> {
        self.values.get(key).copied()
    }

    fn fill(&mut self, key: &'static str, value: Option<f64>) {
        value.into_iter().for_each(|value| _ = self.values.entry(key).or_insert(value));
    }

    /// Unless the user has given it. Returns what it was.
    fn correct(&mut self, key: &'static str, right: f64) -> Option<f64> {
        let wrong = self
            .get(key)
            .filter(|&was| was != right && !self.overrides.values.contains_key(key))?;
        self.values.insert(key, right);
        Some(wrong)
    }

    /// `GRBM_GUI_ACTIVE` sums each chiplet's cycles, and `SQ_CYCLES` each shader engine's.
    fn chiplets(&mut self, engines_in_chiplet: Option<f64>) {
        let usual = f64::from(models::shader_engines(self.arch, 1));
        let by_cus = self.get("cus").map(|cus| (cus / MOST_CUS_IN_CHIPLET).ceil());
        let inferred = self
            .get("shader_engines")
            .map(|engines| engines / usual)
            .filter(|count| count.fract() == 0.0)
            .or(by_cus);
        let inferred = if self.arch.has_chiplets() { inferred } else { Some(1.0) };
        self.fill("chiplets", inferred);
        let Some((said, inferred)) = self.get("chiplets").zip(inferred) else { return };
        let reason = match engines_in_chiplet {
            _ if said == inferred || self.overrides.values.contains_key("chiplets") => return,
            _ if !self.arch.has_chiplets() => format!("a {} has", self.arch.name()),
            Some(engines) if is_near(engines, usual) => "its counters show".into(),
            _ if Some(said) < by_cus => "its CUs need".into(),
            _ => {
                return self.warnings.push(format!(
                    "The GPU is described with {said} chiplets, but its shader engines are those of \
                    {inferred}, as when it is partitioned. If that is so, utilisations are off by \
                    that factor: give --machine chiplets={inferred}."
                ));
            }
        };
        self.correct("chiplets", inferred);
        let channels = inferred * f64::from(models::l2_channels_per_chiplet(self.arch));
        let also = self
            .correct("l2_channels", channels)
            .map_or(String::new(), |was| format!(", and so {channels} L2 channels, not {was}"));
        self.warnings.push(format!(
            "The GPU is described with {said} chiplet{}, but {reason} {inferred}{also}. The metrics \
            use the corrected figures; --machine overrides them.",
            if said == 1.0 { "" } else { "s" }
        ));
    }

    /// What follows from the architecture and the other figures.
    fn complete(&mut self) {
        let (arch, chiplets) = (self.arch, self.get("chiplets"));
        for (key, value) in models::usual(arch) {
            self.fill(key, Some(value));
        }
        let channels = f64::from(models::l2_channels_per_chiplet(arch));
        self.fill("l2_channels", chiplets.map(|count| count * channels));
        self.fill(
            "shader_engines",
            chiplets.map(|count| models::shader_engines(arch, count as u32).into()),
        );
        let caches = |(cus, engines): (f64, f64)| {
            models::scalar_caches(arch, cus as u32, engines as u32).into()
        };
        self.fill("scalar_caches", self.get("cus").zip(self.get("shader_engines")).map(caches));
    }

    /// `models` are those that it may be.
    fn specification(&mut self, models: &[&Model]) {
        type Figure = fn(&Model) -> f64;
        let figures: [(_, _, Figure); 2] = [
            ("clock_mhz", "clock in MHz", |model| model.clock_mhz.into()),
            ("memory_gbps", "memory bandwidth in GB/s", |model| model.memory_gbps),
        ];
        for (key, what, figure) in figures {
            let agreed = models
                .first()
                .filter(|first| models.iter().all(|model| figure(model) == figure(first)));
            let is_whole = agreed.is_some_and(|model| self.get("cus") == Some(model.cus.into()));
            let warning = match (self.get(key), agreed.map(|model| (model.name, figure(model)))) {
                (None, None) => format!(
                    "The input does not give the GPU's {what}, so peaks that depend on it are \
                    missing. Give it with --machine {key}=N."
                ),
                (None, Some((model, right))) => {
                    self.fill(key, Some(right));
                    format!(
                        "The input does not give the GPU's {what}, so the {model}'s specified \
                        {right} is assumed; --machine {key}=N overrides it."
                    )
                }
                (Some(said), Some((model, right)))
                    if key == "memory_gbps"
                        && is_whole
                        && !is_near(said, right)
                        && self.correct(key, right).is_some() =>
                {
                    format!(
                        "The GPU's description gives a {what} of {said:.0}, but the {model} is \
                        specified at {right}, which is used; --machine {key}=N overrides it."
                    )
                }
                _ => continue,
            };
            self.warnings.push(warning);
        }
    }

    fn clock(&mut self, cycles_per_ns: Option<f64>) {
        let (Some(cycles), Some(chiplets), Some(mhz)) =
            (cycles_per_ns, self.get("chiplets"), self.get("clock_mhz"))
        else {
            return;
        };
        if 1000.0 * cycles / chiplets > 1.5 * mhz {
            self.warnings.push(format!(
                "Long kernels counted {:.0} million cycles a second in each of {chiplets} chiplets, \
                but the clock is at most {mhz} MHz. One of those figures is wrong, and so are \
                utilisations or peaks; correct it with --machine.",
                1000.0 * cycles / chiplets
            ));
        }
    }
}

impl Machine {
    pub(super) fn settle(
        gpu: &Gpu,
        matrices: &[Counted],
        overrides: &Overrides,
        warnings: &mut Vec<String>,
    ) -> Self {
        let name = overrides.arch.map(|arch| arch.name().into()).or(gpu.name.clone());
        let Some(arch) = name.as_ref().and_then(|name| name.parse().ok()) else {
            return Self { name, ..Default::default() };
        };
        let said = |key| Some((key, gpu.hardware.get(key).copied().filter(|&value| value > 0.0)?));
        let mut values: BTreeMap<_, _> = MACHINE_VALUES.into_iter().filter_map(said).collect();
        values.extend(gpu.clock_mhz.filter(|&mhz| mhz > 0).map(|mhz| ("clock_mhz", mhz as f64)));
        values.extend(&overrides.values);

        let chip = gpu.hardware.get("chip_id").map(|&id| id as u32);
        let of_arch = || MODELS.iter().filter(|model| model.arch == arch);
        let has_cus = |model: &&Model| values.get("cus") == Some(&model.cus.into());
        let by_chip: Vec<_> =
            of_arch().filter(|model| chip.is_some_and(|id| model.chip_ids.contains(&id))).collect();
        let models =
            if by_chip.is_empty() { of_arch().filter(has_cus).collect() } else { by_chip.clone() };
        let model = by_chip
            .iter()
            .copied()
            .find(has_cus)
            .or(by_chip.first().copied())
            .map(|model| model.name);

        let mut check = Check { arch, values: &mut values, overrides, warnings };
        if check.get("cus").is_none() {
            check.warnings.push(
                "The input does not say how many CUs the GPU has, so most peaks and utilisations \
                are missing. Give it with --machine cus=N."
                    .into(),
            );
        }
        check.chiplets(typical(matrices, gpu, "SQ_CYCLES", Some("GRBM_GUI_ACTIVE"), 0.0));
        check.complete();
        check.specification(&models);
        check.clock(typical(matrices, gpu, "GRBM_GUI_ACTIVE", None, LONG_NS));
        Self { name, arch: Some(arch), model, values, roofs: gpu.roofs.clone() }
    }

    /// One of [`MACHINE_VALUES`].
    pub fn value(&self, name: &str) -> Option<f64> {
        self.values.get(name).copied()
    }
}
