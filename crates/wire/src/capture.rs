//! The steps by which a program makes a graph from the launches that it captures on a stream.

/// One step. Streams, graphs and executable graphs are the runtime's handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum CaptureStep {
    /// Launches on `stream` are captured from now on.
    Began { stream: u64 },
    /// Call number `sequence` has launched a kernel on `stream` without queuing it.
    Launch { stream: u64, sequence: u64, name_key: u64 },
    /// The capture of `stream` has become `graph`.
    Ended { stream: u64, graph: u64 },
    /// `graph` has been made ready to launch, as `executable`.
    Instantiated { graph: u64, executable: u64 },
    /// The graph with this handle, executable or not, is destroyed or has another's nodes.
    Forgotten { handle: u64 },
    /// The order of some graph's nodes has been changed.
    Reordered,
}

impl CaptureStep {
    pub(crate) fn encode(self) -> [u64; 4] {
        match self {
            Self::Began { stream } => [0, stream, 0, 0],
            Self::Launch { stream, sequence, name_key } => [1, stream, sequence, name_key],
            Self::Ended { stream, graph } => [2, stream, graph, 0],
            Self::Instantiated { graph, executable } => [3, graph, executable, 0],
            Self::Forgotten { handle } => [4, handle, 0, 0],
            Self::Reordered => [5, 0, 0, 0],
        }
    }

    pub(crate) fn decode(words: [u64; 4]) -> Option<Self> {
        Some(match words {
            [0, stream, ..] => Self::Began { stream },
            [1, stream, sequence, name_key] => Self::Launch { stream, sequence, name_key },
            [2, stream, graph, _] => Self::Ended { stream, graph },
            [3, graph, executable, _] => Self::Instantiated { graph, executable },
            [4, handle, ..] => Self::Forgotten { handle },
            [5, ..] => Self::Reordered,
            _ => return None,
        })
    }
}
