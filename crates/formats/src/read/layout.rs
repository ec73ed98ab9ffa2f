//! rocprof's tables, known by their columns' names, whether they come as CSV or from SQLite.

use latchprof_run::EventKind;

use super::events::find_kind;

/// What a column holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    KernelName,
    Name,
    Start,
    End,
    Gpu,
    Queue,
    Stream,
    Process,
    Thread,
    Correlation,
    Dispatch,
    GridX,
    GridY,
    GridZ,
    WorkgroupX,
    WorkgroupY,
    WorkgroupZ,
    Lds,
    Scratch,
    Vgprs,
    Agprs,
    Sgprs,
    CounterName,
    CounterValue,
    Domain,
    Direction,
    Source,
    Destination,
    Operation,
    Bytes,
    Address,
    Calls,
    Total,
    Min,
    Max,
    Deviation,
    Node,
    AgentType,
    Clock,
    SampleTime,
    ExecMask,
    Instruction,
    Comment,
    HasIssued,
    InstructionType,
    StallReason,
    WaveCount,
    /// rocprof v1 puts its counters between this and the timestamps.
    CodeObject,
    Ignored,
}

/// Letter case, spaces and punctuation make no difference to a heading.
pub fn plain(heading: &str) -> String {
    heading
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|letter| letter.to_ascii_lowercase())
        .collect()
}

impl Field {
    pub fn named(heading: &str) -> Option<Self> {
        Some(match &*plain(heading) {
            "kernelname" => Self::KernelName,
            "name" | "function" => Self::Name,
            "starttimestamp" | "beginns" => Self::Start,
            "endtimestamp" | "endns" => Self::End,
            "agentid" | "gpuid" | "devid" => Self::Gpu,
            "queueid" => Self::Queue,
            "streamid" => Self::Stream,
            "processid" | "pid" => Self::Process,
            "threadid" | "tid" => Self::Thread,
            "correlationid" => Self::Correlation,
            "dispatchid" | "index" => Self::Dispatch,
            "gridsizex" | "gridsize" | "grd" => Self::GridX,
            "gridsizey" => Self::GridY,
            "gridsizez" => Self::GridZ,
            "workgroupsizex" | "workgroupsize" | "wgr" => Self::WorkgroupX,
            "workgroupsizey" => Self::WorkgroupY,
            "workgroupsizez" => Self::WorkgroupZ,
            "ldsblocksize" | "groupsegmentsize" | "ldsperworkgroup" | "lds" => Self::Lds,
            "scratchsize" | "privatesegmentsize" | "scratchperworkitem" | "scr" => Self::Scratch,
            "vgprcount" | "archvgpr" | "vgpr" => Self::Vgprs,
            "accumvgprcount" | "accumvgpr" => Self::Agprs,
            "sgprcount" | "sgpr" => Self::Sgprs,
            "countername" => Self::CounterName,
            "countervalue" => Self::CounterValue,
            "domain" => Self::Domain,
            "direction" => Self::Direction,
            "sourceagentid" => Self::Source,
            "destinationagentid" => Self::Destination,
            "operation" => Self::Operation,
            "allocationsize" | "bytes" => Self::Bytes,
            "address" => Self::Address,
            "calls" => Self::Calls,
            "totaldurationns" | "durationnsec" => Self::Total,
            "minns" | "minnsec" => Self::Min,
            "maxns" | "maxnsec" => Self::Max,
            "stddev" => Self::Deviation,
            "logicalnodeid" => Self::Node,
            "agenttype" => Self::AgentType,
            "maxengineclkfcompute" => Self::Clock,
            "sampletimestamp" => Self::SampleTime,
            "execmask" => Self::ExecMask,
            "instruction" => Self::Instruction,
            "instructioncomment" => Self::Comment,
            "waveissuedinstruction" => Self::HasIssued,
            "instructiontype" => Self::InstructionType,
            "stallreason" => Self::StallReason,
            "wavecount" => Self::WaveCount,
            "obj" => Self::CodeObject,
            "dispatchns" | "completens" | "durationns" | "" => Self::Ignored,
            "queueindex" | "wavesize" | "fbar" | "sig" => Self::Ignored,
            "kernelid" | "xccindex" | "guid" | "node" => Self::Ignored,
            _ => return None,
        })
    }
}

/// Joining passes numbers the copies of a column, as in `obj_2`.
fn is_field_or_copy(heading: &str) -> bool {
    Field::named(heading.trim_end_matches(|letter: char| letter.is_ascii_digit())).is_some()
}

/// What a table's rows are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    Agents,
    Markers,
    Events(EventKind),
    /// A row for each counter of each kernel.
    Counters,
    /// Rows of counters whose kernels are in another table.
    CountersAlone,
    PcSamples,
    Statistics,
}

impl Rows {
    pub const CALLS: Self = Self::Events(EventKind::ApiCall);
    pub const KERNELS: Self = Self::Events(EventKind::Kernel);

    /// Every sort of table, in the order to read them. Calls come early, to give the other events
    /// their threads.
    pub fn in_reading_order() -> impl Iterator<Item = Self> {
        let events = EventKind::ALL.iter().map(|&kind| Self::Events(kind));
        [Self::Agents, Self::CALLS, Self::Markers]
            .into_iter()
            .chain(events.filter(|&rows| rows != Self::CALLS))
            .chain([Self::Counters, Self::CountersAlone, Self::PcSamples, Self::Statistics])
    }

    /// What a message calls the table.
    pub fn title(self) -> &'static str {
        match self {
            Self::Agents => "Agents",
            Self::Markers => "Markers",
            Self::Events(kind) => kind.description().title,
            Self::Counters | Self::CountersAlone => "Counters",
            Self::PcSamples => "PC samples",
            Self::Statistics => "Statistics",
        }
    }
}

#[derive(Clone)]
pub struct Layout {
    pub headings: Vec<String>,
    /// The columns that are each a counter.
    pub counters: Vec<usize>,
    places: [Option<usize>; Field::Ignored as usize + 1],
}

impl Layout {
    pub fn new(headings: Vec<String>) -> Self {
        let (mut places, mut counters) = ([None; _], Vec::new());
        for (place, heading) in headings.iter().enumerate() {
            match Field::named(heading) {
                Some(field) => _ = places[field as usize].get_or_insert(place),
                None if places[Field::CodeObject as usize].is_some()
                    && places[Field::End as usize].is_none()
                    && !is_field_or_copy(heading) =>
                {
                    counters.push(place)
                }
                None => {}
            }
        }
        Self { headings, counters, places }
    }

    #[inline]
    pub fn place(&self, field: Field) -> Option<usize> {
        self.places[field as usize]
    }

    /// Whether a column of a table of kernels can be a counter.
    pub fn is_counter(&self, place: usize) -> bool {
        self.rows() == Some(Rows::KERNELS) && !is_field_or_copy(&self.headings[place])
    }

    /// For a column that is not a [`Field`].
    pub fn place_of(&self, heading: &str) -> Option<usize> {
        self.headings.iter().position(|known| plain(known) == plain(heading))
    }

    /// The one column that can hold any text.
    pub fn name_place(&self) -> Option<usize> {
        self.place(Field::KernelName).or(self.place(Field::Name)).or(self.place(Field::Instruction))
    }

    pub fn known_columns(&self) -> usize {
        self.places.iter().flatten().count()
    }

    pub fn rows(&self) -> Option<Rows> {
        use Field::*;
        let has_all = |fields: &[Field]| fields.iter().all(|&field| self.place(field).is_some());
        if has_all(&[KernelName, CounterName, CounterValue]) {
            Some(Rows::Counters)
        } else if has_all(&[KernelName, CodeObject]) {
            // rocprof v1 writes no times without `--timestamp on`.
            Some(Rows::KERNELS)
        } else if let Some(kind) = find_kind(|kind| has_all(kind.columns)) {
            Some(Rows::Events(kind))
        } else if has_all(&[SampleTime, Instruction]) {
            Some(Rows::PcSamples)
        } else if has_all(&[Name, Calls, Total]) {
            Some(Rows::Statistics)
        } else if has_all(&[Node, AgentType, Name]) {
            Some(Rows::Agents)
        } else {
            None
        }
    }
}
