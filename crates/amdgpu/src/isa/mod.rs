//! Instructions, decoded from the tables in `tables/`.

mod access;
mod instruction;
mod meaning;
mod registers;
pub(crate) mod tables;
mod text;
mod work;

pub use access::{Access, Operation, Space};
pub use instruction::Instruction;
pub use meaning::{Class, Role};
pub(crate) use registers::{EXEC, LITERAL, Named, RegisterSet, VECTOR};
pub use tables::all_mnemonics;
pub use work::{Amount, Arithmetic};
