//! Running the test program once, alone or under `latchprof record`.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use latchprof_inject::Process;
use latchprof_record::{ATTACHED, NO_PC_SAMPLES};
use latchprof_run::Run;
use latchprof_wire::COUNTERS_NEED;
use tempfile::TempDir;

use crate::PROGRAM_ARGUMENT;
use crate::child::{Child, Deadline, Line};
use crate::feature::Feature;
use crate::job::environment_line;
use crate::passes::Passes;
use crate::protocol::{Absent, Gpu, KERNEL, Order, REPLY_PREFIX, Reply, Setup, Survey, Vendor};

/// How the recorder gets into the test program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Launch,
    Attach,
}

impl Way {
    pub fn words(self) -> &'static str {
        match self {
            Self::Launch => "by launch",
            Self::Attach => "by attach",
        }
    }
}

/// A finished recording of the test program.
pub struct Recorded {
    pub run: Run,
    pub gpu: Gpu,
    _directory: TempDir,
}

/// What all trials of one runtime share.
#[derive(Clone, Copy)]
pub struct Trials<'a> {
    pub vendor: Vendor,
    /// The process that the test program is to be like.
    pub job: Option<Process>,
    /// For each trial.
    pub time_limit: Duration,
    pub is_cancelled: &'a AtomicBool,
}

fn next_reply(program: &mut Child) -> Result<Reply> {
    let reply = program.expect(|line| match line {
        Line::Output(text) => serde_json::from_str(text.strip_prefix(REPLY_PREFIX)?).ok(),
        Line::Error(_) => None,
    });
    match reply.context("the test program")? {
        Reply::Absent(cause) => Err(Absent(cause).into()),
        Reply::Failed(cause) => Err(anyhow!(cause)),
        reply => Ok(reply),
    }
}

fn await_ready(program: &mut Child) -> Result<Survey> {
    match next_reply(program)? {
        Reply::Ready(survey) => Ok(survey),
        _ => bail!("the test program answered out of turn"),
    }
}

fn carry_out(program: &mut Child, order: Order) -> Result<()> {
    program.send(&serde_json::to_string(&order)?);
    next_reply(program).map(drop)
}

/// What the GPU or its runtime lacks, if that is why the recording at `path` failed.
fn absence(path: &Path) -> Option<anyhow::Error> {
    let infos = Run::open(path).and_then(|run| run.infos()).ok()?;
    let is_absence =
        |text: &String| [COUNTERS_NEED, NO_PC_SAMPLES].iter().any(|it| text.starts_with(it));
    Some(Absent(infos.into_iter().flat_map(|info| info.warnings).find(is_absence)?).into())
}

impl<'a> Trials<'a> {
    fn deadline(&self) -> Deadline<'a> {
        Deadline::after(self.time_limit, self.is_cancelled)
    }

    /// Starts the test program, after `recorder` if that has any words.
    fn start(
        &self,
        recorder: &[&OsStr],
        model: Option<u64>,
        deadline: Deadline<'a>,
    ) -> Result<(Child<'a>, Survey)> {
        let job = self.job.map(|job| job.0);
        let setup = Setup { vendor: self.vendor, model, job, libraries: Vec::new() };
        let setup = serde_json::to_string(&setup)?;
        let words = [recorder, &[PROGRAM_ARGUMENT, &setup].map(OsStr::new)].concat();
        let mut program = Child::start(&words, deadline)?;
        if let Some(job) = self.job {
            program.send(&environment_line(job)?);
        }
        await_ready(&mut program).map(|survey| (program, survey))
    }

    /// What the runtime has, and where passes with it are remembered.
    pub fn survey(&self) -> Result<(Survey, Option<Passes>)> {
        let (program, survey) = self.start(&[], None, self.deadline())?;
        let passes = Passes::of(self.job.unwrap_or(program.process())).ok().flatten();
        program.finish().context("the test program")?;
        Ok((survey, passes))
    }

    /// Carries out `order` with no recorder.
    pub fn run_alone(&self, model: u64, order: Order) -> Result<()> {
        let (mut program, _) = self.start(&[], Some(model), self.deadline())?;
        carry_out(&mut program, order)?;
        program.finish().context("the test program")
    }

    /// Records `order`, with `feature` on [`KERNEL`] alone.
    pub fn record(
        &self,
        way: Way,
        model: u64,
        order: Order,
        feature: Option<Feature>,
    ) -> Result<Recorded> {
        let options = feature.map(|feature| [feature.options(), vec!["--kernel", KERNEL]].concat());
        self.record_with(way, model, order, &options.unwrap_or_default())
    }

    /// Records `order`, with a feature's `options` if there are any. By attach, the program also
    /// carries it out before and afterwards.
    pub fn record_with(
        &self,
        way: Way,
        model: u64,
        order: Order,
        options: &[&str],
    ) -> Result<Recorded> {
        let directory = TempDir::with_prefix("latchprof-selftest-")
            .context("cannot make a directory for the test's run; set TMPDIR")?;
        let (path, deadline) = (directory.path().join("run"), self.deadline());
        let mut recorder = Vec::from(["record", "--frequency", "0", "--output"].map(OsStr::new));
        recorder.push(path.as_os_str());
        if !options.is_empty() {
            recorder.extend(options.iter().chain(&["--no-selftest"]).map(OsStr::new));
        }
        let launching = [&recorder[..], &["--", "/proc/self/exe"].map(OsStr::new)].concat();
        let before = if way == Way::Launch { &launching[..] } else { &[] };
        let (mut program, survey) = self.start(before, Some(model), deadline)?;
        if way == Way::Attach {
            carry_out(&mut program, order).context("before the attach")?;
            let pid = program.process().to_string();
            let attaching = [&recorder[..], &["--pid", &pid].map(OsStr::new)].concat();
            let mut recorder = Child::start(&attaching, deadline)?;
            let is_attached =
                |line: &Line| matches!(line, Line::Error(text) if text.starts_with(ATTACHED));
            recorder.expect(|line| is_attached(line).then_some(())).context("the recorder")?;
            carry_out(&mut program, order)?;
            recorder
                .terminate()
                .context("the recorder")
                .map_err(|it| absence(&path).unwrap_or(it))?;
            carry_out(&mut program, order).context("after the detach")?;
        } else {
            carry_out(&mut program, order)?;
        }
        program.finish().context("the test program").map_err(|it| absence(&path).unwrap_or(it))?;
        let gpu = survey.gpus.into_iter().find(|gpu| gpu.model == model);
        let gpu = gpu.context("the test program ran on another GPU")?;
        Ok(Recorded { run: Run::open(&path)?, gpu, _directory: directory })
    }
}
