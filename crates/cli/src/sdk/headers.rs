//! The headers that are made from others, so that each number is stated once.

use latchprof_host_counters::PRESETS;

use super::SIGNATURE;

pub const CONSTANTS: &str = include_str!("../../../papi/sdk/papi_constants.h");
const PRESET_TEMPLATE: &str = include_str!("../../../papi/sdk/papiStdEventDefs.h");

fn presets() -> impl Iterator<Item = (String, i32)> {
    PRESETS.iter().zip(i32::MIN..).map(|(name, code)| (format!("PAPI_{name}"), code))
}

/// The definitions that are one number or an earlier name.
fn numbers(header: &str) -> Vec<(String, i32)> {
    let mut numbers = Vec::<(String, i32)>::new();
    for line in header.lines() {
        let ["#define", name, value] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let value = value.trim_matches(['(', ')']);
        let hexadecimal = || Some(u32::from_str_radix(value.strip_prefix("0x")?, 16).ok()? as i32);
        let earlier = || Some(numbers.iter().find(|(earlier, _)| earlier == value)?.1);
        let number = value.parse().ok().or_else(hexadecimal).or_else(earlier);
        numbers.extend(number.map(|number| (name.into(), number)));
    }
    numbers
}

fn fortran(comment: [&str; 2], define: fn(&str, &str) -> String) -> String {
    let all = numbers(CONSTANTS).into_iter().chain(numbers(PRESET_TEMPLATE)).chain(presets());
    let lines = all.map(|(name, number)| match number {
        // Fortran reads a negative literal as a positive one negated, and this would not fit.
        i32::MIN => define(&name, "(-2147483647-1)"),
        _ if number < 0 => define(&name, &format!("({number})")),
        _ => define(&name, &number.to_string()),
    });
    let [open, close] = comment;
    format!("{open} The numbers of PAPI 7.2. Written by {SIGNATURE}.{close}\n")
        + &lines.collect::<String>()
}

/// Each with its name.
pub fn derived() -> [(&'static str, String); 4] {
    let preset = |(name, index)| format!("#define PAPI_{name} (PAPI_PRESET_MASK | {index})\n");
    let presets: String = PRESETS.iter().chain(&["END"]).zip(0..).map(preset).collect();
    let fixed_form = |name: &str, value: &str| {
        format!("      INTEGER {name}\n      PARAMETER ({name}={value})\n")
    };
    let free_form =
        |name: &str, value: &str| format!("      INTEGER, PARAMETER :: {name} = {value}\n");
    [
        ("papiStdEventDefs.h", PRESET_TEMPLATE.replace("@PRESETS@", &presets)),
        ("fpapi.h", fortran(["/*", " */"], |name, value| format!("#define {name} {value}\n"))),
        ("f77papi.h", fortran(["!", ""], fixed_form)),
        ("f90papi.h", fortran(["!", ""], free_form)),
    ]
}
