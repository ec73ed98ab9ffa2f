//! Writing an operator's inputs as `torch.profiler` does in its Chrome traces.

use latchprof_wire::Input;

/// The names that PyTorch gives the C++ types of its `ScalarType`s, in their order.
const SCALAR_TYPES: [&str; 48] = [
    "unsigned char",
    "signed char",
    "short int",
    "int",
    "long int",
    "c10::Half",
    "float",
    "double",
    "c10::complex<c10::Half>",
    "c10::complex<float>",
    "c10::complex<double>",
    "bool",
    "c10::qint8",
    "c10::quint8",
    "c10::qint32",
    "c10::BFloat16",
    "c10::quint4x2",
    "c10::quint2x4",
    "c10::bits1x8",
    "c10::bits2x4",
    "c10::bits4x2",
    "c10::bits8",
    "c10::bits16",
    "c10::Float8_e5m2",
    "c10::Float8_e4m3fn",
    "c10::Float8_e5m2fnuz",
    "c10::Float8_e4m3fnuz",
    "short unsigned int",
    "unsigned int",
    "long unsigned int",
    "c10::dummy_uint1_7_t<1>",
    "c10::dummy_uint1_7_t<2>",
    "c10::dummy_uint1_7_t<3>",
    "c10::dummy_uint1_7_t<4>",
    "c10::dummy_uint1_7_t<5>",
    "c10::dummy_uint1_7_t<6>",
    "c10::dummy_uint1_7_t<7>",
    "c10::dummy_int1_7_t<1>",
    "c10::dummy_int1_7_t<2>",
    "c10::dummy_int1_7_t<3>",
    "c10::dummy_int1_7_t<4>",
    "c10::dummy_int1_7_t<5>",
    "c10::dummy_int1_7_t<6>",
    "c10::dummy_int1_7_t<7>",
    "c10::Float8_e8m0fnu",
    "c10::Float4_e2m1fn_x2",
    "c10::complex<c10::BFloat16>",
    "c10::Float8_e5m3fnu",
];

/// JSON arrays with an item for each argument.
#[derive(Debug, PartialEq, Eq)]
pub struct Texts {
    /// `Input Dims`.
    pub dims: String,
    /// `Input type`.
    pub types: String,
    /// `Concrete Inputs`.
    pub values: String,
}

struct Argument {
    dims: String,
    type_name: String,
    value: String,
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

/// A number as PyTorch prints a `double`: `2.` if it is whole, and otherwise as C's `%.17g`.
fn double(number: f64) -> String {
    if !number.is_finite() {
        let sign = if number.is_sign_negative() { "-" } else { "" };
        return format!("{sign}{}", if number.is_nan() { "nan" } else { "inf" });
    }
    if number.fract() == 0.0 && number.abs() < 1e10 {
        return format!("{number:.0}.");
    }
    let trimmed = |digits: &str| digits.trim_end_matches('0').trim_end_matches('.').to_owned();
    let scientific = format!("{number:.16e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>().unwrap_or(0) {
        16 => format!("{number:.0}"),
        exponent @ -4..16 => trimmed(&format!("{number:.*}", (16 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// Takes one argument off the front of `words`. A list holds no lists.
fn take_argument(words: &mut &[u64], may_be_list: bool) -> Option<Argument> {
    let input = Input::of(*words.split_off_first()?)?;
    let mut items = |count: u16| -> Option<Vec<Argument>> {
        (0..count).map(|_| take_argument(words, false)).collect()
    };
    let shapeless =
        |type_name: &str, value| Argument { dims: "[]".into(), type_name: type_name.into(), value };
    Some(match input {
        Input::TensorList(_) | Input::ScalarList(_) if !may_be_list => return None,
        Input::TensorList(count) => Argument {
            dims: list(items(count)?.into_iter().map(|item| item.dims)),
            type_name: "TensorList".into(),
            value: String::new(),
        },
        Input::ScalarList(count) => {
            let values = Vec::from_iter(items(count)?.into_iter().map(|item| item.value));
            let is_known = values.iter().all(|value| !value.is_empty());
            shapeless("ScalarList", if is_known { list(values) } else { String::new() })
        }
        Input::Tensor { scalar_type, rank } => {
            let sizes = words.split_off(..usize::from(rank))?;
            let known = SCALAR_TYPES.get(usize::from(scalar_type));
            Argument {
                dims: list(sizes.iter().map(|&size| (size as i64).to_string())),
                type_name: known
                    .map_or_else(|| format!("ScalarType {scalar_type}"), |&it| it.into()),
                value: String::new(),
            }
        }
        Input::Int => shapeless("Scalar", (*words.split_off_first()? as i64).to_string()),
        Input::Double => shapeless("Scalar", double(f64::from_bits(*words.split_off_first()?))),
        Input::Bool => shapeless(
            "Scalar",
            if *words.split_off_first()? == 0 { "False" } else { "True" }.into(),
        ),
        Input::OpaqueScalar => shapeless("Scalar", String::new()),
        Input::Other => shapeless("", String::new()),
    })
}

/// What `words` describe, unless they are damaged.
pub fn texts(mut words: &[u64]) -> Option<Texts> {
    let mut arguments = Vec::new();
    while !words.is_empty() {
        arguments.push(take_argument(&mut words, true)?);
    }
    Some(Texts {
        types: list(arguments.iter().map(|it| format!("\"{}\"", it.type_name))),
        values: list(arguments.iter().map(|it| format!("\"{}\"", it.value))),
        dims: list(arguments.into_iter().map(|it| it.dims)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_written_as_pytorch_writes_them() {
        let cases = [
            (2.0, "2."),
            (-0.0, "-0."),
            (0.1, "0.10000000000000001"),
            (1e-5, "1.0000000000000001e-05"),
            (0.5, "0.5"),
            (1e10, "10000000000"),
            (1e16, "10000000000000000"),
            (f64::from(f32::MIN), "-3.4028234663852886e+38"),
            (f64::NEG_INFINITY, "-inf"),
        ];
        for (number, text) in cases {
            assert_eq!(double(number), text);
        }
    }

    #[test]
    fn each_argument_has_an_item_in_each_text() {
        let matrix = Input::Tensor { scalar_type: 6, rank: 2 }.word();
        let (int, other) = (Input::Int.word(), Input::Other.word());
        let words = [
            &[matrix, 8, 64][..],
            &[Input::TensorList(2).word(), matrix, 1, 2, other],
            &[Input::ScalarList(2).word(), int, 1, int, u64::MAX],
            &[Input::Bool.word(), 1],
            &[other],
        ];
        let expected = Texts {
            dims: "[[8, 64], [[1, 2], []], [], [], []]".into(),
            types: r#"["float", "TensorList", "ScalarList", "Scalar", ""]"#.into(),
            values: r#"["", "", "[1, -1]", "True", ""]"#.into(),
        };
        assert_eq!(texts(&words.concat()), Some(expected));
    }

    #[test]
    fn damaged_words_describe_nothing() {
        let list = Input::TensorList(1).word();
        for words in [&[Input::Int.word()][..], &[list, list, 0], &[list], &[99]] {
            assert_eq!(texts(words), None);
        }
    }
}
