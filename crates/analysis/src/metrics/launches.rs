//! Counted dispatches one by one, and their kernels by rank, as rocprof-compute's flags name them.

use std::collections::BTreeMap;
use std::sync::Arc;

use latchprof_run::Run;
use latchprof_symbols::demangle;

use super::{MetricsError, matrices};

/// A dispatch with counters.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Its place among all of them, from 0.
    pub row: usize,
    /// As it was recorded.
    pub id: Option<i64>,
    /// Demangled.
    pub kernel: Arc<str>,
    /// As it was recorded.
    pub gpu: Option<i64>,
    duration_ns: f64,
}

/// In the order that they are stored. `warnings` gains those of reading the input.
pub fn launches(run: &Run, warnings: &mut Vec<String>) -> Result<Vec<Launch>, MetricsError> {
    warnings.extend(crate::warnings::about_parts(&run.infos()?));
    let mut launches = Vec::new();
    for counted in matrices::of(run, &crate::Filter::default(), &mut Vec::new())? {
        let names: Vec<Arc<str>> =
            counted.matrix.names.texts().map(|name| Arc::from(&*demangle(name))).collect();
        for dispatch in &counted.matrix.dispatches {
            launches.push(Launch {
                row: launches.len(),
                id: dispatch.id,
                kernel: names[dispatch.name.index()].clone(),
                gpu: dispatch.gpu,
                duration_ns: dispatch.duration_ns,
            });
        }
    }
    if launches.is_empty() { Err(MetricsError::NoCounters) } else { Ok(launches) }
}

/// One kernel's launches. Its times are of those that were timed.
#[derive(Clone, Debug)]
#[expect(missing_docs)]
pub struct Ranked {
    pub kernel: Arc<str>,
    pub count: usize,
    pub total_ns: Option<f64>,
    pub mean_ns: Option<f64>,
    pub median_ns: Option<f64>,
    /// Of all kernels' time.
    pub percent: Option<f64>,
}

/// Longest first.
pub fn rank(launches: &[Launch]) -> Vec<Ranked> {
    let mut by_kernel = BTreeMap::<_, Vec<f64>>::new();
    for launch in launches {
        by_kernel.entry(&launch.kernel).or_default().push(launch.duration_ns);
    }
    let all_ns: f64 = launches.iter().map(|launch| launch.duration_ns.max(0.0)).sum();
    let ranked = |(kernel, mut times): (&Arc<str>, Vec<f64>)| {
        let count = times.len();
        times.retain(|&ns| ns.is_finite() && ns >= 0.0);
        times.sort_by(f64::total_cmp);
        let total_ns = times.iter().copied().reduce(|a, b| a + b);
        Ranked {
            kernel: kernel.clone(),
            count,
            total_ns,
            mean_ns: total_ns.map(|ns| ns / times.len() as f64),
            median_ns: total_ns
                .map(|_| times[times.len() / 2].midpoint(times[(times.len() - 1) / 2])),
            percent: total_ns.filter(|_| all_ns > 0.0).map(|ns| 100.0 * ns / all_ns),
        }
    };
    let mut kernels: Vec<_> = by_kernel.into_iter().map(ranked).collect();
    kernels.sort_by(|a, b| b.total_ns.unwrap_or(0.0).total_cmp(&a.total_ns.unwrap_or(0.0)));
    kernels
}
