//! Where PyTorch keeps what the agent reads, in bytes from the start of each class.
//! `tests/programs/pytorch/layout.cpp` prints these from a release's headers.

use core::ops::RangeInclusive;

use super::open_calls::Context;
use super::read;

/// The minor numbers of the releases of PyTorch 2 whose layouts are here, and words for them.
pub const KNOWN_MINORS: RangeInclusive<u32> = 4..=16;
pub const KNOWN_RELEASES: &str = "2.4 to 2.16";

/// A `RecordFunction`'s `RecordScope`, and the value that a label has there.
pub const SCOPE: usize = 96;
pub const USER_SCOPE: u8 = 7;
/// A `RecordFunction`'s `inputs_`, less the size of a `std::string`, of which one comes before it.
pub const INPUTS_LESS_STRING: usize = 176;
/// A `ListImpl`'s `list`.
pub const LIST_ITEMS: usize = 16;
/// A tensor with more dimensions keeps its sizes on the heap.
pub const INLINE_SIZES: u16 = 5;

type Start =
    unsafe extern "C" fn(*mut Option<&'static Context>, usize) -> *mut Option<&'static Context>;
type End = unsafe extern "C" fn(usize, Option<&Context>);

/// A `RecordFunctionCallback`.
#[repr(C)]
pub struct Callback {
    start: Start,
    end: End,
    sampling_prob: f64,
    scopes: [bool; 10],
    needs_inputs: bool,
    needs_outputs: bool,
    needs_ids: bool,
}

const _: () =
    assert!(size_of::<Callback>() == 40 && core::mem::offset_of!(Callback, needs_inputs) == 34);

impl Callback {
    /// A callback for every call of every scope, which is shown the inputs.
    pub fn new(start: Start, end: End) -> Self {
        Self {
            start,
            end,
            sampling_prob: 1.0,
            scopes: [true; 10],
            needs_inputs: true,
            needs_outputs: false,
            needs_ids: false,
        }
    }
}

/// One argument of an operator.
#[repr(C)]
pub struct IValue {
    pub payload: u64,
    pub tag: u32,
}

impl IValue {
    pub const TENSOR: u32 = 1;
    pub const DOUBLE: u32 = 3;
    pub const INT: u32 = 5;
}

/// The tags of an [`IValue`] that moved when `UInt` was put in after `Int`.
#[derive(Clone, Copy)]
pub struct Tags {
    pub bool: u32,
    /// `GenericList`.
    pub list: u32,
}

impl Tags {
    pub const WITHOUT_UINT: Self = Self { bool: 9, list: 13 };
    pub const WITH_UINT: Self = Self { bool: 10, list: 14 };

    /// Whether `tag` is that of a number or a `bool`, symbolic or not.
    #[inline]
    pub fn is_scalar(&self, tag: u32) -> bool {
        (IValue::DOUBLE..=self.bool).contains(&tag)
    }
}

/// Where a `TensorImpl` has its shape and its type.
#[derive(Clone, Copy)]
pub struct TensorLayout {
    /// `sizes_and_strides_`, which is the rank, and then the sizes or a pointer to them.
    pub sizes: usize,
    /// `data_type_`, whose number is the `ScalarType`.
    pub data_type: usize,
    /// The bit of `sizes_strides_policy_` that says `CustomSizes`. The one below says `CustomStrides`.
    pub custom_sizes_bit: usize,
}

/// The layouts that the known releases have.
const TENSOR_LAYOUTS: [TensorLayout; 2] = [
    TensorLayout { sizes: 64, data_type: 168, custom_sizes_bit: 1395 },
    TensorLayout { sizes: 56, data_type: 160, custom_sizes_bit: 1331 },
];

impl TensorLayout {
    /// The layout that PyTorch's one undefined tensor has, whose fields are known. The version does
    /// not decide, since a build from between two releases has the number of the later.
    ///
    /// # Safety
    /// `undefined` is the address of that tensor, which has been constructed.
    pub unsafe fn of(undefined: usize) -> Option<Self> {
        /// `ScalarType::Undefined` comes after all the types, of which there are ever more.
        const UNDEFINED_TYPE: RangeInclusive<u16> = 37..=64;
        TENSOR_LAYOUTS.into_iter().find(|layout| {
            // SAFETY: every layout's offsets are within a tensor of any of the others.
            unsafe {
                let [rank, size, _, _, _, _, stride] = read::<[u64; 7]>(undefined + layout.sizes);
                let policy = [layout.custom_sizes_bit - 1, layout.custom_sizes_bit];
                (rank, size, stride) == (1, 0, 1)
                    && UNDEFINED_TYPE.contains(&read(undefined + layout.data_type))
                    && policy.map(|bit| has_bit(undefined, bit)) == [true, false]
            }
        })
    }
}

/// Whether bit number `bit` of an object is set.
///
/// # Safety
/// The object at `address` has that many bits.
#[inline]
pub unsafe fn has_bit(address: usize, bit: usize) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe { read::<u8>(address + bit / 8) >> (bit % 8) & 1 != 0 }
}
