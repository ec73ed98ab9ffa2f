//! PAPI's presets. Each definition is the same sum of native events as in PAPI 7.2.

use super::{Counter, Modes, Term, generic, libpfm};
use crate::event::Source;
use crate::{Event, Unavailable};

/// Every preset that PAPI names, without `PAPI_`, in the order of their codes.
#[rustfmt::skip]
pub const PRESETS: [&str; 108] = [
    "L1_DCM", "L1_ICM", "L2_DCM", "L2_ICM", "L3_DCM", "L3_ICM", "L1_TCM", "L2_TCM", "L3_TCM",
    "CA_SNP", "CA_SHR", "CA_CLN", "CA_INV", "CA_ITV", "L3_LDM", "L3_STM", "BRU_IDL", "FXU_IDL",
    "FPU_IDL", "LSU_IDL", "TLB_DM", "TLB_IM", "TLB_TL", "L1_LDM", "L1_STM", "L2_LDM", "L2_STM",
    "BTAC_M", "PRF_DM", "L3_DCH", "TLB_SD", "CSR_FAL", "CSR_SUC", "CSR_TOT", "MEM_SCY", "MEM_RCY",
    "MEM_WCY", "STL_ICY", "FUL_ICY", "STL_CCY", "FUL_CCY", "HW_INT", "BR_UCN", "BR_CN", "BR_TKN",
    "BR_NTK", "BR_MSP", "BR_PRC", "FMA_INS", "TOT_IIS", "TOT_INS", "INT_INS", "FP_INS", "LD_INS",
    "SR_INS", "BR_INS", "VEC_INS", "RES_STL", "FP_STAL", "TOT_CYC", "LST_INS", "SYC_INS", "L1_DCH",
    "L2_DCH", "L1_DCA", "L2_DCA", "L3_DCA", "L1_DCR", "L2_DCR", "L3_DCR", "L1_DCW", "L2_DCW",
    "L3_DCW", "L1_ICH", "L2_ICH", "L3_ICH", "L1_ICA", "L2_ICA", "L3_ICA", "L1_ICR", "L2_ICR",
    "L3_ICR", "L1_ICW", "L2_ICW", "L3_ICW", "L1_TCH", "L2_TCH", "L3_TCH", "L1_TCA", "L2_TCA",
    "L3_TCA", "L1_TCR", "L2_TCR", "L3_TCR", "L1_TCW", "L2_TCW", "L3_TCW", "FML_INS", "FAD_INS",
    "FDV_INS", "FSQ_INS", "FNV_INS", "FP_OPS", "SP_OPS", "DP_OPS", "VEC_SP", "VEC_DP", "REF_CYC",
];

/// libpfm4's names for families of CPUs.
const HASWELL_TO_SKYLAKE: &str = "hsw hsw_ep bdw bdw_ep skl skx clx";
const BROADWELL: &str = "bdw bdw_ep";
const SKYLAKE_TO_ICE_LAKE: &str = "skl skx clx icl icx";
const SINCE_ICE_LAKE: &str = "icl icx spr emr gnr";
const SINCE_SAPPHIRE_RAPIDS: &str = "spr emr gnr";
const INTEL: &str = "hsw hsw_ep bdw bdw_ep skl skx clx icl icx spr emr gnr";
const ZEN_1: &str = "amd64_fam17h_zen1";
const SINCE_ZEN_2: &str = "amd64_fam17h_zen2 amd64_fam19h_zen3 amd64_fam19h_zen4 amd64_fam1ah_zen5";
const SINCE_ZEN_4: &str = "amd64_fam19h_zen4 amd64_fam1ah_zen5";

/// Families, a native event, and the weights of its masks.
type Native = (&'static str, &'static str, &'static [&'static [(i64, &'static str)]]);

const ARITHMETIC: &str = "FP_ARITH_INST_RETIRED";
/// Each Intel family's own name for the architectural LLC_REFERENCES and LLC_MISSES.
const LAST_LEVEL: &str = "LONGEST_LAT_CACHE";
const AMD_OPERATIONS: &str = "RETIRED_SSE_AVX_OPERATIONS";
const AMD_L2: &str = "CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS";
const SINGLE_OPERATIONS: &[(i64, &str)] =
    &[(1, "SCALAR_SINGLE"), (4, "128B_PACKED_SINGLE"), (8, "256B_PACKED_SINGLE")];
const DOUBLE_OPERATIONS: &[(i64, &str)] =
    &[(1, "SCALAR_DOUBLE"), (2, "128B_PACKED_DOUBLE"), (4, "256B_PACKED_DOUBLE")];
const SINGLE_OPERATIONS_512: &[(i64, &str)] = &[(16, "512B_PACKED_SINGLE")];
const DOUBLE_OPERATIONS_512: &[(i64, &str)] = &[(8, "512B_PACKED_DOUBLE")];
const SINGLE_SCALARS: &[(i64, &str)] = &[(1, "SCALAR_SINGLE")];
const DOUBLE_SCALARS: &[(i64, &str)] = &[(1, "SCALAR_DOUBLE")];
const SINGLE_VECTORS: &[(i64, &str)] = &[(1, "128B_PACKED_SINGLE"), (1, "256B_PACKED_SINGLE")];
const DOUBLE_VECTORS: &[(i64, &str)] = &[(1, "128B_PACKED_DOUBLE"), (1, "256B_PACKED_DOUBLE")];
const SINGLE_VECTORS_512: &[(i64, &str)] = &[(1, "512B_PACKED_SINGLE")];
const DOUBLE_VECTORS_512: &[(i64, &str)] = &[(1, "512B_PACKED_DOUBLE")];
const ZEN_1_OPERATIONS: &[(i64, &str)] = &[(
    1,
    "DP_MULT_ADD_FLOPS:DP_DIV_FLOPS:DP_MULT_FLOPS:DP_ADD_SUB_FLOPS:\
     SP_MULT_ADD_FLOPS:SP_DIV_FLOPS:SP_MULT_FLOPS:SP_ADD_SUB_FLOPS",
)];

struct Preset {
    name: &'static str,
    about: &'static str,
    native: &'static [Native],
    /// For a CPU that has no native definition.
    generic: Option<&'static str>,
}

const fn preset(
    name: &'static str,
    about: &'static str,
    generic: Option<&'static str>,
    native: &'static [Native],
) -> Preset {
    Preset { name, about, native, generic }
}

#[rustfmt::skip]
static DEFINED: [Preset; 18] = [
    preset("TOT_CYC", "Cycles", Some("perf::CYCLES"), &[]),
    preset("REF_CYC", "Cycles at the nominal frequency", Some("perf::REF-CYCLES"), &[]),
    preset("TOT_INS", "Instructions retired", Some("perf::INSTRUCTIONS"), &[]),
    preset("BR_INS", "Branches retired", Some("perf::BRANCHES"), &[]),
    preset("BR_MSP", "Mispredicted branches", Some("perf::BRANCH-MISSES"), &[
        (HASWELL_TO_SKYLAKE, "BR_MISP_RETIRED", &[&[(1, "CONDITIONAL")]]),
        (SINCE_ICE_LAKE, "BR_MISP_RETIRED", &[&[(1, "COND")]]),
    ]),
    preset("LD_INS", "Loads retired", None, &[
        (HASWELL_TO_SKYLAKE, "MEM_UOPS_RETIRED", &[&[(1, "ALL_LOADS")]]),
        (SINCE_ICE_LAKE, "MEM_INST_RETIRED", &[&[(1, "ALL_LOADS")]]),
    ]),
    preset("SR_INS", "Stores retired", None, &[
        (HASWELL_TO_SKYLAKE, "MEM_UOPS_RETIRED", &[&[(1, "ALL_STORES")]]),
        (SINCE_ICE_LAKE, "MEM_INST_RETIRED", &[&[(1, "ALL_STORES")]]),
    ]),
    preset("L1_DCM", "L1 data cache misses", Some("perf::L1-DCACHE-LOAD-MISSES"), &[
        (INTEL, "L1D", &[&[(1, "REPLACEMENT")]]),
        ("amd64_fam19h_zen3 amd64_fam19h_zen4", "REQUESTS_TO_L2_GROUP1",
            &[&[(1, "RD_BLK_L:RD_BLK_X:LS_RD_BLK_C_S:CHANGE_TO_X")]]),
        ("amd64_fam1ah_zen5", "REQUESTS_TO_L2_GROUP1",
            &[&[(1, "RD_BLK_L:RD_BLK_X:LS_RD_BLK_C_S")]]),
    ]),
    preset("L1_ICM", "L1 instruction cache misses", Some("perf::L1-ICACHE-LOAD-MISSES"), &[
        (INTEL, "L2_RQSTS", &[&[(1, "ALL_CODE_RD")]]),
        ("amd64_fam17h_zen1 amd64_fam17h_zen2", "REQUESTS_TO_L2_GROUP1",
            &[&[(1, "CACHEABLE_IC_READ")]]),
    ]),
    preset("L2_DCM", "L2 cache misses for data", None, &[
        (HASWELL_TO_SKYLAKE, "",
            &[&[(1, "LONGEST_LAT_CACHE:REFERENCE"), (-1, "L2_RQSTS:CODE_RD_MISS")]]),
        ("icl icx", "", &[&[(1, "LONGEST_LAT_CACHE:REFERENCES"), (-1, "L2_RQSTS:CODE_RD_MISS")]]),
        (SINCE_SAPPHIRE_RAPIDS, "OFFCORE_REQUESTS", &[&[(1, "DATA_RD")]]),
        (ZEN_1, AMD_L2, &[&[(1, "LS_RD_BLK_C")]]),
        (SINCE_ZEN_2, AMD_L2, &[&[(1, "LS_RD_BLK_C")]]),
    ]),
    preset("L2_TCM", "L2 cache misses", None, &[
        (INTEL, LAST_LEVEL, &[&[(1, "REFERENCE")]]),
        ("icl icx", LAST_LEVEL, &[&[(1, "REFERENCES")]]),
        (SINCE_ZEN_4, AMD_L2, &[&[(1, "LS_RD_BLK_C"), (1, "IC_FILL_MISS")]]),
    ]),
    preset("L3_TCM", "L3 cache misses", None, &[(INTEL, LAST_LEVEL, &[&[(1, "MISS")]])]),
    preset("FP_INS", "Floating-point instructions", None, &[
        (SINCE_ICE_LAKE, ARITHMETIC, &[SINGLE_SCALARS, SINGLE_VECTORS, SINGLE_VECTORS_512,
            DOUBLE_SCALARS, DOUBLE_VECTORS, DOUBLE_VECTORS_512]),
        (ZEN_1, AMD_OPERATIONS, &[ZEN_1_OPERATIONS]),
        ("amd64_fam17h_zen2", "RETIRED_MMX_FP_INSTRUCTIONS",
            &[&[(1, "SSE_INSTR:MMX_INSTR:X87_INSTR")]]),
        ("amd64_fam19h_zen3", "RETIRED_SSE_AVX_FLOPS", &[&[(1, "ANY")]]),
        (SINCE_ZEN_4, "RETIRED_FP_OPS_BY_TYPE", &[&[(1, "VECTOR_ALL"), (1, "SCALAR_ALL")]]),
    ]),
    preset("FP_OPS", "Floating-point operations", None, &[
        (SINCE_ICE_LAKE, ARITHMETIC,
            &[SINGLE_OPERATIONS, SINGLE_OPERATIONS_512, DOUBLE_OPERATIONS, DOUBLE_OPERATIONS_512]),
        (ZEN_1, AMD_OPERATIONS, &[ZEN_1_OPERATIONS]),
        (SINCE_ZEN_2, "RETIRED_SSE_AVX_FLOPS", &[&[(1, "ANY")]]),
    ]),
    preset("SP_OPS", "Single-precision operations", None, &[
        (BROADWELL, "FP_ARITH", &[SINGLE_OPERATIONS]),
        (SKYLAKE_TO_ICE_LAKE, "FP_ARITH", &[SINGLE_OPERATIONS, SINGLE_OPERATIONS_512]),
        (SINCE_SAPPHIRE_RAPIDS, ARITHMETIC, &[SINGLE_OPERATIONS, SINGLE_OPERATIONS_512]),
        (ZEN_1, AMD_OPERATIONS,
            &[&[(1, "SP_ADD_SUB_FLOPS:SP_MULT_FLOPS:SP_MULT_ADD_FLOPS:SP_DIV_FLOPS")]]),
    ]),
    preset("DP_OPS", "Double-precision operations", None, &[
        (BROADWELL, "FP_ARITH", &[DOUBLE_OPERATIONS]),
        (SKYLAKE_TO_ICE_LAKE, "FP_ARITH", &[DOUBLE_OPERATIONS, DOUBLE_OPERATIONS_512]),
        (SINCE_SAPPHIRE_RAPIDS, ARITHMETIC, &[DOUBLE_OPERATIONS, DOUBLE_OPERATIONS_512]),
        (ZEN_1, AMD_OPERATIONS,
            &[&[(1, "DP_ADD_SUB_FLOPS:DP_MULT_FLOPS:DP_MULT_ADD_FLOPS:DP_DIV_FLOPS")]]),
    ]),
    preset("VEC_SP", "Single-precision SIMD instructions", None, &[
        (BROADWELL, "FP_ARITH", &[SINGLE_SCALARS, SINGLE_VECTORS]),
        (SKYLAKE_TO_ICE_LAKE, "FP_ARITH", &[SINGLE_SCALARS, SINGLE_VECTORS, SINGLE_VECTORS_512]),
        (SINCE_SAPPHIRE_RAPIDS, ARITHMETIC, &[SINGLE_VECTORS, SINGLE_VECTORS_512]),
    ]),
    preset("VEC_DP", "Double-precision SIMD instructions", None, &[
        (BROADWELL, "FP_ARITH", &[DOUBLE_SCALARS, DOUBLE_VECTORS]),
        (SKYLAKE_TO_ICE_LAKE, "FP_ARITH", &[DOUBLE_SCALARS, DOUBLE_VECTORS, DOUBLE_VECTORS_512]),
        (SINCE_SAPPHIRE_RAPIDS, ARITHMETIC, &[DOUBLE_VECTORS, DOUBLE_VECTORS_512]),
    ]),
];

/// libpfm4 encodes a name that begins with a family only on a CPU of that family.
fn native_terms(&(families, event, masks): &Native, modes: Modes) -> Option<Vec<Term>> {
    families.split(' ').find_map(|family| {
        let term = |&(weight, mask): &(i64, &str)| {
            let name = format!("{event}:{mask}").trim_matches(':').to_owned();
            let counter = libpfm::encode(&format!("{family}::{name}"), modes).ok()?;
            Some(Term { weight, counter, name: Some(name) })
        };
        masks.iter().copied().flatten().map(term).collect()
    })
}

impl Preset {
    fn source(&self, modes: Modes) -> Source {
        let generic = || {
            let (_, counter) = generic::lookup(self.generic?, modes)?;
            Some(vec![Term { weight: 1, counter, name: self.generic.map(String::from) }])
        };
        match self.native.iter().find_map(|native| native_terms(native, modes)).or_else(generic) {
            Some(terms) => Source::Perf(terms),
            None if libpfm::is_installed() => undefined("this CPU has no such preset"),
            None => undefined("it is made of native events; install libpfm4"),
        }
    }
}

/// The lack of a PMU comes first, since no other remedy would help then.
fn undefined(reason: &str) -> Source {
    Source::Undefined(Counter::check_pmu().err().unwrap_or_else(|| Unavailable::absent(reason)))
}

/// Those that some CPU can count.
pub fn names() -> impl Iterator<Item = String> {
    DEFINED.iter().map(|preset| format!("PAPI_{}", preset.name))
}

pub fn lookup(name: &str, modes: Modes) -> Option<Event> {
    let (name, modes) = modes.split(name);
    let name = name.to_ascii_uppercase();
    let short = name.strip_prefix("PAPI_").filter(|short| PRESETS.contains(short))?;
    let (about, source) = match DEFINED.iter().find(|preset| preset.name == short) {
        Some(preset) => (preset.about, preset.source(modes)),
        None => ("", undefined("latchprof does not define this preset; name a native event")),
    };
    Some(super::event(&name, about, "", source))
}
