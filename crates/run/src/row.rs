//! Typed rows over untyped columns. In memory every column is a vector of `i64`.

use crate::Name;

/// The cell that stands for a missing value.
pub(crate) const NULL: i64 = i64::MIN;

/// What a column's cells mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// A cell is the number itself.
    Integer,
    /// A cell has the bits of an `f64`.
    Real,
    /// A cell is the number of a [`Name`].
    Text,
}

/// One column of a table's schema.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// The column's name, as files and users know it.
    pub name: &'static str,
    /// What the column's cells mean.
    pub column_type: ColumnType,
    /// Whether a value may be missing.
    pub optional: bool,
}

/// A type that a column can hold.
pub trait Cell: Copy {
    /// The type of a column that holds such values.
    const TYPE: ColumnType;
    /// Whether the type has a value that stands for missing.
    const OPTIONAL: bool = false;

    /// The cell that stores this value.
    fn to_cell(self) -> i64;

    /// The value that a cell stores. Readers have checked that only an optional column has missing
    /// values.
    fn from_cell(cell: i64) -> Self;
}

impl Cell for i64 {
    const TYPE: ColumnType = ColumnType::Integer;

    #[inline]
    fn to_cell(self) -> i64 {
        self.max(NULL + 1)
    }

    #[inline]
    fn from_cell(cell: i64) -> Self {
        cell
    }
}

impl Cell for f64 {
    const TYPE: ColumnType = ColumnType::Real;

    #[inline]
    fn to_cell(self) -> i64 {
        // Negative zero has the bits of a missing value, and the sum makes it positive.
        (self + 0.0).to_bits() as i64
    }

    #[inline]
    fn from_cell(cell: i64) -> Self {
        Self::from_bits(cell as u64)
    }
}

impl Cell for Name {
    const TYPE: ColumnType = ColumnType::Text;

    #[inline]
    fn to_cell(self) -> i64 {
        self.0.into()
    }

    #[inline]
    fn from_cell(cell: i64) -> Self {
        Self(cell as u32)
    }
}

impl<T: Cell> Cell for Option<T> {
    const TYPE: ColumnType = T::TYPE;
    const OPTIONAL: bool = true;

    #[inline]
    fn to_cell(self) -> i64 {
        self.map_or(NULL, T::to_cell)
    }

    #[inline]
    fn from_cell(cell: i64) -> Self {
        (cell != NULL).then(|| T::from_cell(cell))
    }
}

/// Some or all of a table's columns. Declare one with [`row!`](crate::row).
pub trait Row: Sized {
    /// The columns that the row has, in the order of its fields.
    const COLUMNS: &[Column];

    /// Adds a cell to each of `columns`.
    fn append(&self, columns: &mut [Vec<i64>]);

    /// The row at `index` of `columns`.
    fn at(columns: &[Vec<i64>], index: usize) -> Self;

    /// Gives `each` every row of `columns`.
    fn each(columns: &[Vec<i64>], each: impl FnMut(Self));
}

/// Declares a [`Row`] whose fields are named after columns. Reading it decodes those alone.
#[macro_export]
macro_rules! row {
    ($(#[$meta:meta])* $visibility:vis struct $row:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        $visibility struct $row {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $crate::Row for $row {
            const COLUMNS: &[$crate::Column] = &[$($crate::Column {
                name: stringify!($field),
                column_type: <$type as $crate::Cell>::TYPE,
                optional: <$type as $crate::Cell>::OPTIONAL,
            },)*];

            #[inline]
            fn append(&self, columns: &mut [Vec<i64>]) {
                let [$($field,)*] = columns else { unreachable!("a column for each field") };
                $($field.push($crate::Cell::to_cell(self.$field));)*
            }

            #[inline]
            fn at(columns: &[Vec<i64>], index: usize) -> Self {
                let [$($field,)*] = columns else { unreachable!("a column for each field") };
                Self { $($field: $crate::Cell::from_cell($field[index]),)* }
            }

            #[inline(always)]
            fn each(columns: &[Vec<i64>], mut each: impl FnMut(Self)) {
                let row_count = columns[0].len();
                let [$($field,)*] = columns else { unreachable!("a column for each field") };
                // With slices of one known length, the loop checks no bounds.
                $(let $field = &$field[..row_count];)*
                for index in 0..row_count {
                    each(Self { $($field: $crate::Cell::from_cell($field[index]),)* });
                }
            }
        }
    };
}
