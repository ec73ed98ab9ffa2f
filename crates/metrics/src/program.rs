//! Evaluating a formula over many dispatches at once. A missing value is NaN.

use crate::formula::{Formula, Input, Node, Operator, Rounding};

/// Where an input's values come from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// One value for all dispatches.
    Constant(f64),
    /// A column, by the caller's number for it.
    Column(usize),
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Push(Source),
    Round(Rounding),
    Apply(Operator),
    ApplyConstant(Operator, f64),
}

/// A formula whose inputs have been found.
#[derive(Clone, Debug)]
pub struct Program(Vec<Step>);

/// Room for a [`Program`] to work in.
#[derive(Default)]
pub struct Stack(Vec<Vec<f64>>);

#[inline(always)]
fn combine(operator: Operator, left: &mut [f64], right: impl Iterator<Item = f64>) {
    let pairs = left.iter_mut().zip(right);
    match operator {
        Operator::Add => pairs.for_each(|(a, b)| *a += b),
        Operator::Subtract => pairs.for_each(|(a, b)| *a -= b),
        Operator::Multiply => pairs.for_each(|(a, b)| *a *= b),
        Operator::Divide => pairs.for_each(|(a, b)| *a /= if b == 0.0 { f64::NAN } else { b }),
        // The standard minimum and maximum would hide a missing value.
        Operator::Min => pairs.for_each(|(a, b)| *a = if *a < b || a.is_nan() { *a } else { b }),
        Operator::Max => pairs.for_each(|(a, b)| *a = if *a > b || a.is_nan() { *a } else { b }),
        Operator::Mod => pairs.for_each(|(a, b)| *a = a.rem_euclid(b)),
    }
}

impl Program {
    /// `None` if `find` lacks one of its inputs.
    pub fn new(formula: &Formula, find: impl Fn(&Input) -> Option<Source>) -> Option<Self> {
        let mut program = Self(Vec::with_capacity(formula.size));
        program.add(formula, &find).map(|()| program)
    }

    fn add(&mut self, formula: &Formula, find: &impl Fn(&Input) -> Option<Source>) -> Option<()> {
        let step = match &*formula.node {
            Node::Number(number) => Step::Push(Source::Constant(*number)),
            Node::Input(input) => Step::Push(find(input)?),
            Node::Name(_) | Node::PeakOf(_) => unreachable!("the catalogue resolves names"),
            Node::Rounded(rounding, inner) => {
                self.add(inner, find)?;
                Step::Round(*rounding)
            }
            Node::Binary(operator, left, right) => {
                self.add(left, find)?;
                self.add(right, find)?;
                match self.0.pop_if(|last| matches!(last, Step::Push(Source::Constant(_)))) {
                    Some(Step::Push(Source::Constant(right))) => {
                        Step::ApplyConstant(*operator, right)
                    }
                    _ => Step::Apply(*operator),
                }
            }
        };
        self.0.push(step);
        Some(())
    }

    /// The values for `rows` dispatches. `load` fills a slice with a column's values for them.
    pub fn run<'a>(
        &self,
        rows: usize,
        stack: &'a mut Stack,
        mut load: impl FnMut(usize, &mut [f64]),
    ) -> &'a mut [f64] {
        let (stack, mut height) = (&mut stack.0, 0);
        for &step in &self.0 {
            match step {
                Step::Push(source) => {
                    stack.resize_with(stack.len().max(height + 1), Vec::new);
                    stack[height].resize(rows, 0.0);
                    match source {
                        Source::Constant(value) => stack[height].fill(value),
                        Source::Column(column) => load(column, &mut stack[height]),
                    }
                    height += 1;
                }
                Step::Round(rounding) => stack[height - 1].iter_mut().for_each(|value| {
                    *value = match rounding {
                        Rounding::Nearest => value.round_ties_even(),
                        Rounding::Down => value.floor(),
                    }
                }),
                Step::Apply(operator) => {
                    height -= 1;
                    let (left, right) = stack.split_at_mut(height);
                    combine(operator, &mut left[height - 1], right[0].iter().copied());
                }
                Step::ApplyConstant(operator, right) => {
                    combine(operator, &mut stack[height - 1], std::iter::repeat(right))
                }
            }
        }
        &mut stack[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<Option<f64>> {
        let formula = Formula::parse(text).unwrap();
        let program = Program::new(&formula, |_| Some(Source::Column(0))).unwrap();
        let mut stack = Stack::default();
        let values =
            program.run(3, &mut stack, |_, out| out.copy_from_slice(&[0.0, 5.0, f64::NAN]));
        values.iter().map(|value| (!value.is_nan()).then_some(*value)).collect()
    }

    #[test]
    fn arithmetic_has_its_usual_order() {
        assert_eq!(values("1 + A * 2 - 6 / 3 - -1"), [Some(0.0), Some(10.0), None]);
        assert_eq!(values("round(A / 2) + floor(A / 3) * mod(A, 3)"), [Some(0.0), Some(4.0), None]);
    }

    #[test]
    fn what_is_undefined_or_missing_stays_missing() {
        assert_eq!(values("10 / A"), [None, Some(2.0), None]);
        assert_eq!(values("min(A, 1) + max(2, A)"), [Some(2.0), Some(6.0), None]);
        assert_eq!(values("min(1, 1 / A)"), [None, Some(0.2), None]);
    }
}
