//! Where each version of CPython keeps a thread's frames and their code, in bytes from the start of
//! each structure. `tests/programs/pytorch/python_layout.c` prints these from a version's headers.

/// What a version's frames are.
#[derive(Clone, Copy)]
pub enum Frames {
    /// Each is a `PyFrameObject`, whose `f_lasti` counts steps of so many bytes.
    Objects { bytes_per_step: i32 },
    /// Each is a `_PyInterpreterFrame`, which points into its code's instructions.
    Interpreter {
        /// The frame's `owner`.
        owner: usize,
        /// The code's `co_code_adaptive`.
        instructions: usize,
        /// The code's `_co_firsttraceable`.
        first_traceable: usize,
    },
}

/// The offsets of one version.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The thread state's `frame`, `cframe` or `current_frame`.
    pub current_frame: usize,
    /// If that leads to a `_PyCFrame`, its `current_frame`.
    pub frame_in_cframe: Option<usize>,
    pub frames: Frames,
    /// The frame's `f_back` or `previous`.
    pub previous: usize,
    /// The frame's `f_code` or `f_executable`.
    pub code: usize,
    /// The frame's `f_lasti`, `prev_instr` or `instr_ptr`.
    pub instruction: usize,
    /// The code's `co_filename`.
    pub file: usize,
    /// The code's `co_name`.
    pub name: usize,
    /// The code's `co_firstlineno`.
    pub first_line: usize,
    /// The code's `co_lnotab` or `co_linetable`.
    pub line_table: usize,
    /// The size of a `PyASCIIObject`.
    pub ascii: usize,
    /// The size of a `PyCompactUnicodeObject`.
    pub compact: usize,
}

const PYTHON_3_8: Layout = Layout {
    current_frame: 24,
    frame_in_cframe: None,
    frames: Frames::Objects { bytes_per_step: 1 },
    previous: 24,
    code: 32,
    instruction: 104,
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    ascii: 48,
    compact: 72,
};

const PYTHON_3_10: Layout =
    Layout { frames: Frames::Objects { bytes_per_step: 2 }, instruction: 96, ..PYTHON_3_8 };

const PYTHON_3_11: Layout = Layout {
    current_frame: 56,
    frame_in_cframe: Some(8),
    frames: Frames::Interpreter { owner: 69, instructions: 184, first_traceable: 168 },
    previous: 48,
    instruction: 56,
    file: 112,
    name: 120,
    first_line: 72,
    line_table: 136,
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    frame_in_cframe: Some(0),
    frames: Frames::Interpreter { owner: 70, instructions: 192, first_traceable: 176 },
    previous: 8,
    code: 0,
    first_line: 68,
    ascii: 40,
    compact: 56,
    ..PYTHON_3_11
};

const PYTHON_3_13: Layout = Layout {
    current_frame: 72,
    frame_in_cframe: None,
    frames: Frames::Interpreter { owner: 70, instructions: 200, first_traceable: 184 },
    ..PYTHON_3_12
};

const PYTHON_3_14: Layout = Layout {
    frames: Frames::Interpreter { owner: 74, instructions: 208, first_traceable: 192 },
    ..PYTHON_3_13
};

impl Layout {
    /// The layout of Python 3.`minor`, if it is known.
    pub fn of(minor: u32) -> Option<Self> {
        Some(match minor {
            8 | 9 => PYTHON_3_8,
            10 => PYTHON_3_10,
            11 => PYTHON_3_11,
            12 => PYTHON_3_12,
            13 => PYTHON_3_13,
            14 => PYTHON_3_14,
            _ => return None,
        })
    }
}
