//! What probes found, in every form.

use latchprof_analysis::{Block, CLASSES, ProbedKernel, Summary};
use serde_json::{Value, json};

use crate::WIDTH;
use crate::grid::{code, markdown_table, prose};
use crate::names::shorten;
use crate::table::{Row, paragraph, table};
use crate::units::{count, duration, figure, percent};

const DEFAULT_KERNELS: usize = 5;
const DEFAULT_ROWS: usize = 5;

/// A table: the headings of its figures, that of its names, and its rows.
pub type Table = (&'static [&'static str], &'static str, Vec<Row>);

/// Those with results, those that matter most first.
pub fn measured(summary: &Summary) -> Vec<(&String, &ProbedKernel)> {
    let mut all: Vec<_> = summary.probes.0.iter().filter(|(_, own)| own.has_results()).collect();
    all.sort_by_cached_key(|(_, own)| std::cmp::Reverse(own.weight()));
    all
}

/// Those that ran, or have results. A library has thousands that never run.
fn relevant(summary: &Summary) -> impl Iterator<Item = (&String, &ProbedKernel)> {
    let ran = summary.kernels().iter().filter_map(|row| summary.probes.0.get_key_value(&row.name));
    measured(summary).into_iter().chain(ran.filter(|(_, own)| !own.has_results()))
}

fn row(figures: Vec<String>, offset: i64, source: Option<&str>) -> Row {
    let offset = format!("{}{:#x}", if offset < 0 { "-" } else { "+" }, offset.unsigned_abs());
    let line = source.map(|path| format!("{} ", path.rsplit('/').next().unwrap_or(path)));
    Row { figures, name: line.unwrap_or_default() + &offset, aside: None }
}

pub fn sentences(kernel: &ProbedKernel) -> Vec<String> {
    let (mut all, executed) = (Vec::new(), kernel.executed());
    if executed > 0 {
        let waves = kernel
            .launched_waves()
            .map_or(String::new(), |waves| format!(" in {} waves", count(waves)));
        let mut mix: Vec<_> =
            kernel.mix().into_iter().zip(CLASSES).filter(|(own, _)| *own > 0).collect();
        mix.sort_by_key(|&(own, _)| std::cmp::Reverse(own));
        let mix: Vec<_> =
            mix.iter().map(|(own, class)| format!("{} {class}", percent(*own, executed))).collect();
        all.push(format!("{} instructions{waves}: {}.", count(executed), mix.join(", ")));
    }
    all.extend(kernel.active_lanes().map(|share| format!("{share:.1}% of its lanes were active.")));
    all.extend(
        kernel.waste(false).map(|ratio| {
            format!("It touches {ratio:.2}x the sectors of memory that its data needs.")
        }),
    );
    all.extend(kernel.waste(true).map(|ratio| {
        format!("With bank conflicts, LDS takes {ratio:.2}x the cycles that it could.")
    }));
    if let Some((lives, places)) = kernel.waves() {
        let [median, least, most] =
            [lives.median, lives.min.map(|ns| ns as f64), lives.max.map(|ns| ns as f64)]
                .map(|ns| duration(ns.unwrap_or(0.0)));
        let ratio = kernel
            .imbalance()
            .map_or(String::new(), |ratio| format!(" The longest took {ratio:.2}x the mean."));
        all.push(format!("{} waves on {places} CUs lived for {least} to {most}, with a median of {median}.{ratio}", count(lives.calls)));
    }
    all.extend(
        kernel
            .has_unprobed_calls
            .then(|| "Functions that it calls through pointers are not counted.".into()),
    );
    all
}

pub fn tables(kernel: &ProbedKernel, top: usize) -> Vec<Table> {
    let (executed, mut hot) =
        (kernel.executed(), kernel.blocks().filter(|own| own.waves > 0).collect::<Vec<_>>());
    hot.sort_by_key(|own| std::cmp::Reverse(own.executed()));
    let block = |own: &Block| {
        let lanes = own.lanes.map_or("-".into(), |lanes| figure(lanes as f64 / own.waves as f64));
        row(
            vec![
                percent(own.executed(), executed),
                count(own.waves),
                count(own.instructions),
                lanes,
            ],
            own.offset,
            own.source.as_deref(),
        )
    };
    let loops = kernel.loops().into_iter().take(top).map(|own| {
        row(vec![percent(own.executed, executed), count(own.passes)], own.offset, own.source)
    });
    let branches = kernel.divergences().into_iter().take(top).map(|own| {
        let share = percent(own.idled as u64, executed.saturating_mul(kernel.wave_size));
        row([share].into_iter().chain(own.lanes.map(figure)).collect(), own.offset, own.source)
    });
    let accesses = kernel.accesses().into_iter().take(top).map(|own| {
        let each = |all: u64| figure(all as f64 / own.executions as f64);
        let figures = vec![
            count(own.executions),
            each(own.transactions),
            each(own.least),
            if own.is_lds { "cycles" } else { "sectors" }.into(),
        ];
        Row {
            aside: Some(own.instruction.clone()),
            ..row(figures, own.offset, own.source.as_deref())
        }
    });
    let mut all: Vec<Table> = vec![
        (
            &["share", "waves", "instructions", "lanes"],
            "hot block",
            hot.into_iter().take(top).map(block).collect(),
        ),
        (&["share", "passes"], "loop", loops.collect()),
        (&["idled", "lanes before", "after"], "divergent branch", branches.collect()),
        (&["executions", "each takes", "least", ""], "access", accesses.collect()),
    ];
    all.retain(|(.., rows)| !rows.is_empty());
    all
}

/// Sentences on the kernels that ran without their probes, and on those that are not shown.
pub fn closing(summary: &Summary, top: usize) -> Vec<String> {
    let skipped = relevant(summary).filter_map(|(name, own)| {
        Some(format!("{} was not probed: {}.", shorten(name, 60), own.reason.as_ref()?))
    });
    let more = measured(summary).len().checked_sub(top).filter(|&more| more > 0);
    skipped
        .take(top.max(crate::DEFAULT_ROWS))
        .chain(more.map(|more| {
            format!("… and {more} more probed kernels (choose with -k, or --top {})", more + top)
        }))
        .collect()
}

pub fn probe(kernel: &ProbedKernel) -> &str {
    kernel.probe.as_deref().unwrap_or_default()
}

/// Sections for a terminal.
pub fn text(summary: &Summary, top: Option<usize>) -> Vec<String> {
    let kernels = top.unwrap_or(DEFAULT_KERNELS);
    let section = |(name, own): (&String, &ProbedKernel)| {
        let mut text =
            paragraph("", &format!("{}, with the probe {}", shorten(name, WIDTH - 24), probe(own)));
        text.extend(sentences(own).iter().map(|sentence| paragraph("  ", sentence)));
        text.extend(
            tables(own, top.unwrap_or(DEFAULT_ROWS))
                .iter()
                .map(|(headings, name, rows)| table(headings, name, rows)),
        );
        text
    };
    let closing = closing(summary, kernels).iter().map(|line| paragraph("", line)).collect();
    measured(summary).into_iter().take(kernels).map(section).chain([closing]).collect()
}

/// Blocks of Markdown.
pub fn markdown(summary: &Summary, top: Option<usize>) -> Vec<String> {
    let (kernels, mut blocks) = (top.unwrap_or(DEFAULT_KERNELS), Vec::new());
    for (name, own) in measured(summary).into_iter().take(kernels) {
        blocks.push(format!(
            "### {}, with the probe {}\n",
            code(&shorten(name, 90)),
            prose(probe(own))
        ));
        blocks.push(
            sentences(own).iter().map(|sentence| format!("- {}\n", prose(sentence))).collect(),
        );
        for (headings, name, rows) in tables(own, top.unwrap_or(DEFAULT_ROWS)) {
            let headings: Vec<_> =
                [&name].into_iter().chain(headings).map(|heading| prose(heading)).collect();
            let cells = |own: Row| {
                let name =
                    code(&[own.name].into_iter().chain(own.aside).collect::<Vec<_>>().join(" "));
                [name].into_iter().chain(own.figures.iter().map(|cell| prose(cell))).collect()
            };
            blocks.push(markdown_table(&headings, 1, rows.into_iter().map(cells)));
        }
    }
    blocks.extend(closing(summary, kernels).iter().map(|line| prose(line) + "\n"));
    blocks
}

/// The key `blocks`.
pub fn blocks_json(summary: &Summary, top: usize) -> Value {
    let rows = measured(summary).into_iter().flat_map(|(name, kernel)| {
        kernel.blocks().map(move |own| {
            let row = json!({ "kernel": name, "offset": own.offset, "instructions": own.instructions, "waves": own.waves, "lanes": own.lanes, "source": own.source });
            (own.executed(), row)
        })
    });
    let mut rows: Vec<_> = rows.collect();
    if rows.len() > top {
        rows.sort_by_key(|(executed, _)| std::cmp::Reverse(*executed));
    }
    rows.into_iter().take(top).map(|(_, row)| row).collect()
}

/// The key `probes`.
pub fn json(summary: &Summary, top: usize) -> Value {
    let kernel = |(name, own): (&String, &ProbedKernel)| {
        let loops = own.loops().into_iter().take(top).map(|own| json!({ "offset": own.offset, "source": own.source, "passes": own.passes, "instructions": own.executed }));
        let branches = own.divergences().into_iter().take(top).map(|own| {
            json!({ "offset": own.offset, "source": own.source, "lanes_before": own.lanes[0], "lanes_after": own.lanes[1], "idled": own.idled })
        });
        let accesses = own.accesses().into_iter().take(top).map(|own| {
            json!({
                "offset": own.offset,
                "source": own.source,
                "instruction": own.instruction,
                "space": if own.is_lds { "lds" } else { "memory" },
                "executions": own.executions,
                "transactions": own.transactions,
                "least_transactions": own.least,
            })
        });
        let lives = own.waves().map(|(lives, places)| {
            json!({ "waves": lives.calls, "min_ns": lives.min, "median_ns": lives.median, "mean_ns": lives.mean(), "max_ns": lives.max, "cus": places })
        });
        json!({
            "kernel": name,
            "probe": own.probe,
            "reason": own.reason,
            "has_unprobed_calls": own.has_unprobed_calls,
            "mix": (own.executed() > 0).then(|| CLASSES.into_iter().zip(own.mix()).collect::<Value>()),
            "loops": loops.collect::<Value>(),
            "branches": branches.collect::<Value>(),
            "accesses": accesses.collect::<Value>(),
            "wave_lives": lives,
        })
    };
    relevant(summary).take(top).map(kernel).collect()
}
