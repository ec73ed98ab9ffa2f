//! The schema. A new optional column or a new table needs no new format version: readers skip what
//! they do not know, and take a column that a file lacks as missing.

mod direction;
mod probes;

pub use self::direction::CopyDirection;
pub use self::probes::{AccessSite, Block, Probed, Wave};
use crate::{Column, Name, Row, row};

/// A row with all of its table's columns.
pub trait TableRow: Row {
    /// Its table.
    const TABLE: Table;
}

macro_rules! tables {
    ($($table:ident $name:literal $row:ident,)*) => {
        /// A kind of row.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Table {
            $(#[doc = concat!("Rows of [`", stringify!($row), "`].")] $table,)*
        }

        impl Table {
            /// Every table.
            pub const ALL: &[Self] = &[$(Self::$table,)*];

            /// Its directory in a run.
            pub fn name(self) -> &'static str {
                match self { $(Self::$table => $name,)* }
            }

            /// The table with this [`name`](Self::name).
            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|table| table.name() == name)
            }

            /// Its schema.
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
    ApiCalls "api_calls" ApiCall,
    Copies "copies" MemoryCopy,
    Allocations "allocations" Allocation,
    Counters "counters" Counter,
    Regions "regions" Region,
    RegionValues "region_values" RegionValue,
    Summaries "summaries" SummaryRow,
    Samples "samples" Sample,
    PythonSamples "python_samples" PythonSample,
    Stacks "stacks" Stack,
    Locations "locations" Location,
    Frames "frames" Frame,
    Threads "threads" Thread,
    Probed "probed" Probed,
    Blocks "blocks" Block,
    Accesses "accesses" AccessSite,
    Waves "waves" Wave,
}

row! {
    /// One execution of a kernel.
    pub struct Kernel {
        /// As the runtime gave it, so usually mangled.
        name: Name,
        /// When it began on the GPU.
        start_ns: i64,
        /// How long it ran.
        duration_ns: i64,
        /// The device.
        gpu: Option<i64>,
        /// The queue on that device.
        queue: Option<i64>,
        /// The thread that launched it.
        thread: Option<i64>,
        /// That of the call that launched it.
        correlation_id: Option<i64>,
        /// Counts the process's kernels from 1, in the order that they were reported.
        dispatch_id: Option<i64>,
        /// Work-items, not workgroups.
        grid_x: Option<i64>,
        /// Likewise.
        grid_y: Option<i64>,
        /// Likewise.
        grid_z: Option<i64>,
        /// Work-items in a workgroup.
        workgroup_x: Option<i64>,
        /// Likewise.
        workgroup_y: Option<i64>,
        /// Likewise.
        workgroup_z: Option<i64>,
        /// Shared memory that the launch asked for, beyond what the kernel declares.
        dynamic_lds_bytes: Option<i64>,
        /// All its shared memory.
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
        /// The function.
        name: Name,
        /// When it was entered.
        start_ns: i64,
        /// How long until it returned.
        duration_ns: i64,
        /// The calling thread.
        thread: Option<i64>,
        /// Unique in the part.
        correlation_id: Option<i64>,
        /// The part of its time that it spent in other traced calls, if any.
        nested_ns: Option<i64>,
    }
}

row! {
    /// One copy or fill that a GPU carried out.
    pub struct MemoryCopy {
        /// Its direction.
        name: Name,
        /// When it began.
        start_ns: i64,
        /// How long it took.
        duration_ns: i64,
        /// The device.
        gpu: Option<i64>,
        /// The queue on that device.
        queue: Option<i64>,
        /// The thread that asked for it.
        thread: Option<i64>,
        /// That of the call that asked for it.
        correlation_id: Option<i64>,
        /// Its size.
        bytes: Option<i64>,
    }
}

row! {
    /// Memory that a GPU runtime took or gave back.
    pub struct Allocation {
        /// The operation, such as `Allocate`, `Free`, `VmemAllocate` or `ScratchAllocate`.
        name: Name,
        /// When it began.
        start_ns: i64,
        /// How long it took.
        duration_ns: i64,
        /// The device.
        gpu: Option<i64>,
        /// The thread that asked for it.
        thread: Option<i64>,
        /// That of the call that asked for it.
        correlation_id: Option<i64>,
        /// Its size.
        bytes: Option<i64>,
        /// Where it is, in the process.
        address: Option<i64>,
    }
}

row! {
    /// What one hardware counter counted in one kernel. Several rows for the pair add up.
    pub struct Counter {
        /// The kernel.
        name: Name,
        /// Its place among the process's kernels.
        dispatch_id: Option<i64>,
        /// The device.
        gpu: Option<i64>,
        /// The counter.
        counter: Name,
        /// The count.
        value: f64,
    }
}

row! {
    /// One pass through a part of the program that it marked. A mark lasts no time.
    pub struct Region {
        /// As the program gave it.
        name: Name,
        /// When it was entered. PAPI does not keep that.
        start_ns: Option<i64>,
        /// How long until it was left.
        duration_ns: i64,
        /// The thread that entered it.
        thread: Option<i64>,
        /// Unique in the part, if anything refers to it.
        region_id: Option<i64>,
        /// The region around it.
        parent_id: Option<i64>,
        /// Present if the row is the sum of this many passes, as are its values.
        instances: Option<i64>,
    }
}

row! {
    /// What one event counted in one [`Region`].
    pub struct RegionValue {
        /// The region's.
        name: Name,
        /// The region.
        region_id: i64,
        /// The event.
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
        /// The name of the table that they would be in.
        table_name: Name,
        /// Their name.
        name: Name,
        /// How many there were.
        calls: i64,
        /// The sum of their durations.
        total_ns: Option<i64>,
        /// The shortest.
        min_ns: Option<i64>,
        /// The longest.
        max_ns: Option<i64>,
        /// The sample standard deviation.
        stddev_ns: Option<f64>,
    }
}

row! {
    /// Where a thread was at one moment of its processor time.
    pub struct Sample {
        /// The moment.
        time_ns: i64,
        /// The thread.
        thread: i64,
        /// Its innermost [`Stack`] node.
        stack_id: i64,
    }
}

/// The module of each [`Location`] that is a line of Python.
pub const PYTHON_MODULE: &str = "[python]";

row! {
    /// Where a thread was in its Python code at one moment, whether it ran or waited.
    pub struct PythonSample {
        /// The moment.
        time_ns: i64,
        /// The wall time that it stands for.
        duration_ns: i64,
        /// The thread.
        thread: i64,
        /// Its innermost [`Stack`] node.
        stack_id: i64,
        /// 1 if it was on a processor or ready for one, and otherwise 0.
        is_running: i64,
        /// 1 if it was on one, which makes this a fair draw from its CPU time, and otherwise 0.
        is_on_cpu: Option<i64>,
    }
}

/// The function of a [`Frame`] that stands for Python callers which changed while they were read.
pub const UNSURE_CALLERS: &str = "[unsure callers]";

/// The function of a [`Frame`] that stands for native callers which could not be found.
pub const CUT_CALLERS: &str = "[callers cut off]";

row! {
    /// A node in the tree of sampled call stacks.
    pub struct Stack {
        /// Unique in the part, and above its parent's.
        stack_id: i64,
        /// The caller's node.
        parent_id: Option<i64>,
        /// Its [`Location`].
        location_id: i64,
    }
}

row! {
    /// An instruction in a program or library.
    pub struct Location {
        /// Unique in the part.
        location_id: i64,
        /// The file's path, if the code came from a file.
        module: Option<Name>,
        /// As the file numbers it, so as `addr2line` takes it. For a caller, it is within the call.
        address: Option<i64>,
    }
}

row! {
    /// A function that a [`Location`] is in. There are several where calls were inlined.
    pub struct Frame {
        /// The location.
        location_id: i64,
        /// 0 for the innermost function.
        depth: i64,
        /// Demangled.
        function: Name,
        /// The source file.
        file: Option<Name>,
        /// The line in it.
        line: Option<i64>,
    }
}

row! {
    /// A thread's name. The last row for a thread holds.
    pub struct Thread {
        /// Its id.
        thread: i64,
        /// Its name.
        name: Name,
    }
}
