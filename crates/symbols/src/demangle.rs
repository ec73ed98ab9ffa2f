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

/// Demangles a C++, Rust or Fortran symbol, or that of an OpenMP target region. Anything else comes
/// back as it is.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    target_region(without_descriptor(symbol))
        .map_or_else(|| demangle_for_rocprof(symbol), Cow::Owned)
}

/// Demangles as [`demangle`] does, but leaves the symbol of a target region, as rocprof's files do.
pub fn demangle_for_rocprof(symbol: &str) -> Cow<'_, str> {
    let symbol = without_descriptor(symbol);
    rust(symbol)
        .or_else(|| cpp(symbol))
        .or_else(|| fortran(symbol))
        .map_or(symbol.into(), Cow::Owned)
}

/// A kernel's descriptor is named after the kernel.
fn without_descriptor(symbol: &str) -> &str {
    let endings = [" [clone .kd]", " (.kd)", ".kd"];
    endings.iter().find_map(|ending| symbol.trim_end().strip_suffix(ending)).unwrap_or(symbol)
}

/// Demangles what `typeid` calls a class or a lambda. `None` for a text that a person may have written.
pub fn demangle_type(name: &str) -> Option<String> {
    // A short global class is spelled like "2nd" or "4step".
    const SHORTEST: usize = 6;
    if name.len() < SHORTEST
        || !name.starts_with(|first: char| matches!(first, 'N' | 'Z' | '1'..='9'))
    {
        return None;
    }
    Some(cpp(&format!("_ZTS{name}"))?.strip_prefix("typeinfo name for ")?.to_owned())
}

/// LLVM names the kernel of a target region after the file's device and inode, which change from
/// build to build, the function, the line, and a count if the line has several.
fn target_region(symbol: &str) -> Option<String> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        let parts =
            r"^[[:xdigit:]]+_[[:xdigit:]]+_(?<function>.+)_l(?<line>\d+)(?:_(?<count>\d+))?$";
        Regex::new(parts).expect("it is valid")
    });
    let parts = PARTS.captures(symbol.strip_prefix("__omp_offloading_")?)?;
    let count = parts.name("count").map(|count| format!(" #{}", count.as_str()));
    let function = demangle(&parts["function"]);
    Some(format!("{function} [omp target, line {}{}]", &parts["line"], count.unwrap_or_default()))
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
    let gfortran = || {
        symbol
            .strip_prefix("__")
            .filter(|rest| !rest.starts_with("omp_offloading_"))?
            .split_once("_MOD_")
    };
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    gfortran().or_else(flang).map(|(module, procedure)| format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::{demangle, demangle_type};

    #[test]
    fn a_type_is_told_from_a_label() {
        assert_eq!(demangle_type("N5heart4BeatIfEE").unwrap(), "heart::Beat<float>");
        assert_eq!(demangle_type("Z4mainEUliE_").unwrap(), "main::{lambda(int)#1}");
        assert_eq!(demangle_type("7Stencil").unwrap(), "Stencil");
        for label in ["2nd", "Normalise", "Zero fill", "3D stencil", "float"] {
            assert_eq!(demangle_type(label), None);
        }
    }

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
            ("__omp_offloading_fe00_1a2b3c_solve_l21.kd", "solve [omp target, line 21]"),
            ("__omp_offloading_2f_9_norm_l2_l7_1", "norm_l2 [omp target, line 7 #1]"),
            ("__omp_offloading_2f_9__Z5scalePdi_l40", "scale(double*, int) [omp target, line 40]"),
            (
                "__omp_offloading_2f_9__QMphysicsPadvance_l8",
                "physics::advance [omp target, line 8]",
            ),
            ("f", "f"),
            ("_Znot mangled", "_Znot mangled"),
        ] {
            assert_eq!(demangle(symbol), expected);
        }
    }
}
