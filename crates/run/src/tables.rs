//! The schema. A new optional column or a new table needs no new format version: readers skip what
//! they do not know, and take a column that a file lacks as missing.

mod counted;
mod direction;
mod measures;
mod memory_operation;
mod messages;
mod pc_samples;
mod probes;
mod waits;

pub use self::counted::CountedLaunch;
pub use self::direction::CopyDirection;
pub use self::measures::{INLINED, Measure, MeasureSite, PLACED, REFUSED};
pub use self::memory_operation::MemoryOperation;
pub use self::messages::{Message, Pattern, communicator_text};
pub use self::pc_samples::{ISSUED, PcSample, UNKNOWN_KERNEL};
pub use self::probes::{AccessSite, AlternatingKernel, Block, KernelWork, ProbeTurn, Probed, Wave};
pub use self::waits::{KERNEL_IN_FLIGHT, RUNNING_KERNEL, UNFINISHED_CALL, Unfinished, Wait};
use crate::{Column, Name, Row, row};

/// A row with all of its table's columns.
pub trait TableRow: Row {
    /// The table that holds rows of this type.
    const TABLE: Table;
}

macro_rules! tables {
    ($($table:ident $name:literal $row:ident,)*) => {
        /// One of a run's tables.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Table {
            $(#[doc = concat!("Rows of [`", stringify!($row), "`].")] $table,)*
        }

        impl Table {
            /// Every table.
            pub const ALL: &[Self] = &[$(Self::$table,)*];

            /// The name of the table's directory in a run.
            pub fn name(self) -> &'static str {
                match self { $(Self::$table => $name,)* }
            }

            /// The table with this [`name`](Self::name).
            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|table| table.name() == name)
            }

            /// The table's columns, in the order of its row's fields.
            pub fn columns(self) -> &'static [Column] {
                match self { $(Self::$table => $row::COLUMNS,)* }
            }

            /// Whether the table has a column with this name.
            pub fn has_column(self, name: &str) -> bool {
                self.columns().iter().any(|column| column.name == name)
            }
        }

        $(impl TableRow for $row {
            const TABLE: Table = Table::$table;
        })*
    };
}

tables! {
    Kernels "kernels" Kernel,
    UntimedKernels "untimed_kernels" UntimedKernel,
    ApiCalls "api_calls" ApiCall,
    Copies "copies" MemoryCopy,
    Allocations "allocations" Allocation,
    Messages "messages" Message,
    Callers "callers" Caller,
    Counters "counters" Counter,
    CountedLaunches "counted_launches" CountedLaunch,
    Regions "regions" Region,
    RegionValues "region_values" RegionValue,
    Summaries "summaries" SummaryRow,
    Samples "samples" Sample,
    PythonSamples "python_samples" PythonSample,
    Waits "waits" Wait,
    Unfinished "unfinished" Unfinished,
    Stacks "stacks" Stack,
    Locations "locations" Location,
    Frames "frames" Frame,
    Threads "threads" Thread,
    Probed "probed" Probed,
    Blocks "blocks" Block,
    Accesses "accesses" AccessSite,
    Waves "waves" Wave,
    Work "work" KernelWork,
    ProbeTurns "probe_turns" ProbeTurn,
    AlternatingKernels "alternating_kernels" AlternatingKernel,
    PcSamples "pc_samples" PcSample,
    Measures "measures" Measure,
    MeasureSites "measure_sites" MeasureSite,
}

row! {
    /// The two columns that every table of events or regions has.
    pub struct NamedDuration {
        /// The event's or region's name.
        name: Name,
        /// How long it lasted.
        duration_ns: i64,
    }
}

row! {
    /// One execution of a kernel.
    pub struct Kernel {
        /// The kernel's symbol as the runtime gave it, so usually mangled; or its label from Kokkos.
        name: Name,
        /// When the kernel began on the GPU.
        start_ns: i64,
        /// How long the kernel ran.
        duration_ns: i64,
        /// The id of the GPU that ran the kernel.
        gpu: Option<i64>,
        /// The queue on that GPU.
        queue: Option<i64>,
        /// The thread that launched the kernel.
        thread: Option<i64>,
        /// The correlation id of the call that launched the kernel.
        correlation_id: Option<i64>,
        /// Counts the process's kernels from 1, in the order that they were reported.
        dispatch_id: Option<i64>,
        /// The grid's width, in work-items and not in workgroups.
        grid_x: Option<i64>,
        /// The grid's height, in work-items.
        grid_y: Option<i64>,
        /// The grid's depth, in work-items.
        grid_z: Option<i64>,
        /// A workgroup's width, in work-items.
        workgroup_x: Option<i64>,
        /// A workgroup's height, in work-items.
        workgroup_y: Option<i64>,
        /// A workgroup's depth, in work-items.
        workgroup_z: Option<i64>,
        /// Shared memory that the launch asked for, beyond what the kernel declares.
        dynamic_lds_bytes: Option<i64>,
        /// All the shared memory of a workgroup.
        lds_bytes: Option<i64>,
        /// Private memory for each work-item.
        scratch_bytes: Option<i64>,
        /// Vector registers, or on NVIDIA the registers of a thread.
        vgprs: Option<i64>,
        /// Accumulation registers.
        agprs: Option<i64>,
        /// Scalar registers.
        sgprs: Option<i64>,
        /// The runtime's stream.
        stream: Option<i64>,
        /// For a kernel of a HIP graph, how many of that launch's kernels were queued before it.
        graph_node: Option<i64>,
        /// The kernel's symbol, if its name is a label.
        symbol: Option<Name>,
        /// For a kernel of a graph, the correlation id of the call that was captured as its node.
        captured_by: Option<i64>,
    }
}

row! {
    /// A kernel that was queued, and whose times are not known. The rest is as in [`Kernel`].
    pub struct UntimedKernel {
        /// The kernel's symbol or label.
        name: Name,
        /// When the kernel was put in its queue, if that was seen.
        queued_ns: Option<i64>,
        /// The id of the GPU that the kernel was given to.
        gpu: Option<i64>,
        /// The queue on that GPU.
        queue: Option<i64>,
        /// The thread that launched the kernel.
        thread: Option<i64>,
        /// The correlation id of the call that launched the kernel.
        correlation_id: Option<i64>,
        /// The grid's width, in work-items.
        grid_x: Option<i64>,
        /// The grid's height.
        grid_y: Option<i64>,
        /// The grid's depth.
        grid_z: Option<i64>,
        /// A workgroup's width, in work-items.
        workgroup_x: Option<i64>,
        /// A workgroup's height.
        workgroup_y: Option<i64>,
        /// A workgroup's depth.
        workgroup_z: Option<i64>,
        /// All the shared memory of a workgroup.
        lds_bytes: Option<i64>,
        /// Private memory for each work-item.
        scratch_bytes: Option<i64>,
        /// Vector registers.
        vgprs: Option<i64>,
        /// Accumulation registers.
        agprs: Option<i64>,
        /// Scalar registers.
        sgprs: Option<i64>,
        /// The runtime's stream.
        stream: Option<i64>,
        /// The kernel's place in its graph's launch.
        graph_node: Option<i64>,
        /// The kernel's symbol, if its name is a label.
        symbol: Option<Name>,
    }
}

impl UntimedKernel {
    /// All that `kernel` says but its times.
    pub fn of(kernel: Kernel, queued_ns: Option<i64>) -> Self {
        macro_rules! keeping {
            ($($column:ident)*) => { Self { queued_ns, $($column: kernel.$column,)* } };
        }
        keeping!(name gpu queue thread correlation_id grid_x grid_y grid_z workgroup_x workgroup_y
            workgroup_z lds_bytes scratch_bytes vgprs agprs sgprs stream graph_node symbol)
    }
}

impl Kernel {
    /// The work-items in the whole grid, over the axes that are known.
    pub fn grid_size(&self) -> Option<i64> {
        [self.grid_x, self.grid_y, self.grid_z].into_iter().flatten().reduce(i64::saturating_mul)
    }

    /// The work-items in a workgroup, over the axes that are known.
    pub fn workgroup_size(&self) -> Option<i64> {
        let axes = [self.workgroup_x, self.workgroup_y, self.workgroup_z];
        axes.into_iter().flatten().reduce(i64::saturating_mul)
    }
}

row! {
    /// One call into a GPU runtime.
    pub struct ApiCall {
        /// The function that was called.
        name: Name,
        /// When the call was entered.
        start_ns: i64,
        /// How long the call took to return.
        duration_ns: i64,
        /// The calling thread.
        thread: Option<i64>,
        /// Ties the call to the work that it caused. It is unique in the part.
        correlation_id: Option<i64>,
        /// The part of the call's time that it spent in other traced calls, if any.
        nested_ns: Option<i64>,
        /// The [`Caller`] that made the call, where a trace has Python's frames.
        caller_id: Option<i64>,
    }
}

row! {
    /// One copy or fill that a GPU carried out.
    pub struct MemoryCopy {
        /// The name of the copy's [`CopyDirection`].
        name: Name,
        /// When the copy began.
        start_ns: i64,
        /// How long the copy took.
        duration_ns: i64,
        /// The id of the GPU that the copy kept busy.
        gpu: Option<i64>,
        /// The queue on that GPU.
        queue: Option<i64>,
        /// The thread that asked for the copy.
        thread: Option<i64>,
        /// The correlation id of the call that asked for the copy.
        correlation_id: Option<i64>,
        /// How many bytes were copied or filled.
        bytes: Option<i64>,
        /// 1 if the host's side of the copy is known to be pageable memory, and 0 if it is pinned.
        is_pageable: Option<i64>,
    }
}

row! {
    /// Memory that a GPU runtime took or gave back.
    pub struct Allocation {
        /// The name of a [`MemoryOperation`], or from an import another, such as `ScratchAllocate`.
        name: Name,
        /// When the operation began.
        start_ns: i64,
        /// How long the operation took.
        duration_ns: i64,
        /// The id of the GPU that has the memory.
        gpu: Option<i64>,
        /// The thread that asked for the operation.
        thread: Option<i64>,
        /// The correlation id of the call that asked for the operation.
        correlation_id: Option<i64>,
        /// The size of the memory.
        bytes: Option<i64>,
        /// The memory's address in the process, or the handle of memory that has none.
        address: Option<i64>,
        /// The handle of the memory that is being mapped.
        handle: Option<i64>,
        /// The [`Caller`] that asked for the memory.
        caller_id: Option<i64>,
    }
}

row! {
    /// A place in the program that made a call, such as one that allocated GPU memory.
    pub struct Caller {
        /// The place's id, which is unique in the part.
        caller_id: i64,
        /// The demangled name of the function that it is in.
        function: Name,
        /// The source file.
        file: Option<Name>,
        /// The line in the source file.
        line: Option<i64>,
    }
}

row! {
    /// What one hardware counter counted in one kernel. Several rows for the pair add up.
    pub struct Counter {
        /// The kernel's symbol.
        name: Name,
        /// The [`Kernel::dispatch_id`] of the execution that was counted.
        dispatch_id: Option<i64>,
        /// The id of the GPU that ran the kernel.
        gpu: Option<i64>,
        /// The hardware counter's name.
        counter: Name,
        /// The count.
        value: f64,
    }
}

row! {
    /// One pass through a part of the program that it marked. A mark lasts no time.
    pub struct Region {
        /// The region's name, as the program gave it.
        name: Name,
        /// When the region was entered. PAPI's files do not have that.
        start_ns: Option<i64>,
        /// How long the region lasted.
        duration_ns: i64,
        /// The thread that entered the region.
        thread: Option<i64>,
        /// Identifies this pass within the part, if any other row refers to it.
        region_id: Option<i64>,
        /// The `region_id` of the pass around this one.
        parent_id: Option<i64>,
        /// Present if the row is the sum of this many passes, as are its values.
        instances: Option<i64>,
        /// 1 if this is a call of one of PyTorch's operators, and not a label.
        is_operator: Option<i64>,
        /// The shapes of an operator's inputs, in JSON, as PyTorch's `Input Dims`: `[[8, 64], []]`.
        input_dims: Option<Name>,
        /// The inputs' types, in JSON, as PyTorch's `Input type`: `["float", "Scalar"]`.
        input_types: Option<Name>,
        /// The inputs that are scalars or lists of them, in JSON, as PyTorch's `Concrete Inputs`.
        input_values: Option<Name>,
        /// The [`Caller`] that is the line of Python which called an operator.
        caller_id: Option<i64>,
    }
}

row! {
    /// What one event counted in one [`Region`].
    pub struct RegionValue {
        /// The region's name.
        name: Name,
        /// The [`Region::region_id`] of the pass that was counted.
        region_id: i64,
        /// The event's name.
        event: Name,
        /// Which of the readings within the region this is, from 1. The final value has none.
        read: Option<i64>,
        /// The count since the region began, or an instant event's reading.
        value: i64,
    }
}

row! {
    /// Another tool's summary of rows that are not themselves in the run.
    pub struct SummaryRow {
        /// The name of the table that the summarised rows would be in.
        table_name: Name,
        /// The name that the summarised rows share.
        name: Name,
        /// How many rows are summarised.
        calls: i64,
        /// The sum of the rows' durations.
        total_ns: Option<i64>,
        /// The shortest of the durations.
        min_ns: Option<i64>,
        /// The longest of the durations.
        max_ns: Option<i64>,
        /// The sample standard deviation of the durations.
        stddev_ns: Option<f64>,
    }
}

row! {
    /// Where a thread was at one moment of its processor time.
    pub struct Sample {
        /// When the sample was taken.
        time_ns: i64,
        /// The thread that was sampled.
        thread: i64,
        /// The innermost [`Stack`] node of the thread's call stack.
        stack_id: i64,
    }
}

/// The module of each [`Location`] that is a line of Python.
pub const PYTHON_MODULE: &str = "[python]";

row! {
    /// Where a thread was in its Python code at one moment, whether it ran or waited.
    pub struct PythonSample {
        /// When the sample was taken.
        time_ns: i64,
        /// The wall time that the sample stands for.
        duration_ns: i64,
        /// The thread that was sampled.
        thread: i64,
        /// The innermost [`Stack`] node of the thread's Python stack.
        stack_id: i64,
        /// 1 if the thread was on a processor or ready for one, and otherwise 0.
        is_running: i64,
        /// 1 if the thread was on a processor, which makes this a fair draw from its CPU time.
        is_on_cpu: Option<i64>,
    }
}

/// The function of a [`Frame`] that stands for Python callers which changed while they were read.
pub const UNSURE_CALLERS: &str = "[unsure callers]";
/// The function of a [`Frame`] that stands for a Python stack which could not be read.
pub const UNREAD_PYTHON: &str = "[Python that was not read]";

/// The function of a [`Frame`] that stands for native callers which could not be found.
pub const CUT_CALLERS: &str = "[callers cut off]";

row! {
    /// A node in the tree of sampled call stacks.
    pub struct Stack {
        /// The node's id, which is unique in the part and above its parent's.
        stack_id: i64,
        /// The caller's node.
        parent_id: Option<i64>,
        /// The [`Location`] that the call had reached.
        location_id: i64,
    }
}

row! {
    /// An instruction in a program or library.
    pub struct Location {
        /// The location's id, which is unique in the part.
        location_id: i64,
        /// The file's path, if the code came from a file.
        module: Option<Name>,
        /// The address as `addr2line` takes it. For a caller, it is within the call instruction.
        address: Option<i64>,
    }
}

row! {
    /// A function that a [`Location`] is in. There are several where calls were inlined.
    pub struct Frame {
        /// The [`Location`] that is in this function.
        location_id: i64,
        /// How many inlined functions lie within this one, so 0 for the innermost.
        depth: i64,
        /// The function's demangled name.
        function: Name,
        /// The source file.
        file: Option<Name>,
        /// The line in the source file.
        line: Option<i64>,
        /// At depth 0, the imported function that the location calls.
        callee: Option<Name>,
    }
}

row! {
    /// A thread's name. The last row for a thread holds.
    pub struct Thread {
        /// The thread's id.
        thread: i64,
        /// The name that the program gave the thread.
        name: Name,
    }
}
