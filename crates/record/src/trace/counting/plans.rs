//! Answering the agent's questions: whether to count on a GPU and with which groups, and in which kernels.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use latchprof_gpu_events::layout::planned_events;
use latchprof_inject::Process;
use latchprof_metrics::Arch;
use latchprof_metrics::groups::Group;
use latchprof_metrics::models::MODELS;
use latchprof_run::{Gpu, Origin, PartWriter};
use latchprof_symbols::is_collective;
use latchprof_wire::{
    COUNTERS_NEED, CountedGpu, CounterBoard, GpuId, GpuPlan, MAX_COUNTED_GPUS, MAX_GROUPS,
    NO_COUNTERS, PlanState, RUNTIME_KERNELS, Verdict,
};

use super::super::devices::Devices;
use super::Counting;
use crate::workers;

enum Answer {
    NotAsked,
    /// The self-test may take seconds, and draining goes on meanwhile.
    Testing(JoinHandle<Result<Vec<Group>, String>>),
    Granted(Vec<Group>),
    Refused,
}

/// What has been decided for the GPUs of one process.
pub struct Plans {
    counting: Counting,
    process: Process,
    answers: [Answer; MAX_COUNTED_GPUS],
    is_cancelled: Arc<AtomicBool>,
}

fn architecture(gpu: &CountedGpu) -> String {
    String::from_utf8_lossy(&gpu.target).trim_end_matches('\0').into()
}

/// Adds to `listed` what the metrics need to know of the GPU.
fn describe(gpu: &CountedGpu, listed: &mut Gpu) {
    listed.name = Some(architecture(gpu));
    listed.clock_mhz = listed.clock_mhz.or((gpu.clock_mhz > 0).then_some(gpu.clock_mhz.into()));
    let figures = [
        ("chip_id", gpu.chip_id),
        ("cus", gpu.cus),
        ("chiplets", gpu.chiplets),
        ("shader_engines", gpu.shader_engines),
    ];
    let known = figures.into_iter().filter(|&(_, figure)| figure > 0);
    listed.hardware.extend(known.map(|(key, figure)| (key.into(), figure.into())));
    // The runtime does not give the memory's bandwidth, but a whole chip of a known model has its maker's.
    let model = MODELS.iter().find(|it| it.chip_ids.contains(&gpu.chip_id) && it.cus == gpu.cus);
    listed.hardware.extend(model.map(|model| ("memory_gbps".into(), model.memory_gbps)));
}

impl Plans {
    pub fn new(counting: Counting, process: Process) -> Self {
        let answers = [const { Answer::NotAsked }; MAX_COUNTED_GPUS];
        Self { counting, process, answers, is_cancelled: Arc::default() }
    }

    /// What is to be done with the kernel that has this `symbol`.
    pub fn verdict(&self, symbol: &str) -> Verdict {
        let is_chosen = match &self.counting.choice {
            Some(choice) => choice(symbol),
            None => !symbol.starts_with(RUNTIME_KERNELS),
        };
        if is_collective(symbol) {
            Verdict::Communicates
        } else if is_chosen {
            Verdict::Wanted
        } else {
            Verdict::Unwanted
        }
    }

    /// Group number `group` of the GPU at this `place` on the board.
    pub fn group(&self, place: u8, group: u8) -> Option<&Group> {
        match self.answers.get(usize::from(place))? {
            Answer::Granted(groups) => groups.get(usize::from(group)),
            _ => None,
        }
    }

    fn begin_test(&self, gpu: CountedGpu, origin: Origin) -> Result<Answer, String> {
        let name = architecture(&gpu);
        let known = || Arch::ALL.map(Arch::name).join(", ");
        let unknown = |_| format!("{COUNTERS_NEED} one of {}, and the GPU is a {name}.", known());
        let arch = name.parse::<Arch>().map_err(unknown)?;
        let Counting { grouping, admission, .. } = self.counting.clone();
        let (process, is_cancelled) = (self.process, self.is_cancelled.clone());
        let test = move || {
            let groups = grouping(arch).map_err(|why| format!("{NO_COUNTERS}: {why}."))?;
            if groups.len() > MAX_GROUPS {
                return Err(format!(
                    "No hardware counters: over {MAX_GROUPS} groups were asked for."
                ));
            }
            if let Some(admission) = admission {
                admission.admit(process, gpu.model, origin, &is_cancelled)?;
            }
            Ok(groups)
        };
        let thread = workers::spawn("selftest", test);
        thread.map(Answer::Testing).map_err(|error| format!("{NO_COUNTERS}: {error}."))
    }

    fn grant(&self, board: &CounterBoard, plan: &GpuPlan, groups: Vec<Group>) -> Answer {
        board.counts_every_launch.store(self.counting.counts_every_launch.into(), Relaxed);
        let events = Vec::from_iter(groups.iter().map(planned_events));
        plan.grant(events.iter().map(Vec::as_slice));
        Answer::Granted(groups)
    }

    /// Answers for each GPU that the agent has described, as far as that can be done at once.
    pub fn answer(&mut self, board: &CounterBoard, devices: &mut Devices, writer: &mut PartWriter) {
        board.heartbeat.fetch_add(1, Relaxed);
        for (place, plan) in board.gpus.iter().enumerate() {
            if plan.state() != PlanState::Asked {
                continue;
            }
            let answer = match std::mem::replace(&mut self.answers[place], Answer::Refused) {
                Answer::NotAsked => self.begin_test(plan.gpu(), writer.info.origin),
                Answer::Testing(test) if test.is_finished() => {
                    let groups = test.join().unwrap_or_else(|it| std::panic::resume_unwind(it));
                    devices.learn_nodes(self.process);
                    let (gpu, listed) = (plan.gpu(), &mut writer.info.gpus);
                    let id = devices.number(GpuId::KfdNode(gpu.node), listed);
                    listed.iter_mut().filter(|it| it.id == id).for_each(|it| describe(&gpu, it));
                    groups.map(|groups| self.grant(board, plan, groups))
                }
                unchanged => Ok(unchanged),
            };
            match answer {
                Ok(answer) => self.answers[place] = answer,
                Err(warning) => {
                    writer.warn(warning);
                    plan.refuse();
                }
            }
        }
    }
}

/// A self-test that is still running has a process and files to clear away.
impl Drop for Plans {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Relaxed);
        for answer in &mut self.answers {
            if let Answer::Testing(test) = std::mem::replace(answer, Answer::Refused) {
                let _ = test.join();
            }
        }
    }
}
