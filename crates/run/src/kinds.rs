//! The kinds of event, each described once. Analysis, reports and readers go through
//! [`EventKind::ALL`], so they need no list of their own.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::Table;

/// What is known of every event of one kind.
#[derive(Clone, Copy, Debug)]
pub struct KindDescription {
    /// The table of these events, which has `name`, `start_ns` and `duration_ns`. The table's name
    /// is also their key in a report's JSON.
    pub table: Table,
    /// The word for one such event in a report's CSV.
    pub csv_word: &'static str,
    /// The title of their section in a report.
    pub title: &'static str,
    /// The heading of the column that has their names.
    pub name_heading: &'static str,
    /// Whether a GPU counts as busy during one.
    pub is_gpu_work: bool,
    /// What the table's column `bytes` means, if it has one.
    pub bytes: Option<Bytes>,
}

/// What an event did with the bytes that it counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bytes {
    /// The event moved them, so it has a rate.
    Moved,
    /// The event took them or gave them back, so a rate would mean nothing.
    Held,
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident { $($field:ident: $value:expr,)* })*) => {
        /// A kind of thing that happens at some moment, has a name and lasts some time. A report has
        /// a table of each kind, by name. Regions nest and have counts, and are not among these.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum EventKind {
            $($(#[$doc])* $kind,)*
        }

        impl EventKind {
            /// Every kind, in the order of a report.
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            /// What is known of every event of this kind.
            pub const fn description(self) -> KindDescription {
                match self { $(Self::$kind => KindDescription { $($field: $value,)* },)* }
            }
        }
    };
}

kinds! {
    /// An execution of a kernel.
    Kernel {
        table: Table::Kernels,
        csv_word: "kernel",
        title: "Kernels",
        name_heading: "kernel",
        is_gpu_work: true,
        bytes: None,
    }
    /// A call into a GPU runtime or another traced library.
    ApiCall {
        table: Table::ApiCalls,
        csv_word: "api_call",
        title: "API calls",
        name_heading: "call",
        is_gpu_work: false,
        bytes: None,
    }
    /// A copy or fill that a GPU carried out.
    Copy {
        table: Table::Copies,
        csv_word: "copy",
        title: "Copies",
        name_heading: "direction",
        is_gpu_work: true,
        bytes: Some(Bytes::Moved),
    }
    /// A GPU runtime's taking or giving back of memory.
    Allocation {
        table: Table::Allocations,
        csv_word: "allocation",
        title: "Allocations",
        name_heading: "operation",
        is_gpu_work: false,
        bytes: Some(Bytes::Held),
    }
}

impl EventKind {
    /// The table that has the events of this kind.
    pub const fn table(self) -> Table {
        self.description().table
    }

    /// The kind whose events are the rows of `table`, if they are events.
    pub fn of(table: Table) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.table() == table)
    }

    /// The tables of the kinds that keep a GPU busy.
    pub fn gpu_work_tables() -> impl Iterator<Item = Table> {
        Self::ALL.iter().filter(|kind| kind.description().is_gpu_work).map(|kind| kind.table())
    }
}

/// A value for each [`EventKind`], which indexes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PerKind<T>([T; EventKind::ALL.len()]);

impl<T> PerKind<T> {
    /// Each kind with its value, in the order of [`EventKind::ALL`].
    pub fn iter(&self) -> impl Iterator<Item = (EventKind, &T)> {
        EventKind::ALL.iter().copied().zip(&self.0)
    }

    /// The result of `convert` for each kind's value.
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> PerKind<U> {
        PerKind(self.0.map(convert))
    }
}

impl<T> Index<EventKind> for PerKind<T> {
    type Output = T;

    fn index(&self, kind: EventKind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<EventKind> for PerKind<T> {
    fn index_mut(&mut self, kind: EventKind) -> &mut T {
        &mut self.0[kind as usize]
    }
}
