//! rocprofv3's `results.json`.

use std::borrow::Cow;

use latchprof_run::tables::Kernel;
use latchprof_run::{EventKind, Gpu, Name, Table};
use rustc_hash::FxHashMap;

use super::error::{Result, RowError};
use super::events::{self, Fields, Times, find_kind, is_marker_domain};
use super::json::Json;
use super::layout::Field;
use super::omissions::Reason;
use super::pc_samples::{JsonSamples, KernelEntry};
use super::rocprofv3_records::*;
use super::sink::{Sink, Subject};
use crate::vocabulary::AGENT_KEYS;

pub const KEY: &str = "rocprofiler-sdk-tool";
const GPU_AGENT: i64 = 2;

/// What one process's records refer to.
#[derive(Default)]
struct Lookups {
    agents: FxHashMap<u64, i64>,
    /// Each has its name and registers.
    symbols: FxHashMap<u64, Kernel>,
    kinds: Vec<Kind>,
    messages: FxHashMap<i64, String>,
    counters: FxHashMap<u64, String>,
    pc_samples: JsonSamples,
}

fn signed(time: Option<u64>) -> Option<i64> {
    time.map(u64::cast_signed)
}

/// A record, with the names and numbers that it refers to.
struct Resolved<'a> {
    record: Record,
    operation: &'a str,
    agents: &'a FxHashMap<u64, i64>,
}

impl Fields for Resolved<'_> {
    fn has(&self, field: Field) -> bool {
        matches!(field, Field::Start | Field::End)
    }

    #[inline]
    fn integer(&self, field: Field) -> Result<Option<i64>, RowError> {
        let agent = |id: Option<Handle>| self.agents.get(&id?.handle).copied();
        Ok(match field {
            Field::Thread => self.record.thread_id,
            Field::Correlation => self.record.correlation_id.internal,
            Field::Bytes => self.record.bytes,
            Field::Stream => self.record.stream_id.map(|id| id.handle as i64),
            Field::Gpu => agent(self.record.agent_id),
            Field::Source => agent(self.record.src_agent_id),
            Field::Destination => agent(self.record.dst_agent_id),
            _ => None,
        })
    }

    #[inline]
    fn text(&self, field: Field) -> Option<Cow<'_, str>> {
        matches!(field, Field::Name | Field::Operation).then_some(self.operation.into())
    }
}

impl Lookups {
    /// Takes the value of `key`, if it is a lookup.
    fn read(&mut self, json: &mut Json, key: &str, sink: &mut Sink) -> Result<()> {
        match key {
            "metadata" => {
                let Metadata { node, pid, init_time, fini_time, command } = json.value()?;
                let info = sink.info();
                (info.pid, info.command) = (pid, command);
                info.host = node.hostname.unwrap_or(std::mem::take(&mut info.host));
                sink.lifetime(init_time, fini_time);
                Ok(())
            }
            "agents" => json.records(|agent: Agent| {
                let id =
                    agent.logical_node_id.or(agent.node_id).unwrap_or(self.agents.len() as i64);
                self.agents.insert(agent.id.handle, id);
                if agent.r#type == Some(GPU_AGENT) {
                    let figure = |(theirs, ours): (&str, &str)| {
                        Some((ours.into(), agent.more.get(&theirs.to_ascii_lowercase())?.as_f64()?))
                    };
                    let hardware = AGENT_KEYS.into_iter().filter_map(figure).collect();
                    let (name, clock_mhz) = (agent.name, agent.max_engine_clk_fcompute);
                    sink.gpus
                        .insert(0, Gpu { id, name, clock_mhz, hardware, ..Default::default() });
                }
            }),
            "kernel_symbols" => {
                let mut places = 0..;
                json.records(|symbol: Symbol| {
                    let name = Some(&symbol.formatted_kernel_name)
                        .filter(|name| !name.is_empty())
                        .unwrap_or(&symbol.kernel_name);
                    let (vgprs, agprs, sgprs) =
                        (symbol.arch_vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count);
                    let id = symbol.kernel_id.or(places.next()).unwrap_or_default();
                    let (name, code_object) = (sink.name(name), symbol.code_object_id);
                    let address = symbol.kernel_address["handle"].as_u64();
                    self.pc_samples.kernels.insert(id, KernelEntry { name, code_object, address });
                    self.symbols
                        .insert(id, Kernel { name, vgprs, agprs, sgprs, ..Default::default() });
                })
            }
            "code_objects" => json.records(|object| self.pc_samples.add_object(object)),
            "counters" => json.records(|counter: CounterInfo| {
                _ = self.counters.insert(counter.id.handle, counter.name)
            }),
            "strings" => json.members(|json, key| match key {
                "buffer_records" => json.records(|kind| self.kinds.push(kind)),
                "pc_sample_instructions" => {
                    json.records(|text| self.pc_samples.instructions.push(text))
                }
                "pc_sample_comments" => json.records(|text| self.pc_samples.comments.push(text)),
                "marker_api" => json.records(|message: Message| {
                    _ = self.messages.insert(message.key, message.value)
                }),
                _ => json.skip(),
            }),
            _ => json.skip(),
        }
    }

    /// All but its times.
    #[inline]
    fn kernel(&self, dispatch: &Dispatch, sink: &mut Sink) -> Kernel {
        let info = &dispatch.dispatch_info;
        let unnamed = || Kernel {
            name: sink.name(&format!("kernel {}", info.kernel_id)),
            ..Default::default()
        };
        Kernel {
            gpu: self.agents.get(&info.agent_id.handle).copied(),
            queue: info.queue_id.map(|id| id.handle as i64),
            stream: dispatch.stream_id.map(|id| id.handle as i64),
            thread: dispatch.thread_id,
            correlation_id: dispatch.correlation_id.internal,
            dispatch_id: info.dispatch_id,
            grid_x: info.grid_size.x,
            grid_y: info.grid_size.y,
            grid_z: info.grid_size.z,
            workgroup_x: info.workgroup_size.x,
            workgroup_y: info.workgroup_size.y,
            workgroup_z: info.workgroup_size.z,
            lds_bytes: info.group_segment_size,
            scratch_bytes: info.private_segment_size,
            ..self.symbols.get(&info.kernel_id).copied().unwrap_or_else(unnamed)
        }
    }

    /// Adds a record of `kind`, or a marker if there is no kind.
    #[inline]
    fn add(&self, kind: Option<EventKind>, record: Record, sink: &mut Sink) {
        let operations = self.kinds.get(record.kind).map_or(&[][..], |kind| &kind.operations);
        let operation = operations.get(record.operation as usize).map_or("unknown", String::as_str);
        let times = Times {
            start_ns: signed(record.start_timestamp),
            end_ns: signed(record.end_timestamp),
        };
        let Some(interval) = sink.times(operation, times.start_ns, times.end_ns) else { return };
        if let Some(kind) = kind {
            let resolved = Resolved { record, operation, agents: &self.agents };
            events::add(kind, &resolved, times, sink).expect("serde has checked every number");
        } else {
            let message = record.correlation_id.internal.and_then(|id| self.messages.get(&id));
            sink.range(message.map_or(operation, String::as_str), interval, record.thread_id);
        }
    }

    /// Kernels with counters go into `counted`, as they may be among the traced ones too.
    fn read_records(
        &mut self,
        json: &mut Json,
        counted: &mut Vec<Counting>,
        sink: &mut Sink,
    ) -> Result<()> {
        json.members(|json, list| match list {
            "kernel_dispatch" => json.numeric_records(|dispatch: Dispatch| {
                let kernel = self.kernel(&dispatch, sink);
                self.pc_samples.note_dispatch(kernel.dispatch_id, dispatch.dispatch_info.kernel_id);
                sink.timed_kernel(
                    kernel,
                    signed(dispatch.start_timestamp),
                    signed(dispatch.end_timestamp),
                );
            }),
            "counter_collection" => {
                json.records(|Counted { dispatch_data, thread_id, records }| {
                    let kernel = Kernel { thread: thread_id, ..self.kernel(&dispatch_data, sink) };
                    for Count { counter_id, value } in records {
                        sink.counter(
                            &kernel,
                            self.counters.get(&counter_id.handle).map_or("unknown", String::as_str),
                            value,
                        );
                    }
                    counted.push(match dispatch_data.end_timestamp {
                        None | Some(0) => Counting::Untimed(kernel.name),
                        end_ns => {
                            Counting::Timed(Box::new(kernel), dispatch_data.start_timestamp, end_ns)
                        }
                    });
                })
            }
            "pc_sample_host_trap" | "pc_sample_stochastic" => json.records(|sample| {
                if self.pc_samples.add(sample, &self.agents, sink).is_none() {
                    sink.omissions.add(Reason::UnreadRecord, &format!("{list} records"), 1);
                }
            }),
            _ if list.ends_with("_api") => {
                let kind = (!is_marker_domain(list)).then_some(EventKind::ApiCall);
                json.numeric_records(|record| self.add(kind, record, sink))
            }
            _ if let Some(kind) =
                find_kind(|kind| kind.domains.contains(&&*list.to_uppercase())) =>
            {
                json.numeric_records(|record| self.add(Some(kind), record, sink))
            }
            // These only say when a correlation id was last used.
            _ if list.ends_with("retirement") => json.skip(),
            _ => json.skip_counting().map(|count| {
                sink.omissions.add(Reason::UnreadRecord, &format!("{list} records"), count)
            }),
        })
    }
}

enum Counting {
    Timed(Box<Kernel>, Option<u64>, Option<u64>),
    Untimed(Name),
}

fn is_records(key: &str) -> bool {
    matches!(key, "callback_records" | "buffer_records")
}

/// Calls `each` at the object of process number `wanted`.
fn revisit(
    mut json: Json,
    wanted: usize,
    mut each: impl FnMut(&mut Json) -> Result<()>,
) -> Result<()> {
    processes(&mut json, |json, index| if index == wanted { each(json) } else { json.skip() })
}

fn processes(json: &mut Json, mut each: impl FnMut(&mut Json, usize) -> Result<()>) -> Result<()> {
    let mut count = 0;
    json.members(|json, key| match (key, json.peek()?) {
        (KEY, Some(b'{')) => each(json, 0),
        (KEY, _) => json.elements(|json| {
            count += 1;
            each(json, count - 1)
        }),
        _ => json.skip(),
    })
}

/// The file is opened again if its records come before their names, as when its keys were sorted.
pub fn read<'a>(open: impl Fn() -> Result<Json<'a>>, sink: &mut Sink) -> Result<()> {
    processes(&mut open()?, |json, index| {
        sink.next_process();
        let (mut lookups, mut counted, mut postponed) =
            (Lookups::default(), Vec::new(), Vec::new());
        let mut awaited = vec!["agents", "strings", "kernel_symbols"];
        let mut result = json.members(|json, key| {
            awaited.retain(|&awaited| awaited != key);
            if is_records(key) && awaited.is_empty() && !lookups.pc_samples.awaits_code_objects() {
                return lookups.read_records(json, &mut counted, sink);
            }
            postponed.extend(is_records(key).then(|| key.to_owned()));
            lookups.read(json, key, sink)
        });
        if !postponed.is_empty() && result.is_ok() {
            result = revisit(open()?, index, |json| {
                json.members(|json, key| {
                    if postponed.iter().any(|late| late == key) {
                        lookups.read_records(json, &mut counted, sink)
                    } else {
                        json.skip()
                    }
                })
            });
        }
        if !sink.has(Subject::Table(Table::Kernels)) {
            counted.into_iter().for_each(|counting| match counting {
                Counting::Untimed(name) => sink.untimed_kernel(name),
                Counting::Timed(kernel, start_ns, end_ns) => {
                    sink.timed_kernel(*kernel, signed(start_ns), signed(end_ns))
                }
            });
        }
        result
    })
}
