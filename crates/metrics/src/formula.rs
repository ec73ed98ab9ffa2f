//! Formulas, and their syntax.

use std::fmt;
use std::sync::Arc;

/// Deeper than any formula that a person writes, and shallow enough for the stack.
pub(crate) const MAX_DEPTH: usize = 400;

/// What a formula can ask about the GPU.
pub const MACHINE_VALUES: [&str; 12] = [
    "chiplets",
    "cus",
    "clock_mhz",
    "memory_gbps",
    "l2_channels",
    "shader_engines",
    "simds_per_cu",
    "waves_per_cu",
    "wave_size",
    "lds_banks",
    "scalar_caches",
    "pipes",
];

/// What a formula can ask about a dispatch.
pub const LAUNCH_VALUES: [&str; 8] = [
    "duration_ns",
    "grid_size",
    "workgroup_size",
    "lds_bytes",
    "scratch_bytes",
    "vgprs",
    "agprs",
    "sgprs",
];

/// Which instances of a counter are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Channel {
    /// Written `[i]`: the one that the metric is repeated for.
    Each,
    /// Written `[*]`: the sum of all that were recorded.
    All,
    /// Written as its number.
    One(usize),
}

/// A hardware counter.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Counter {
    /// Without its channel.
    pub name: String,
    /// For a counter of the L2 cache's channels.
    pub channel: Option<Channel>,
    /// The level in whose pass it is best read, written after `@`.
    pub pass: Option<String>,
}

impl fmt::Display for Counter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)?;
        match self.channel {
            Some(Channel::Each) => out.write_str("[i]")?,
            Some(Channel::All) => out.write_str("[*]")?,
            Some(Channel::One(number)) => write!(out, "[{number}]")?,
            None => {}
        }
        self.pass.iter().try_for_each(|pass| write!(out, "@{pass}"))
    }
}

/// What a formula is computed from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Input {
    /// What was counted.
    Counter(Counter),
    /// One of [`MACHINE_VALUES`].
    Machine(&'static str),
    /// One of [`LAUNCH_VALUES`].
    Launch(&'static str),
}

impl fmt::Display for Input {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Counter(counter) => counter.fmt(out),
            Self::Machine(name) | Self::Launch(name) => out.write_str(name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
    Mod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    Down,
}

#[derive(Debug)]
pub(crate) enum Node {
    Number(f64),
    Input(Input),
    /// A `let` or another metric. A resolved formula has none.
    Name(String),
    /// Another metric's peak. A resolved formula has none.
    PeakOf(String),
    Rounded(Rounding, Formula),
    Binary(Operator, Formula, Formula),
}

/// An arithmetic expression.
#[derive(Clone, Debug)]
pub struct Formula {
    pub(crate) node: Arc<Node>,
    pub(crate) depth: usize,
    /// How many nodes it has when shared parts are written out.
    pub(crate) size: usize,
}

impl From<Node> for Formula {
    fn from(node: Node) -> Self {
        let (depth, size) = match &node {
            Node::Rounded(_, inner) => (inner.depth, inner.size),
            Node::Binary(_, a, b) => (a.depth.max(b.depth), a.size.saturating_add(b.size)),
            _ => (0, 0),
        };
        Self { node: node.into(), depth: depth + 1, size: size.saturating_add(1) }
    }
}

impl Formula {
    /// Each input once, in the order that they are written.
    pub fn inputs(&self) -> Vec<&Input> {
        let (mut inputs, mut left) = (Vec::new(), vec![self]);
        while let Some(formula) = left.pop() {
            match &*formula.node {
                Node::Input(input) if !inputs.contains(&input) => inputs.push(input),
                Node::Rounded(_, inner) => left.push(inner),
                Node::Binary(_, a, b) => left.extend([b, a]),
                _ => {}
            }
        }
        inputs
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser { rest: text, depth: 0 };
        let formula = parser.sum()?;
        if parser.rest.trim().is_empty() { Ok(formula) } else { Err(parser.expected("+ - * or /")) }
    }
}

/// With only the parentheses that it needs.
impl fmt::Display for Formula {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let binding = |formula: &Self| match *formula.node {
            Node::Binary(Operator::Add | Operator::Subtract, ..) => 0,
            Node::Binary(Operator::Multiply | Operator::Divide, ..) => 1,
            _ => 2,
        };
        let operand = |out: &mut fmt::Formatter, inner: &Self, is_loose: bool| {
            if is_loose { write!(out, "({inner})") } else { inner.fmt(out) }
        };
        match &*self.node {
            Node::Number(number) => number.fmt(out),
            Node::Input(input) => input.fmt(out),
            Node::Name(name) => out.write_str(name),
            Node::PeakOf(id) => write!(out, "peak({id})"),
            Node::Rounded(Rounding::Nearest, inner) => write!(out, "round({inner})"),
            Node::Rounded(Rounding::Down, inner) => write!(out, "floor({inner})"),
            Node::Binary(Operator::Min, a, b) => write!(out, "min({a}, {b})"),
            Node::Binary(Operator::Max, a, b) => write!(out, "max({a}, {b})"),
            Node::Binary(Operator::Mod, a, b) => write!(out, "mod({a}, {b})"),
            Node::Binary(operator, a, b) => {
                operand(out, a, binding(a) < binding(self))?;
                write!(out, " {} ", ["+", "-", "*", "/"][*operator as usize])?;
                let is_sum = *operator == Operator::Add;
                operand(out, b, binding(b) <= binding(self) && !is_sum)
            }
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("expected {what} at the end of the formula"),
            rest => format!("expected {what} at `{}`", &rest[..rest.floor_char_boundary(30)]),
        }
    }

    fn eat(&mut self, symbol: char) -> bool {
        let rest = self.rest.trim_start().strip_prefix(symbol);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<(), String> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn word(&mut self) -> &'a str {
        let is_inside = |letter: char| letter.is_ascii_alphanumeric() || "_.".contains(letter);
        let text = self.rest.trim_start();
        let (word, rest) =
            text.split_at(text.find(|letter| !is_inside(letter)).unwrap_or(text.len()));
        self.rest = rest;
        word
    }

    fn chain(
        &mut self,
        operators: [(char, Operator); 2],
        operand: fn(&mut Self) -> Result<Formula, String>,
    ) -> Result<Formula, String> {
        let mut formula = operand(self)?;
        while let Some((_, operator)) = operators.into_iter().find(|(symbol, _)| self.eat(*symbol))
        {
            formula = Node::Binary(operator, formula, operand(self)?).into();
            if formula.depth > MAX_DEPTH {
                return Err(too_deep());
            }
        }
        Ok(formula)
    }

    fn sum(&mut self) -> Result<Formula, String> {
        self.chain([('+', Operator::Add), ('-', Operator::Subtract)], |parser| {
            parser.chain([('*', Operator::Multiply), ('/', Operator::Divide)], Self::nested)
        })
    }

    fn nested(&mut self) -> Result<Formula, String> {
        self.depth += 1;
        let formula = if self.depth > MAX_DEPTH / 4 { Err(too_deep()) } else { self.operand() };
        self.depth -= 1;
        formula
    }

    fn operand(&mut self) -> Result<Formula, String> {
        if self.eat('-') {
            let zero = Node::Number(0.0).into();
            return Ok(Node::Binary(Operator::Subtract, zero, self.nested()?).into());
        }
        if self.eat('(') {
            let inner = self.sum()?;
            return self.expect(')').map(|()| inner);
        }
        let word = self.word();
        let known = |names: &[&'static str]| names.iter().copied().find(|&name| name == word);
        let node = match word.chars().next() {
            None => return Err(self.expected("a number or a name")),
            Some('0'..='9' | '.') => {
                Node::Number(word.parse().map_err(|_| format!("`{word}` is not a number"))?)
            }
            Some('A'..='Z') => Node::Input(Input::Counter(self.counter(word)?)),
            _ if self.eat('(') => self.call(word)?,
            _ if let Some(name) = known(&MACHINE_VALUES) => Node::Input(Input::Machine(name)),
            _ if let Some(name) = known(&LAUNCH_VALUES) => Node::Input(Input::Launch(name)),
            _ => Node::Name(self.with_channel(word)),
        };
        Ok(node.into())
    }

    fn with_channel(&mut self, name: &str) -> String {
        let Some(rest) = self.rest.strip_prefix("[i]") else { return name.into() };
        self.rest = rest;
        format!("{name}[i]")
    }

    fn counter(&mut self, name: &str) -> Result<Counter, String> {
        let mut channel = None;
        if self.eat('[') {
            channel = Some(match self.word() {
                "i" => Channel::Each,
                "" if self.eat('*') => Channel::All,
                number => {
                    Channel::One(number.parse().map_err(|_| "a channel is i, * or a number")?)
                }
            });
            self.expect(']')?;
        }
        Ok(Counter { name: name.into(), channel, pass: self.eat('@').then(|| self.word().into()) })
    }

    fn call(&mut self, function: &str) -> Result<Node, String> {
        let mut binary = |operator| {
            let first = self.sum()?;
            self.expect(',')?;
            Ok::<_, String>(Node::Binary(operator, first, self.sum()?))
        };
        let node = match function {
            "min" => binary(Operator::Min)?,
            "max" => binary(Operator::Max)?,
            "mod" => binary(Operator::Mod)?,
            "round" => Node::Rounded(Rounding::Nearest, self.sum()?),
            "floor" => Node::Rounded(Rounding::Down, self.sum()?),
            "peak" => Node::PeakOf(self.word().into()),
            _ => {
                return Err(format!(
                    "there is no function {function}, only min, max, mod, round, floor and peak"
                ));
            }
        };
        self.expect(')').map(|()| node)
    }
}

pub(crate) fn too_deep() -> String {
    format!("the formula is past the limit of {MAX_DEPTH} terms in a row or 100 nested parentheses")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_formula_is_shown_with_the_parentheses_that_matter() {
        let shown = |text| Formula::parse(text).unwrap().to_string();
        assert_eq!(shown("((A)+(B*2))/(cus-(1-x.y))"), "(A + B * 2) / (cus - (1 - x.y))");
        assert_eq!(shown("A/(B/C[i])*min(D[*],E@F)"), "A / (B / C[i]) * min(D[*], E@F)");
    }

    #[test]
    fn endless_nesting_is_refused() {
        for text in ["(".repeat(100_000), "-".repeat(100_000), "1+".repeat(100_000) + "1"] {
            assert!(Formula::parse(&text).unwrap_err().contains("limit"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_shown_reads_back(text in r"([-+*/(), é@]|min\(|A|B\[i\]|cus|x|1\.5){0,12}") {
            if let Ok(shown) = Formula::parse(&text).map(|formula| formula.to_string()) {
                prop_assert_eq!(Formula::parse(&shown).unwrap().to_string(), shown);
            }
        }
    }
}
