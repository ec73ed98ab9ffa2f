//! Reading an operator's arguments: the shapes and types of tensors, and the values of scalars.
//!
//! It only reads PyTorch's objects. Asking a tensor for its sizes could throw, or run Python.

use core::mem::MaybeUninit;

use latchprof_wire::{Input, OperatorEvent, mix_key};

use super::keys::Describer;
use super::layout::{INLINE_SIZES, IValue, LIST_ITEMS, TensorLayout, has_bit};
use super::library::Library;
use super::read;
use crate::set_once::SetOnce;
use crate::writer::Output;

/// Like `torch.profiler`, the agent does not describe the items of a longer list.
const MAX_LIST_ITEMS: usize = 30;

const UNCONFIRMED: &str = "PyTorch's operators have no shapes: this build lays out its tensors \
    unlike any release that this latchprof knows.";

/// The layout of tensors, which can be confirmed only once PyTorch's initialisers have run.
static TENSORS: SetOnce<Option<TensorLayout>> = SetOnce::new();

/// The layout of `library`'s tensors, if that is known. It runs in an operator.
#[inline]
fn tensor_layout(library: &Library, out: Output) -> Option<TensorLayout> {
    if TENSORS.get().is_none() {
        // SAFETY: an operator runs, so the library of tensors has been initialised.
        TENSORS.set(unsafe { TensorLayout::of(library.undefined_tensor) });
    }
    let layout = *TENSORS.get()?;
    if layout.is_none() {
        out.arena.warn(UNCONFIRMED);
    }
    layout
}

/// Tells the recorder of a call's inputs, unless it knows them, and returns their key.
///
/// # Safety
/// `record` is the address of a `RecordFunction` of `library` that is in its start callbacks.
#[inline]
pub unsafe fn send(
    library: &Library,
    record: usize,
    name_key: u64,
    describer: Describer,
) -> Option<u64> {
    let tensors = tensor_layout(library, describer.out)?;
    // SAFETY: the field is an `ArrayRef`, whose values live during the start callbacks.
    let arguments = unsafe {
        let [first, count] = read::<[usize; 2]>(record + library.inputs);
        values_at(first, Some(count).filter(|&count| count > 0)?)
    };
    let mut key = name_key;
    // SAFETY: the arguments are PyTorch's own.
    unsafe {
        Reader { library, tensors, put: |word| key = mix_key(key, word) }.arguments(arguments)
    }?;
    let key = key.max(1);
    // SAFETY: the arguments are PyTorch's own.
    describer.once(key, || unsafe { describe((library, tensors), arguments, key, describer) })
}

/// Sends what `key` stands for, and returns whether it could.
///
/// # Safety
/// The `arguments` are those of a call of `library`.
#[cold]
#[inline(never)]
unsafe fn describe(
    (library, tensors): (&Library, TensorLayout),
    arguments: &[IValue],
    key: u64,
    describer: Describer,
) -> bool {
    let (mut words, mut length) = ([MaybeUninit::uninit(); OperatorEvent::MAX_INPUT_WORDS], 0);
    let put = |word| {
        if let Some(cell) = words.get_mut(length) {
            cell.write(word);
        }
        length += 1;
    };
    // SAFETY: the caller vouches for them.
    let is_read = unsafe { Reader { library, tensors, put }.arguments(arguments) }.is_some();
    let Some(words) = words.get(..length).filter(|_| is_read) else { return false };
    // SAFETY: `put` has written that many.
    let words = unsafe { words.assume_init_ref() };
    describer.try_send(OperatorEvent::Inputs { key, words })
}

/// # Safety
/// `count` values begin at `first`, and last for `'a`.
unsafe fn values_at<'a>(first: usize, count: usize) -> &'a [IValue] {
    if count == 0 {
        return &[];
    }
    // SAFETY: the caller vouches for them.
    unsafe { core::slice::from_raw_parts(core::ptr::with_exposed_provenance(first), count) }
}

/// Gives `put` the words of [`OperatorEvent::Inputs`]. Its methods need values of a running call.
struct Reader<'a, P> {
    library: &'a Library,
    tensors: TensorLayout,
    put: P,
}

impl<P: FnMut(u64)> Reader<'_, P> {
    /// Returns `None` if a tensor's shape cannot be read.
    #[inline]
    unsafe fn arguments(&mut self, arguments: &[IValue]) -> Option<()> {
        for value in arguments {
            // SAFETY: the tag says what the value is.
            unsafe {
                match value.tag {
                    IValue::TENSOR => self.tensor(value.payload as usize)?,
                    tag if tag == self.library.tags.list => self.list(value)?,
                    _ => self.scalar_or_other(value),
                }
            }
        }
        Some(())
    }

    /// `tensor` is the address of a `TensorImpl`.
    #[inline]
    unsafe fn tensor(&mut self, tensor: usize) -> Option<()> {
        let TensorLayout { sizes, data_type, custom_sizes_bit } = self.tensors;
        // SAFETY: these are its fields. Even an undefined tensor points to one.
        unsafe {
            if tensor == self.library.undefined_tensor {
                (self.put)(Input::Other.word());
                return Some(());
            }
            // Nested and symbolic tensors, and some subclasses, compute their sizes.
            if has_bit(tensor, custom_sizes_bit) {
                return None;
            }
            let scalar_type = read::<u16>(tensor + data_type);
            let rank = u16::try_from(read::<usize>(tensor + sizes)).ok()?;
            let storage = tensor + sizes + 8;
            let first = if rank <= INLINE_SIZES { storage } else { read(storage) };
            (self.put)(Input::Tensor { scalar_type, rank }.word());
            (0..usize::from(rank)).for_each(|index| (self.put)(read(first + 8 * index)));
        }
        Some(())
    }

    /// `list` has the tag `GenericList`.
    unsafe fn list(&mut self, list: &IValue) -> Option<()> {
        // SAFETY: the payload is a `ListImpl`, whose items are in a `std::vector`. Items of a list
        // of tensors are all tensors.
        unsafe {
            let [first, end] = read::<[usize; 2]>(list.payload as usize + LIST_ITEMS);
            let items = values_at(first, end.wrapping_sub(first) / size_of::<IValue>());
            let described = if items.len() <= MAX_LIST_ITEMS { items } else { &[] };
            let is_scalar = |item: &IValue| self.library.tags.is_scalar(item.tag);
            if items.first().is_none_or(|item| item.tag == IValue::TENSOR)
                && (self.library.functions.is_tensor_list)(list)
            {
                (self.put)(Input::TensorList(described.len() as u16).word());
                for item in described {
                    (item.tag == IValue::TENSOR).then_some(())?;
                    self.tensor(item.payload as usize)?;
                }
            } else if items.len() <= MAX_LIST_ITEMS && items.first().is_none_or(is_scalar) {
                (self.put)(Input::ScalarList(items.len() as u16).word());
                items.iter().for_each(|item| self.scalar_or_other(item));
            } else {
                (self.put)(Input::Other.word());
            }
        }
        Some(())
    }

    #[inline]
    fn scalar_or_other(&mut self, value: &IValue) {
        let tags = &self.library.tags;
        let (input, word) = match value.tag {
            IValue::INT => (Input::Int, Some(value.payload)),
            IValue::DOUBLE => (Input::Double, Some(value.payload)),
            // The other seven bytes of a `bool` are not always set.
            tag if tag == tags.bool => (Input::Bool, Some(value.payload & 1)),
            tag if tags.is_scalar(tag) => (Input::OpaqueScalar, None),
            _ => (Input::Other, None),
        };
        (self.put)(input.word());
        word.into_iter().for_each(&mut self.put);
    }
}
