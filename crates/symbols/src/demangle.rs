//! Symbol names as their programmers wrote them.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Where `cpp_demangle` spells otherwise than `c++filt` and rocprofv3: it casts literals, and gives
/// the return type of a function that is only a lambda's scope.
static UNLIKE_GNU: LazyLock<Regex> = LazyLock::new(|| {
    let literal = r"\((?<type>unsigned int|(?:unsigned )?long(?: long)?)\)(?<number>-?\d+)";
    let scope = r"(?<before><|, |[^&]\()void (?<scope>\w+(?:::|<)|\(anonymous)";
    Regex::new(&format!("{literal}|{scope}")).expect("it is valid")
});

/// Demangles a C++, Rust or Fortran symbol. Anything else comes back as it is.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    // A kernel's descriptor is named after the kernel.
    let endings = [" [clone .kd]", " (.kd)", ".kd"];
    let bare = endings.iter().find_map(|ending| symbol.trim_end().strip_suffix(ending));
    let symbol = bare.unwrap_or(symbol);
    rust(symbol)
        .or_else(|| cpp(symbol))
        .or_else(|| fortran(symbol))
        .map_or(symbol.into(), Cow::Owned)
}

fn rust(symbol: &str) -> Option<String> {
    // Rust's older scheme is also valid C++, and is told apart by the hash that ends it.
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    let plain = format!("{demangled:#}");
    (symbol.starts_with("_R") || plain != demangled.to_string()).then_some(plain)
}

fn cpp(symbol: &str) -> Option<String> {
    // Without the prefix, a C function called `f` would be read as the type `float`.
    let name = symbol
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok())??;
    let respell = |found: &Captures| match found.name("type").map(|kind| kind.as_str()) {
        Some(kind) => {
            let sign = if kind.starts_with("unsigned") { "u" } else { "" };
            format!("{}{sign}{}", &found["number"], "l".repeat(kind.matches("long").count()))
        }
        None => format!("{}{}", &found["before"], &found["scope"]),
    };
    // A match can end where the next one begins.
    let once = UNLIKE_GNU.replace_all(&name, respell);
    let name = UNLIKE_GNU.replace_all(&once, respell);
    // An empty pack of arguments leaves its comma.
    Some(with_references_outside_lambdas(&name).replace(", >", ">").replace(", )", ")"))
}

/// `cpp_demangle` puts the `const` and `&` of a reference to a lambda on the lambda's parameters. No
/// parameter is ever mangled as `const` itself, and the name has the same lambda spelled rightly.
fn with_references_outside_lambdas(name: &str) -> Cow<'_, str> {
    static MISPLACED: LazyLock<Regex> = LazyLock::new(|| {
        let lambda =
            r"(?<before>\{lambda\([^(){}]*?) const(?<after>(?:, [^(){}]*)?\)#\d+\})(?<outside>&?)";
        Regex::new(lambda).expect("it is valid")
    });
    MISPLACED.replace_all(name, |found: &Captures| {
        let (before, after) = (&found["before"], &found["after"]);
        let as_it_is = (!found["outside"].is_empty()).then(|| format!("{before}{after}"));
        let without_one = |(at, _)| format!("{before}{}{}", &after[..at], &after[at + 1..]);
        let mut spellings = as_it_is.into_iter().chain(after.match_indices('&').map(without_one));
        spellings
            .find(|lambda| name.contains(lambda))
            .map_or(found[0].into(), |lambda| lambda + " const&")
    })
}

/// A module's procedure, from gfortran or flang.
fn fortran(symbol: &str) -> Option<String> {
    let gfortran = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    gfortran().or_else(flang).map(|(module, procedure)| format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_reads_as_its_own_tools_print_it() {
        for (symbol, expected) in [
            ("_Z5saxpyifPKfPf", "saxpy(int, float, float const*, float*)"),
            ("_Z5scaleIdEvPT_.kd", "void scale<double>(double*)"),
            ("_Z4tileILm4ELj2ELln1EEvv", "void tile<4ul, 2u, -1l>()"),
            ("_Z3runIZ4stepIfEvvEUlvE_Evv", "void run<step<float>()::{lambda()#1}>()"),
            ("_Z4zeroIiJEEvT_DpT0_", "void zero<int>(int)"),
            (
                "_Z3runIZ4stepvEUl4HalfE_EvRKT_",
                "void run<step()::{lambda(Half)#1}>(step()::{lambda(Half)#1} const&)",
            ),
            (
                "_Z3runIZ4stepvEUl4HalfS0_E_EvRKT_",
                "void run<step()::{lambda(Half, Half)#1}>(step()::{lambda(Half, Half)#1} const&)",
            ),
            ("_ZN6solver5stepsE", "solver::steps"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_6solver4step", "solver::step"),
            ("__physics_MOD_advance", "physics::advance"),
            ("_QMphysicsPadvance", "physics::advance"),
            ("f", "f"),
            ("_Znot mangled", "_Znot mangled"),
        ] {
            assert_eq!(demangle(symbol), expected);
        }
    }
}
