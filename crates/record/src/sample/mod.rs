//! CPU stack samples of every thread, taken by the kernel and unwound here.

mod binding;
mod breakpoint;
mod budget;
mod buffer;
mod clock_event;
mod coverage;
mod drain;
mod events;
mod lasting;
mod namer;
mod one_sample;
mod per_processor;
mod per_thread;
mod process_state;
mod processes;
mod records;
mod stacks;
mod stitching;
mod switches;
mod thread_samples;
mod waiting;

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use latchprof_inject::Process;
use latchprof_run::Origin;

pub use self::breakpoint::Breakpoint;
use self::drain::Drain;
pub use self::events::{Events, cause as why_no_samples};
use self::namer::Namer;
pub use self::one_sample::OneSample;
use self::processes::Processes;
use self::records::Record;
pub use self::switches::{Scheduled, Switches};
use crate::Options;
use crate::python::PythonSampler;
use crate::store::{Part, Store};
use crate::waits::WaitSampler;
use crate::workers::spawn;

pub struct Sampler {
    drain: Drain,
    unwinder: JoinHandle<Processes>,
    namer: Namer,
    python: Option<PythonSampler>,
    waits: WaitSampler,
    root: Arc<Part>,
}

impl Sampler {
    pub fn start(
        mut events: Events,
        (target, others): (Process, &[Process]),
        root: &Arc<Part>,
        store: &Arc<Store>,
        options: &Options,
    ) -> io::Result<Self> {
        let mut surveys = Vec::new();
        if store.template.origin == Origin::Attach {
            let survey = |&process| Record { time_ns: i64::MIN, ..Record::survey(process) };
            surveys.extend([target].iter().chain(others).map(survey));
        } else {
            events.launched(target);
        }
        let (waits, link) = WaitSampler::start(
            store.template.start_ns,
            events.period(),
            !options.no_python,
            root.clone(),
        )?;
        surveys.iter().filter_map(Record::news).for_each(|news| _ = link.news.send(news));
        let (drain, batches) = Drain::start(events, link, store.only)?;
        let (namer, to_name) = Namer::start()?;
        let python = options
            .sample_period
            .filter(|_| !options.no_python)
            .map(|period| PythonSampler::start(period, options.flight));
        let (python, to_python) = python.transpose()?.unzip();
        let mut processes = Processes::new(target, root.clone(), store.clone(), to_name, to_python);
        let watermark = store.watermark();
        let unwinder = spawn("unwind", move || {
            surveys.into_iter().for_each(|survey| processes.take(survey));
            while let Some(batch) = batches.next() {
                batch.records.into_iter().for_each(|record| processes.take(record));
                // A live stack is of use only just after a sample.
                if batches.is_caught_up() && processes.read_further() {
                    batches.hurry();
                }
                processes.catch_up(batch.until_ns);
                watermark.advance(batch.until_ns);
            }
            processes.write_all();
            processes
        })?;
        Ok(Self { drain, unwinder, namer, python, waits, root: root.clone() })
    }

    /// Takes the last samples. Dropping the result waits until they are all named.
    pub fn stop(self) -> impl Sized {
        self.waits.finish();
        let events = self.drain.finish();
        let mut processes =
            self.unwinder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        processes.to_python = None;
        self.python.into_iter().for_each(PythonSampler::finish);
        if events.may_hide_a_loss() {
            processes.count_the_rest_as_lost(events.used_ns());
        }
        processes.check_coverage(events.used_ns());
        if let Some(warning) = events.unsampled_warning() {
            self.root.writer().warn(warning);
        }
        (processes, self.namer)
    }
}
