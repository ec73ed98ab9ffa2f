//! Tables of functions out of the vendors' libraries.

/// Declares a table of functions, whose `of` finds them with a function that gives a symbol's
/// address. Each returns a status, where 0 is success. Old libraries may lack the `optional` ones.
macro_rules! function_table {
    ($table:ident { $($field:ident: $symbol:literal ($($argument:ty),*),)* } optional { $($newer:ident: $newer_symbol:literal ($($newer_argument:ty),*),)* }) => {
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> u32,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> u32>,)*
        }

        impl $table {
            fn of(find: impl Fn(&core::ffi::CStr) -> Option<u64>) -> Option<Self> {
                // SAFETY: the table gives each symbol the signature that its vendor's header has.
                unsafe {
                    Some(Self {
                        $($field: core::mem::transmute_copy(&find($symbol)?),)*
                        $($newer: core::mem::transmute_copy(&find($newer_symbol).unwrap_or(0)),)*
                    })
                }
            }
        }
    };
}
pub(crate) use function_table;
