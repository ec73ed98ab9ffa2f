//! A user's file of metrics, from its notation to the values of its formulas.

#![no_main]

use latchprof_metrics::{Arch, Catalogue, Program, Source, Stack};

const COUNTS: [f64; 3] = [0.0, 5.0, f64::NAN];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(catalogue) = Catalogue::built_in().with_file("my.metrics", text) else { return };
    for metric in catalogue.on(Arch::Gfx942).metrics.iter().filter(|metric| metric.is_added) {
        for formula in metric.value.iter().chain(&metric.peak) {
            let program = Program::new(formula, |_| Some(Source::Column(0))).unwrap();
            program.run(COUNTS.len(), &mut Stack::default(), |_, out| out.copy_from_slice(&COUNTS));
        }
    }
});
