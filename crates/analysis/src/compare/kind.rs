//! The kinds of row that a comparison has.

use latchprof_run::Table;

/// What a row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs)]
pub enum Kind {
    Kernel,
    ApiCall,
    Copy,
    Region,
    Function,
}

impl Kind {
    pub(super) const ALL: [Self; 5] =
        [Self::Kernel, Self::ApiCall, Self::Copy, Self::Region, Self::Function];

    /// Its word in prose, in the plural.
    pub fn plural(self) -> &'static str {
        ["kernels", "API calls", "copies", "regions", "CPU functions"][self as usize]
    }

    pub(super) fn of(table: Table) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.table() == Some(table))
    }

    /// The table that has its calls. A function has only samples.
    pub(super) fn table(self) -> Option<Table> {
        match self {
            Self::Kernel => Some(Table::Kernels),
            Self::ApiCall => Some(Table::ApiCalls),
            Self::Copy => Some(Table::Copies),
            Self::Region => Some(Table::Regions),
            Self::Function => None,
        }
    }
}
