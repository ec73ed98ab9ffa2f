//! How often the gate fails on simulated programs whose true change is known.
//! `cargo test -p latchprof-analysis --test gate_simulation -- --nocapture` prints the rates.

use latchprof_analysis::Filter;
use latchprof_analysis::compare::{Settings, Side, compare};
use latchprof_run::tables::Kernel;
use latchprof_run::{PartInfo, PartWriter, Run};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

const KERNELS: usize = 50;
const LAUNCHES: usize = 200;
const WARM_UP_LAUNCHES: usize = 10;
const SKEW: f64 = 0.1;
const OUTLIER_RATE: f64 = 0.02;
const DRIFT: f64 = 0.01;
const TRIALS: u64 = 400;

/// Kernel number n takes 1/(n+1) of the first one's time, and each drifts on its own between runs.
fn side(random: &mut SmallRng, repeats: u32, first_kernel_factor: f64) -> Side {
    let run = |repeat| {
        let mut writer = PartWriter::new(PartInfo { repeat, complete: true, ..Default::default() });
        for kernel in 0..KERNELS {
            let name = writer.name(&format!("k{kernel}"));
            let drift = (DRIFT * random.sample::<f64, _>(StandardNormal)).exp();
            let typical = 1e6 / (kernel + 1) as f64
                * drift
                * if kernel == 0 { first_kernel_factor } else { 1.0 };
            for launch in 0..LAUNCHES {
                let skew = (SKEW * random.sample::<f64, _>(StandardNormal)).exp();
                let warm_up =
                    if launch < WARM_UP_LAUNCHES { 1.0 + 10.0 / (launch + 1) as f64 } else { 1.0 };
                let outlier = if random.random_bool(OUTLIER_RATE) {
                    random.random_range(2.0..20.0)
                } else {
                    1.0
                };
                writer.push(Kernel {
                    name,
                    duration_ns: (typical * skew * warm_up * outlier) as i64,
                    ..Default::default()
                });
            }
        }
        writer
    };
    let mut side = Side::new(String::new(), &Filter::default());
    side.add(&Run::in_memory((0..repeats).map(run)), &Filter::default()).unwrap();
    side
}

/// Of each 100 comparisons.
fn failures(repeats: u32, fail_above: f64, slowdown: f64) -> f64 {
    let fails = |&seed: &u64| {
        let random = &mut SmallRng::seed_from_u64(seed);
        let mut sides = [side(random, repeats, 1.0), side(random, repeats, 1.0 + slowdown)];
        compare(&mut sides, &Settings { fail_above: Some(fail_above), ..Default::default() })
            .unwrap()
            .fails_gate()
    };
    let rate = 100.0 * (0..TRIALS).filter(fails).count() as f64 / TRIALS as f64;
    println!("{repeats} runs a side, gate {fail_above}, slowdown {slowdown}: {rate} in 100 fail");
    rate
}

#[test]
fn repeats_rarely_fail_an_unchanged_program() {
    assert!(failures(5, 0.02, 0.0) <= 1.0);
}

#[test]
fn repeats_catch_a_7_percent_slowdown_of_one_kernel() {
    assert!(failures(5, 0.02, 0.07) >= 95.0);
}

#[test]
fn single_runs_rarely_fail_an_unchanged_program() {
    assert!(failures(1, 0.05, 0.0) <= 1.0);
}

#[test]
fn single_runs_catch_a_15_percent_slowdown() {
    assert!(failures(1, 0.05, 0.15) >= 95.0);
}
