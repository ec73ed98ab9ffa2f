//! AQL packets, as in `hsa.h` and `hsa_ext_amd.h`.

/// The type in the header of a slot that holds no packet.
pub const TYPE_INVALID: u8 = 1;

const TYPE_VENDOR: u8 = 0;
const TYPE_DISPATCH: u8 = 2;
const TYPE_BARRIER_AND: u8 = 3;
const TYPE_BARRIER_OR: u8 = 5;
const FORMAT_PM4: u8 = 1;
const FORMAT_BARRIER_VALUE: u8 = 2;
/// The header of the one command that a PM4 packet holds itself.
const PM4_INDIRECT_BUFFER: u64 = 0xc002_3f00;

/// The 64 bytes of a packet.
pub type Words = [u64; 8];

/// A packet without the scopes of its fences, which ROCr widens when it lends scratch to a dispatch.
pub fn without_fences(mut words: Words) -> Words {
    words[0] &= !(0b1111 << 9);
    words
}

/// The address of a signal, or zero for none.
pub type Handle = u64;

#[derive(Debug, PartialEq)]
pub struct Packet {
    pub work: Work,
    pub completion: Handle,
}

#[derive(Debug, PartialEq)]
pub enum Work {
    Dispatch(Dispatch),
    /// Waits until all of the signals are zero.
    BarrierAnd([Handle; 5]),
    /// Waits until one of the signals is zero.
    BarrierOr([Handle; 5]),
    BarrierValue(Handle, Condition),
    /// Commands in the hardware's own format. They invalidate caches, and work counters and samples.
    Pm4(IndirectBuffer),
}

#[derive(Debug, PartialEq)]
pub struct IndirectBuffer {
    pub address: u64,
    pub words: u32,
}

#[derive(Debug, PartialEq)]
pub struct Dispatch {
    pub workgroup_size: [u16; 3],
    /// In work-items.
    pub grid_size: [u32; 3],
    /// Bytes of scratch for each work-item.
    pub private_segment_size: u32,
    /// Bytes of LDS for each workgroup.
    pub group_segment_size: u32,
    /// The address of the kernel descriptor.
    pub kernel_object: u64,
    pub kernarg_address: u64,
}

#[derive(Debug, PartialEq)]
pub struct Condition {
    mask: i64,
    comparison: Comparison,
    value: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    GreaterOrEqual,
}

impl Condition {
    pub fn holds(&self, signal_value: i64) -> bool {
        let masked = signal_value & self.mask;
        match self.comparison {
            Comparison::Equal => masked == self.value,
            Comparison::NotEqual => masked != self.value,
            Comparison::Less => masked < self.value,
            Comparison::GreaterOrEqual => masked >= self.value,
        }
    }
}

impl Packet {
    /// `None` if the packet is of no kind that is simulated.
    pub fn decode(words: &Words) -> Option<Self> {
        use Comparison::*;
        let [kind, _, vendor_format, ..] = words[0].to_le_bytes();
        let [_, dependencies @ .., _, completion] = *words;
        let work = match (kind, vendor_format) {
            (TYPE_DISPATCH, _) => Work::Dispatch(Dispatch {
                workgroup_size: [words[0] >> 32, words[0] >> 48, words[1]].map(|size| size as u16),
                grid_size: [words[1] >> 32, words[2], words[2] >> 32].map(|size| size as u32),
                private_segment_size: words[3] as u32,
                group_segment_size: (words[3] >> 32) as u32,
                kernel_object: words[4],
                kernarg_address: words[5],
            }),
            (TYPE_BARRIER_AND, _) => Work::BarrierAnd(dependencies),
            (TYPE_BARRIER_OR, _) => Work::BarrierOr(dependencies),
            (TYPE_VENDOR, FORMAT_BARRIER_VALUE) => {
                let comparison =
                    *[Equal, NotEqual, Less, GreaterOrEqual].get(words[4] as u32 as usize)?;
                Work::BarrierValue(
                    words[1],
                    Condition { value: words[2] as i64, mask: words[3] as i64, comparison },
                )
            }
            (TYPE_VENDOR, FORMAT_PM4) if words[0] >> 32 == PM4_INDIRECT_BUFFER => {
                Work::Pm4(IndirectBuffer { address: words[1], words: words[2] as u32 & 0xf_ffff })
            }
            _ => return None,
        };
        Some(Self { work, completion })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dispatch_has_each_field_in_its_place() {
        let words = [0x0002_0001_0003_1502, 4 << 32 | 3, 6 << 32 | 5, 8 << 32 | 7, 9, 10, 0, 11];
        let work = Work::Dispatch(Dispatch {
            workgroup_size: [1, 2, 3],
            grid_size: [4, 5, 6],
            private_segment_size: 7,
            group_segment_size: 8,
            kernel_object: 9,
            kernarg_address: 10,
        });
        assert_eq!(Packet::decode(&words), Some(Packet { work, completion: 11 }));
    }

    #[test]
    fn a_barrier_value_compares_after_masking() {
        let results = |comparison| match Packet::decode(&[2 << 16, 64, 5, 0xf, comparison, 0, 0, 0])
            .unwrap()
            .work
        {
            Work::BarrierValue(64, condition) => {
                [0x14, 0x15, 0x16].map(|value| condition.holds(value))
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(results(0), [false, true, false]);
        assert_eq!(results(1), [true, false, true]);
        assert_eq!(results(2), [true, false, false]);
        assert_eq!(results(3), [false, true, true]);
    }

    #[test]
    fn what_is_not_simulated_is_refused() {
        let (agent_dispatch, unknown_format) = (4, 9 << 16);
        assert_eq!(Packet::decode(&[agent_dispatch, 0, 0, 0, 0, 0, 0, 0]), None);
        assert_eq!(Packet::decode(&[unknown_format, 0, 0, 0, 0, 0, 0, 0]), None);
        assert_eq!(Packet::decode(&[2 << 16, 0, 0, 0, 4, 0, 0, 0]), None);
    }
}
