//! Reading the arguments of one call, in whichever binding it was made.

use core::ptr;

use latchprof_wire::message::Envelope;

use super::frees::Moment;
use super::library::{Mpi, Query};
use super::signatures::{Binding, MAX_ARGUMENTS, Signature, Size};

/// The sizes of NCCL's datatypes, by their numbers.
const NCCL_TYPE_BYTES: [u8; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

/// The entry `index` of a list at `address`, unless that is null.
///
/// # Safety
/// The list has that entry.
#[inline]
pub unsafe fn entry<T>(address: u64, index: usize) -> Option<T> {
    let list = ptr::with_exposed_provenance::<T>(address as usize);
    // SAFETY: the caller vouches for it.
    (address != 0).then(|| unsafe { list.wrapping_add(index).read_unaligned() })
}

/// The arguments of a call that the program has made, and for which it answers: whatever the
/// signature says is a pointer is null, or points to what the function expects.
pub struct Arguments<'a> {
    signature: &'a Signature,
    words: &'a [u64; MAX_ARGUMENTS],
    /// Missing for NCCL.
    pub mpi: Option<Mpi>,
}

impl<'a> Arguments<'a> {
    /// `None` if the call is of an MPI that is not known.
    ///
    /// # Safety
    /// The `words` are those of a call with this `signature`, which is beginning or has just returned.
    #[inline]
    pub unsafe fn new(signature: &'a Signature, words: &'a [u64; MAX_ARGUMENTS]) -> Option<Self> {
        let mpi = if signature.binding == Binding::Nccl { None } else { Some(Mpi::loaded()?) };
        Some(Self { signature, words, mpi })
    }

    #[inline]
    fn is_fortran(&self) -> bool {
        self.signature.binding == Binding::Fortran
    }

    #[inline]
    pub fn word(&self, place: u8) -> Option<u64> {
        self.words.get(usize::from(place)).copied()
    }

    /// The entry `index` of the integers that an argument points to.
    #[inline]
    pub fn integer_at(&self, place: u8, index: usize) -> Option<i32> {
        // SAFETY: the signature says that it is such a list, and callers stay within its length.
        unsafe { entry(self.word(place)?, index) }
    }

    #[inline]
    pub fn integer(&self, place: u8) -> Option<i32> {
        if self.is_fortran() { self.integer_at(place, 0) } else { Some(self.word(place)? as i32) }
    }

    /// The entry `index` of the handles that an argument points to, as its binding has them.
    #[inline]
    pub fn handle_at(&self, place: u8, index: usize) -> Option<u64> {
        if self.is_fortran() || self.mpi == Some(Mpi::Mpich) {
            return Some((self.integer_at(place, index)? as u32).into());
        }
        // SAFETY: the signature says that it is such a list, and callers stay within its length.
        unsafe { entry(self.word(place)?, index) }
    }

    /// An argument that is a handle, as its binding has it.
    #[inline]
    pub fn handle(&self, place: u8) -> Option<u64> {
        match self.mpi {
            _ if self.is_fortran() => self.handle_at(place, 0),
            Some(Mpi::Mpich) => Some((self.word(place)? as u32).into()),
            _ => self.word(place),
        }
    }

    /// The C handle of an argument. `convert` is the query for its type.
    ///
    /// # Safety
    /// MPI is initialised.
    #[inline]
    pub unsafe fn c_handle(&self, place: u8, convert: Query) -> Option<u64> {
        match self.mpi.filter(|_| self.is_fortran()) {
            // SAFETY: the caller vouches for it, and the program calls MPI on this thread.
            Some(mpi) => unsafe { mpi.c_handle(convert, self.handle(place)?) },
            None => self.handle(place),
        }
    }

    /// Whether the call succeeded. `result` is what it returned.
    #[inline]
    pub fn has_succeeded(&self, result: u64) -> bool {
        // A call of `mpi_f08` may leave out `ierror`, since an error ends the program as a rule.
        let error = || self.integer_at(self.signature.places.arguments, 0).unwrap_or(0);
        (if self.is_fortran() { error() } else { result as i32 }) == 0
    }

    /// The peer and tag of one `half` of the call.
    #[inline]
    pub fn envelope(&self, half: usize) -> Envelope {
        let places = &self.signature.places;
        let of = |places: &[u8; 2]| self.integer(*places.get(half)?);
        Envelope { peer: of(&places.peer).unwrap_or(-1), tag: of(&places.tag).unwrap_or(0) }
    }

    /// The source and tag in entry `index` of the statuses that the call has just filled in.
    #[inline]
    pub fn status(&self, index: usize) -> Envelope {
        let Some((mpi, address)) = self.mpi.zip(self.word(self.signature.places.status)) else {
            return Envelope::UNKNOWN;
        };
        // SAFETY: callers ask only after success, and only for a request that has ended.
        unsafe { mpi.status(address, index, self.signature.binding) }
    }

    #[inline]
    fn count_at(&self, place: u8, index: usize) -> Option<u64> {
        if !self.signature.is_large {
            return u64::try_from(self.integer_at(place, index)?).ok();
        }
        // SAFETY: the signature says that it is such a list, and callers stay within its length.
        unsafe { entry(self.word(place)?, index) }
    }

    #[inline]
    fn count(&self, place: u8) -> Option<u64> {
        match (self.is_fortran(), self.signature.is_large) {
            (true, _) => self.count_at(place, 0),
            (false, true) => self.word(place),
            (false, false) => u64::try_from(self.word(place)? as i32).ok(),
        }
    }

    /// The size of one `half` of the call, on rank `rank` of `members`.
    ///
    /// # Safety
    /// The call has just succeeded, and `began` is the moment at which it was entered.
    #[inline]
    pub unsafe fn bytes(
        &self,
        size: Size,
        half: usize,
        (rank, members): (u32, u32),
        began: Moment,
    ) -> Option<u64> {
        let places = &self.signature.places;
        let (count, datatype) = (*places.count.get(half)?, *places.datatype.get(half)?);
        let elements = match size {
            Size::Nothing => 0,
            Size::Unknown => return None,
            Size::Count => self.count(count)?,
            Size::ForEach => self.count(count)?.checked_mul(members.into())?,
            Size::OwnCount => self.count_at(count, rank as usize)?,
            Size::SumOfCounts => (0..members as usize)
                .try_fold(0_u64, |sum, member| sum.checked_add(self.count_at(count, member)?))?,
        };
        // With no elements, MPICH accepts a datatype that is not valid.
        if elements == 0 {
            return Some(0);
        }
        let element_bytes = match self.mpi {
            Some(_) if !began.is_still_valid(self.handle(datatype)?) => return None,
            // SAFETY: the call has accepted the datatype, which has not been freed since.
            Some(_) => unsafe { Query::TypeSize.ask(self.c_handle(datatype, Query::TypeF2c)?)? },
            None => (*NCCL_TYPE_BYTES.get(self.integer(datatype)? as usize)?).into(),
        };
        elements.checked_mul(element_bytes)
    }
}
