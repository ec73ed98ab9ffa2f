//! The text of an NVTX or ROCTx range, in which PyTorch's `emit_nvtx` describes its operators.

use latchprof_run::tables::Region;

use super::sink::Sink;

/// What PyTorch puts after a name, as in `aten::mm, seq = 3, op_id = 9, sizes = [[2, 3], [3, 4]]`.
const SEQUENCE: &str = ", seq = ";
const SIZES: &str = ", sizes = ";
const INPUT_IDS: &str = ", input_op_ids = ";
const ADDITIONS: [&str; 4] = [SEQUENCE, ", op_id = ", SIZES, INPUT_IDS];

#[derive(Debug, PartialEq)]
struct Label<'a> {
    name: &'a str,
    is_operator: bool,
    input_dims: Option<&'a str>,
}

impl<'a> Label<'a> {
    fn parse(text: &'a str) -> Self {
        let additions = text
            .find(", ")
            .and_then(|_| ADDITIONS.iter().filter_map(|addition| text.find(addition)).min());
        let (name, additions) = text.split_at(additions.unwrap_or(text.len()));
        // PyTorch numbers the program's own labels too, but gives them no place in autograd's
        // sequence. FSDP's labels are spelled as operators are.
        let is_qualified = name.contains("::") && !name.starts_with("FSDP::");
        let is_operator = name.starts_with("aten::")
            || additions.contains(SEQUENCE)
            || is_qualified && !additions.is_empty();
        let sizes = additions.split_once(SIZES).map(|(_, rest)| rest);
        let input_dims =
            sizes.map(|rest| rest.split_once(INPUT_IDS).map_or(rest, |(dims, _)| dims));
        Self { name, is_operator, input_dims: input_dims.filter(|_| is_operator) }
    }
}

/// Adds a pass of the region or operator that a range with this `text` stands for.
pub fn add_range(text: &str, times: (i64, i64), thread: Option<i64>, sink: &mut Sink) {
    let Label { name, is_operator, input_dims } = Label::parse(text);
    let region = Region {
        name: sink.name(name),
        start_ns: Some(times.0),
        duration_ns: times.1,
        thread,
        is_operator: is_operator.then_some(1),
        input_dims: input_dims.map(|dims| sink.name(dims)),
        ..Region::default()
    };
    sink.region(region);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pytorch_s_numbers_are_not_part_of_a_name() {
        for (text, name, is_operator, input_dims) in [
            ("solve, level 2", "solve, level 2", false, None),
            ("Solver::step", "Solver::step", false, None),
            ("forward, op_id = 7, sizes = []", "forward", false, None),
            ("FSDP::pre_forward (block), op_id = 3", "FSDP::pre_forward (block)", false, None),
            ("aten::view", "aten::view", true, None),
            ("c10d::allreduce_, op_id = 4", "c10d::allreduce_", true, None),
            ("MmBackward0, seq = 1, op_id = 2", "MmBackward0", true, None),
            (
                "aten::mm, op_id = 9, sizes = [[2, 3], [3, 4]], input_op_ids = [(1,0), (2,0)]",
                "aten::mm",
                true,
                Some("[[2, 3], [3, 4]]"),
            ),
        ] {
            assert_eq!(Label::parse(text), Label { name, is_operator, input_dims });
        }
    }
}
