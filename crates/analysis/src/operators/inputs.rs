//! The shapes, types and scalar values with which an operator was called.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The arguments of an operator, each at its place in the operator's schema.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Inputs {
    /// The arguments' shapes in JSON, with no spaces: `[[8,64],[]]`.
    dims: String,
    /// PyTorch's word for each argument's type, such as `c10::BFloat16` or `Scalar`.
    pub types: Vec<String>,
    /// The text of each argument that is a scalar or a list of them. It is kept only for the
    /// operators whose amount of work depends on such arguments.
    pub values: Vec<String>,
}

/// The sizes of a tensor, unless `dims` is some other argument.
fn sizes(dims: &Value) -> Option<Vec<f64>> {
    let sizes = dims.as_array().filter(|sizes| !sizes.is_empty())?;
    sizes.iter().map(|size| Some(size.as_u64()? as f64)).collect()
}

/// A type's short name, and the bytes in one of its elements.
fn element(type_name: &str) -> Option<(&'static str, f64)> {
    Some(match type_name.trim_start_matches("c10::") {
        "double" => ("fp64", 8.0),
        "float" => ("fp32", 4.0),
        "Half" => ("fp16", 2.0),
        "BFloat16" => ("bf16", 2.0),
        "long int" | "long" => ("int64", 8.0),
        "int" => ("int32", 4.0),
        "short int" | "short" => ("int16", 2.0),
        "signed char" => ("int8", 1.0),
        "unsigned char" => ("uint8", 1.0),
        "bool" => ("bool", 1.0),
        other if other.starts_with("Float8_") => ("fp8", 1.0),
        _ => return None,
    })
}

impl Inputs {
    /// From the columns of a run. `None` if the shapes are not a list in JSON.
    pub fn parse(dims: &str, types: Option<&str>, values: Option<&str>) -> Option<Self> {
        let dims = Value::Array(serde_json::from_str(dims).ok()?).to_string();
        let texts = |list: Option<&str>| serde_json::from_str(list?).ok();
        let [types, values] = [types, values].map(|list| texts(list).unwrap_or_default());
        Some(Self { dims, types, values })
    }

    /// A list with the shape of each argument. That of a scalar is empty.
    pub fn dims(&self) -> Value {
        serde_json::from_str(&self.dims).unwrap_or_default()
    }

    /// The sizes of the tensor at `place`.
    pub(super) fn tensor(&self, place: usize) -> Option<Vec<f64>> {
        sizes(self.dims().get(place)?)
    }

    /// The bytes in an element of the tensor at `place`.
    pub(super) fn element_bytes(&self, place: usize) -> Option<f64> {
        Some(element(self.types.get(place)?)?.1)
    }

    /// The argument at `place`, which is a number, a truth value or a list of either.
    pub(super) fn numbers(&self, place: usize) -> Option<Vec<f64>> {
        let number = |text: &str| match text.trim() {
            "True" => Some(1.0),
            "False" => Some(0.0),
            digits => digits.parse().ok(),
        };
        self.values.get(place)?.trim_matches(['[', ']']).split(',').map(number).collect()
    }
}

/// Like `bf16 141x512, 2 of 512`: the type of the first tensor, and the shape of each.
impl Display for Inputs {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let shape = |dims: &Value| match sizes(dims) {
            Some(sizes) => Some(Vec::from_iter(sizes.iter().map(f64::to_string)).join("x")),
            None => match dims.as_array()?.len() {
                0 => None,
                1 => Some("a list of 1".into()),
                many => Some(format!("{many} tensors")),
            },
        };
        let dims = self.dims();
        let shapes = Vec::from_iter(dims.as_array().into_iter().flatten().filter_map(shape));
        if let Some((short, _)) = self.types.iter().find_map(|name| element(name)) {
            write!(formatter, "{short} ")?;
        }
        let run = |alike: &[String]| match alike {
            [only] => only.clone(),
            _ => format!("{} of {}", alike.len(), alike[0]),
        };
        let text = Vec::from_iter(shapes.chunk_by(|a, b| a == b).map(run)).join(", ");
        formatter.write_str(if text.is_empty() { "no shapes" } else { &text })
    }
}
