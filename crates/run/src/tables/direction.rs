//! The direction of a copy.

/// Where a copy goes from and to. A [`MemoryCopy`](super::MemoryCopy) stores its [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum CopyDirection {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    /// A memset, which has no source.
    Fill,
    /// The runtime or the imported file does not say, or says something that we do not know.
    Unknown,
}

impl CopyDirection {
    /// The text that a run stores and a report shows.
    pub fn name(self) -> &'static str {
        match self {
            Self::HostToHost => "HostToHost",
            Self::HostToDevice => "HostToDevice",
            Self::DeviceToHost => "DeviceToHost",
            Self::DeviceToDevice => "DeviceToDevice",
            Self::Fill => "Fill",
            Self::Unknown => "UnknownDirection",
        }
    }

    /// The direction of a stored copy. Any text that is not a direction's name is `Unknown`.
    pub fn named(name: &str) -> Self {
        [Self::HostToHost, Self::HostToDevice, Self::DeviceToHost, Self::DeviceToDevice, Self::Fill]
            .into_iter()
            .find(|direction| direction.name() == name)
            .unwrap_or(Self::Unknown)
    }
}
