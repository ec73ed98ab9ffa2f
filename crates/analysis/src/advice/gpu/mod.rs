//! Advice from why the busiest GPU had no work. A job is never faster than that GPU.

mod calls;
mod holdups;
mod launches;
mod recurring;

use latchprof_run::EventKind;
use latchprof_symbols::{Library, is_collective};

use self::recurring::Recurring;
use super::{Advice, Fault};
use crate::{Activity, CallSite, GpuUse, IdleCause, Summary, Timed};

struct Job<'a> {
    summary: &'a Summary,
    gpu: &'a GpuUse,
    idle: Recurring<'a>,
    /// How many processes of one repeat used a GPU. The tables of calls add them all up.
    processes: u64,
}

pub fn advise(summary: &Summary) -> Vec<Advice> {
    let busiest = summary.gpus.iter().max_by_key(|gpu| gpu.split.compute_ns);
    let Some(gpu) = busiest.filter(|gpu| gpu.doubt.is_none()) else { return Vec::new() };
    let with_kernels = summary.each_process.iter().filter(|it| it.kernels > Some((0, u64::MAX)));
    let job = Job {
        summary,
        gpu,
        idle: Recurring::of(gpu, summary.steps.as_ref()),
        processes: (with_kernels.count() / summary.repeats.max(1)).max(1) as u64,
    };
    let is_sure = |advice: &Advice| advice.outweighs_load(summary);
    // The time of the copies themselves is the GPU's, whatever the load on the host.
    let are_exposed =
        |advice: &Advice| gpu.split.exposed_copy_ns.min(advice.cost_ns) > advice.least_ns(summary);
    let copies = job.copies().filter(|advice| is_sure(advice) || are_exposed(advice));
    let synchronisation = job.synchronisation(copies.is_some()).filter(is_sure);
    let launches = job.small_launches(synchronisation.as_ref());
    let of_calls = [job.allocation(), job.communication()].map(|it| it.filter(is_sure));
    let of_places = [job.input(), job.host_wait(), job.host_work()];
    let all = of_places.into_iter().chain([copies, synchronisation, launches]).chain(of_calls);
    all.flatten().collect()
}

impl Job<'_> {
    fn advice(&self, fault: Fault, cost_ns: u64, also_ns: u64) -> Advice {
        Advice::on_host(fault, cost_ns, self.gpu.idle_ns.saturating_add(also_ns), self.summary)
    }

    /// Every rank has the least exposed time of any. The rest of a rank's is its wait for later ones.
    fn communication(&self) -> Option<Advice> {
        let working = self.summary.gpus.iter().filter(|gpu| gpu.split.compute_ns > 0);
        let in_kernels_ns = working.map(|gpu| gpu.split.exposed_communication_ns).min()?;
        let mpi_call = |cause: &IdleCause| match &cause.activity {
            Activity::Call(name) if Library::of_call(name) == Some(Library::Mpi) => {
                Some(name.clone())
            }
            _ => None,
        };
        let in_mpi_ns = self.idle.ns_of(|cause| mpi_call(cause).is_some());
        let (name, site) = if in_mpi_ns > in_kernels_ns {
            let name = self.idle.causes.iter().find_map(mpi_call)?;
            let site = self.summary.call_sites.of(&name).cloned();
            (name, site)
        } else {
            let kernel = self.summary.kernels().iter().find(|row| is_collective(&row.name))?;
            let launchers = self.summary.operators.of_kernel(&kernel.name);
            let site = launchers.and_then(|it| it.source.clone());
            let site = site.map(|code| CallSite { code: Some(code), operator: None });
            let is_rccl = |row: &&Timed| Library::of_call(&row.name) == Some(Library::Rccl);
            let call = self.summary.events[EventKind::ApiCall].iter().find(is_rccl);
            let of_call = || self.summary.call_sites.of(&call?.name).cloned();
            (kernel.name.clone(), site.or_else(of_call))
        };
        let lacks_ranks = self.summary.gpus.len() == 1 && self.summary.ranks.each.is_empty();
        let fault = Fault::ExposedCommunication { name, site, lacks_ranks };
        Some(self.advice(fault, in_kernels_ns.saturating_add(in_mpi_ns), in_kernels_ns))
    }
}
