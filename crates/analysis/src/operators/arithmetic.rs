//! How much arithmetic and traffic a GEMM, a convolution or an attention needs, from its inputs.
//!
//! The numbers here are places of arguments in the operators' schemas, which PyTorch keeps in
//! `native_functions.yaml`.

use serde::{Deserialize, Serialize};

use super::inputs::Inputs;

/// What one call of an operator has to do, however its kernels go about it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arithmetic {
    /// Floating-point operations, with a multiply-add as two.
    pub flops: f64,
    /// The bytes of its operands and results, each counted once. `None` for an unknown type.
    pub bytes: Option<f64>,
}

/// Where an operator has the arguments that decide its work.
#[derive(Clone, Copy)]
pub enum Formula {
    /// With the place of the left matrix. An argument before it is added to the product.
    Gemm(usize),
    Convolution(Convolution),
    ConvolutionBackward,
    Attention(Attention),
}

/// The input comes first and the weights second.
#[derive(Clone, Copy)]
pub struct Convolution {
    stride: usize,
    padding: usize,
    dilation: Option<usize>,
    /// The argument that says whether it is transposed. Those after it are the output's padding
    /// and the number of groups.
    transposed: Option<usize>,
}

/// The query comes first, or after the gradient, and the key and value follow it.
#[derive(Clone, Copy)]
pub struct Attention {
    is_backward: bool,
    /// The axis of the heads, of the two between the batch and a head's width.
    head_axis: usize,
    causal: usize,
    /// The argument that limits how far back a token looks.
    window: Option<usize>,
}

impl Formula {
    pub fn of(operator: &str) -> Option<Self> {
        let convolution = |stride, padding, dilation, transposed| {
            Self::Convolution(Convolution { stride, padding, dilation, transposed })
        };
        let is_backward = operator.contains("backward");
        let attention = |head_axis, causal, window| {
            Self::Attention(Attention { is_backward, head_axis, causal, window })
        };
        Some(match operator.strip_prefix("aten::").unwrap_or(operator) {
            "mm" | "bmm" | "_scaled_mm" | "_int_mm" => Self::Gemm(0),
            "addmm" | "addmm_" | "baddbmm" | "baddbmm_" | "_addmm_activation" => Self::Gemm(1),
            "convolution" | "_convolution" => convolution(3, 4, Some(5), Some(6)),
            "cudnn_convolution" => convolution(3, 2, Some(4), None),
            "miopen_convolution" | "miopen_depthwise_convolution" | "mkldnn_convolution" => {
                convolution(4, 3, Some(5), None)
            }
            "_conv_depthwise2d" => convolution(4, 5, Some(6), None),
            "_slow_conv2d_forward" => convolution(4, 5, None, None),
            "convolution_backward" => Self::ConvolutionBackward,
            "_scaled_dot_product_flash_attention"
            | "_scaled_dot_product_flash_attention_for_cpu" => attention(1, 4, None),
            "_scaled_dot_product_efficient_attention" | "_scaled_dot_product_cudnn_attention" => {
                attention(1, 6, None)
            }
            "_scaled_dot_product_flash_attention_backward"
            | "_scaled_dot_product_efficient_attention_backward" => attention(1, 11, None),
            "_scaled_dot_product_flash_attention_for_cpu_backward" => attention(1, 7, None),
            "_scaled_dot_product_cudnn_attention_backward" | "_cudnn_attention_backward" => {
                attention(1, 14, None)
            }
            "_cudnn_attention_forward" => attention(1, 10, None),
            "_flash_attention_forward" => attention(2, 8, Some(11)),
            "_flash_attention_backward" => attention(2, 11, Some(15)),
            "_efficient_attention_forward" => attention(2, 9, Some(13)),
            "_efficient_attention_backward" => attention(2, 14, Some(18)),
            "flash_attn::_flash_attn_forward" => attention(2, 5, Some(6)),
            "flash_attn::_flash_attn_backward" => attention(2, 11, Some(12)),
            _ => return None,
        })
    }

    /// Whether it reads scalar arguments, so that calls with other values are another row.
    pub fn needs_values(self) -> bool {
        !matches!(self, Self::Gemm(_))
    }

    /// `None` where the inputs do not settle it, as for sequences of varied lengths.
    pub fn apply(self, inputs: &Inputs) -> Option<Arithmetic> {
        let found = match self {
            Self::Gemm(left) => gemm(inputs, left),
            Self::Convolution(places) => convolution(inputs, places),
            Self::ConvolutionBackward => convolution_backward(inputs),
            Self::Attention(places) => attention(inputs, places),
        };
        found.filter(|found| found.flops.is_finite() && found.flops >= 0.0)
    }
}

fn elements(sizes: &[f64]) -> f64 {
    sizes.iter().product()
}

fn gemm(inputs: &Inputs, left: usize) -> Option<Arithmetic> {
    let (a, b) = (inputs.tensor(left)?, inputs.tensor(left + 1)?);
    let ([batch @ .., m, k], [.., inner, n]) = (&a[..], &b[..]) else { return None };
    if k != inner {
        return None;
    }
    let results = elements(batch) * m * n;
    let addend = (left > 0).then(|| elements(&inputs.tensor(0).unwrap_or_default()));
    let bytes = inputs.element_bytes(left).map(|bytes| {
        // A product of 8-bit matrices has 16 bits at least.
        bytes * (elements(&a) + elements(&b) + addend.unwrap_or(0.0)) + bytes.max(2.0) * results
    });
    let additions = if addend.is_some() { results } else { 0.0 };
    Some(Arithmetic { flops: 2.0 * results * k + additions, bytes })
}

fn convolution(inputs: &Inputs, places: Convolution) -> Option<Arithmetic> {
    let (input, weights) = (inputs.tensor(0)?, inputs.tensor(1)?);
    if input.len() != weights.len() || input.len() < 3 {
        return None;
    }
    // One number stands for every axis.
    let along = |place: usize, axis: usize| {
        let numbers = inputs.numbers(place)?;
        numbers.get(axis).or(numbers.first()).copied()
    };
    let transposed = match places.transposed {
        Some(place) => (along(place, 0)? != 0.0).then_some(place),
        None => None,
    };
    let channels = match transposed {
        Some(place) => weights[1] * along(place + 2, 0)?,
        None => weights[0],
    };
    let mut outputs = input[0] * channels;
    for (axis, (size, width)) in input[2..].iter().zip(&weights[2..]).enumerate() {
        let (stride, padding) = (along(places.stride, axis)?, along(places.padding, axis)?);
        let dilation = places.dilation.map_or(Some(1.0), |place| along(place, axis))?;
        let reach = dilation * (width - 1.0) + 1.0;
        outputs *= match transposed {
            Some(place) => (size - 1.0) * stride - 2.0 * padding + reach + along(place + 1, axis)?,
            None => ((size + 2.0 * padding - reach) / stride).floor() + 1.0,
        };
    }
    let swept = if transposed.is_some() { elements(&input) } else { outputs };
    let moved = elements(&input) + elements(&weights) + outputs;
    let bytes = inputs.element_bytes(0).map(|bytes| bytes * moved);
    Some(Arithmetic { flops: 2.0 * swept * elements(&weights[1..]), bytes })
}

fn convolution_backward(inputs: &Inputs) -> Option<Arithmetic> {
    let (output, input, weights) = (inputs.tensor(0)?, inputs.tensor(1)?, inputs.tensor(2)?);
    let is_transposed = *inputs.numbers(7)?.first()? != 0.0;
    // The gradients of the input and of the weights each cost what the forward pass does. A
    // network's first layer asks for only one of them.
    let passes: f64 = inputs.numbers(10)?.get(..2)?.iter().sum();
    let swept = elements(if is_transposed { &input } else { &output });
    let moved = elements(&output) + elements(&input) + elements(&weights);
    let bytes = inputs.element_bytes(1).map(|bytes| passes * bytes * moved);
    Some(Arithmetic { flops: passes * 2.0 * swept * elements(&weights[1..]), bytes })
}

fn attention(inputs: &Inputs, places: Attention) -> Option<Arithmetic> {
    let first = usize::from(places.is_backward);
    let tensor = |place: usize| <[f64; 4]>::try_from(inputs.tensor(first + place)?).ok();
    let (query, key, value) = (tensor(0)?, tensor(1)?, tensor(2)?);
    let (heads, token_axis) = (query[0] * query[places.head_axis], 3 - places.head_axis);
    let (queries, keys) = (query[token_axis], key[token_axis]);
    let window = places.window.and_then(|place| inputs.numbers(place)?.first().copied());
    let is_causal = *inputs.numbers(places.causal)?.first()? != 0.0;
    // Libraries align a causal mask differently where there are more keys than queries.
    if window.is_some_and(|tokens| (0.0..keys).contains(&tokens)) || is_causal && queries != keys {
        return None;
    }
    let scores = heads * queries * keys * if is_causal { 0.5 } else { 1.0 };
    let operands = elements(&query) + elements(&key) + elements(&value);
    let outputs = heads * queries * value[3];
    // The backward pass computes the scores again, and then two gradients for each product.
    let (widths, moved) = match places.is_backward {
        false => (query[3] + value[3], operands + outputs),
        true => (3.0 * query[3] + 2.0 * value[3], 2.0 * operands + outputs),
    };
    let bytes = inputs.element_bytes(first).map(|bytes| bytes * moved);
    Some(Arithmetic { flops: 2.0 * scores * widths, bytes })
}
