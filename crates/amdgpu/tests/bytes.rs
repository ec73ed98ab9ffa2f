//! Bytes in, and the exact answer or error out. Instructions and descriptors are as `llvm-mc`
//! assembles them, and files are laid out as LLVM's AMDGPUUsage and ClangOffloadBundler describe.

use std::io::{Seek, Write};
use std::path::Path;

use latchprof_amdgpu::isa::{Instruction, Role};
use latchprof_amdgpu::manifest::Probe;
use latchprof_amdgpu::{
    CodeAddress, CodeObject, Descriptor, Generation, Refusal, Target, container, instrument,
};
use rmpv::Value;

const S_ENDPGM: u32 = 0xbf81_0000;
const S_NOP: u32 = 0xbf80_0000;
const EF_AMDGPU_MACH_GFX942: u32 = 0x4c;
const DESCRIPTOR_AT: u64 = 0xc0;
const CODE_AT: u64 = 0x200;

fn target(name: &str) -> &'static Target {
    Target::named(name).unwrap()
}

fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Little-endian fields, each as its value and its width in bytes.
fn packed(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
}

/// A code object of version 5 for gfx942, whose one kernel `k` is `code`.
fn code_object(code: &[u32]) -> Vec<u8> {
    const STRINGS: &[u8; 8] = b"\0k.kd\0k\0";
    const STRINGS_AT: u64 = 0x100;
    const SYMBOLS_AT: u64 = 0x108;
    let code_bytes = 4 * code.len() as u64;
    let sections_at = (CODE_AT + code_bytes).next_multiple_of(8);
    let mut file = b"\x7fELF\x02\x01\x01\x40\x03\0\0\0\0\0\0\0".to_vec();
    file.extend(packed(&[(3, 2), (224, 2), (1, 4), (0, 8), (64, 8), (sections_at, 8)]));
    file.extend(EF_AMDGPU_MACH_GFX942.to_le_bytes());
    file.extend(packed(&[64, 56, 1, 64, 5, 1].map(|half| (half, 2))));
    file.extend(packed(&[(1, 4), (5, 4)]));
    file.extend(packed(&[0, 0, 0, sections_at, sections_at, 0x1000].map(|word| (word, 8))));
    file.resize(DESCRIPTOR_AT as usize + 16, 0);
    file.extend((CODE_AT - DESCRIPTOR_AT).to_le_bytes());
    file.resize(STRINGS_AT as usize, 0);
    file.extend(STRINGS);
    for (name, info, section, address, size) in
        [(0, 0, 0, 0, 0), (1, 0x11, 3, DESCRIPTOR_AT, 64), (6, 0x12, 4, CODE_AT, code_bytes)]
    {
        file.extend(packed(&[(name, 4), (info, 2), (section, 2), (address, 8), (size, 8)]));
    }
    file.resize(CODE_AT as usize, 0);
    file.extend(bytes_of(code));
    file.resize(sections_at as usize + 64, 0);
    // The strings, the dynamic symbols, the descriptor and the code.
    for (kind, flags, at, size, link, entry_bytes) in [
        (3, 2, STRINGS_AT, 8, 0, 0),
        (11, 2, SYMBOLS_AT, 72, 1, 24),
        (1, 2, DESCRIPTOR_AT, 64, 0, 0),
        (1, 6, CODE_AT, code_bytes, 0, 0),
    ] {
        file.extend(packed(&[(0, 4), (kind, 4), (flags, 8), (at, 8), (at, 8), (size, 8)]));
        file.extend(packed(&[(link, 4), (0, 4), (8, 8), (entry_bytes, 8)]));
    }
    file
}

/// An offload bundle whose entries, named `a` and `b`, are at these places in `contents`.
fn bundle(places: [(u64, u64); 2], contents: &[u8]) -> Vec<u8> {
    const TABLE_BYTES: u64 = 24 + 8 + 2 * 25;
    let mut file = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &2_u64.to_le_bytes()].concat();
    for ((offset, size), name) in places.into_iter().zip(*b"ab") {
        file.extend(packed(&[(TABLE_BYTES + offset, 8), (size, 8), (1, 8), (name.into(), 1)]));
    }
    [&file, contents].concat()
}

/// The symbols of the kernels in a file, or the error's message.
fn kernels_in(bytes: &[u8]) -> Result<Vec<String>, String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    let mut symbols = Vec::new();
    let mut note = |object: &CodeObject| {
        symbols.extend(object.kernels.iter().map(|kernel| kernel.symbol.clone()));
        Ok(None)
    };
    container::visit(&file, Path::new(""), &mut note, None).map_err(|error| error.to_string())?;
    Ok(symbols)
}

#[test]
fn an_instruction_has_the_length_that_llvm_gives_it() {
    let cases: [(&str, &str, &[u32]); 13] = [
        ("gfx942", "s_endpgm", &[S_ENDPGM]),
        ("gfx1100", "s_endpgm", &[0xbfb0_0000]),
        // A literal, DPP or SDWA adds a word.
        ("gfx942", "s_mov_b32", &[0xbe80_00ff, 0x1234_5678]),
        ("gfx942", "v_add_f32", &[0x0202_02ff, 0x4049_0fdb]),
        ("gfx942", "v_mov_b32", &[0x7e00_02fa, 0xff01_1101]),
        ("gfx942", "v_mov_b32", &[0x7e00_02f9, 0x0006_1501]),
        ("gfx1030", "v_fma_f32", &[0xd54b_0000, 0x040a_02ff, 0x4049_0fdb]),
        ("gfx1100", "v_dual_mov_b32", &[0xca10_00ff, 0x0000_0103, 0x1234_5678]),
        ("gfx942", "global_load_dword", &[0xdc50_8000, 0x0102_0000]),
        ("gfx1201", "global_load_b32", &[0xee05_0002, 1, 0]),
        ("gfx942", "v_mfma_f32_16x16x4_f32", &[0xd3c5_8000, 0x0402_0300]),
        // Two words of scales come first.
        (
            "gfx950",
            "v_mfma_f32_16x16x128_f8f6f4",
            &[0xd3ac_0000, 0x0002_2b14, 0xd3ad_0800, 0x0402_1904],
        ),
        // Addresses that are not in consecutive registers add a word.
        ("gfx1030", "image", &[0xf080_0f0a, 0x0040_0004, 6]),
    ];
    for (gpu, mnemonic, words) in cases {
        let bytes = bytes_of(&[words, &[S_NOP; 2]].concat());
        let decode = |length| {
            Instruction::decode(target(gpu), CodeAddress(0), &bytes.as_chunks().0[..length])
        };
        let found = decode(words.len() + 2).unwrap();
        assert_eq!((found.mnemonic(), found.words.len()), (mnemonic, words.len()), "{gpu}");
        assert!(decode(words.len() - 1).is_none(), "{mnemonic}, cut short");
    }
}

#[test]
fn a_branch_counts_words_from_its_own_end() {
    // s_cbranch_scc0 -3, s_branch 5, and s_setpc_b64 s[6:7].
    for (word, role, to) in [
        (0xbf84_fffd_u32, Role::Branch, Some(0xf8)),
        (0xbf82_0005, Role::Jump, Some(0x118)),
        (0xbe80_1d06, Role::SetPc, None),
    ] {
        let words = [word.to_le_bytes()];
        let found = Instruction::decode(target("gfx942"), CodeAddress(0x100), &words).unwrap();
        assert_eq!((found.role(), found.target()), (role, to.map(CodeAddress)));
    }
}

#[test]
fn a_gpu_is_known_by_the_low_byte_of_its_flags() {
    let generation = |flags| Target::of_flags(flags).map(|target| (target.name, target.generation));
    assert_eq!(generation(0x030), Some(("gfx908", Generation::Cdna1)));
    assert_eq!(generation(0xe3f), Some(("gfx90a", Generation::Cdna2)));
    assert_eq!(generation(0x54c), Some(("gfx942", Generation::Cdna3)));
    assert_eq!(generation(0x04f), Some(("gfx950", Generation::Cdna4)));
    assert_eq!(generation(0x036), Some(("gfx1030", Generation::Rdna2)));
    assert_eq!(generation(0x041), Some(("gfx1100", Generation::Rdna3)));
    assert_eq!(generation(0x04e), Some(("gfx1201", Generation::Rdna4)));
    assert_eq!(generation(0x02c), None, "gfx900");
}

#[test]
fn a_descriptor_gives_back_what_the_assembler_was_told() {
    let descriptor = |last_words: [u32; 5]| {
        Descriptor(
            bytes_of(&[&[4096, 48, 24][..], &[0; 8], &last_words].concat()).try_into().unwrap(),
        )
    };
    // next_free_vgpr 40, accum_offset 24, next_free_sgpr 20, a dynamic stack, 3 words preloaded.
    let cdna = descriptor([5, 0x00ac_00c4, 0x8a, 0x0003_0808, 0]);
    let gfx942 = target("gfx942");
    assert_eq!([cdna.lds_bytes(), cdna.scratch_bytes(), cdna.kernarg_bytes()], [4096, 48, 24]);
    assert_eq!([cdna.allocated_vgprs(gfx942), cdna.plain_vgprs(gfx942)], [40, 24]);
    assert_eq!([cdna.allocated_sgprs(gfx942), cdna.user_sgprs()], [32, 5]);
    assert_eq!((cdna.wave_size(), cdna.preloaded_words(), cdna.has_dynamic_stack()), (64, 3, true));
    // next_free_vgpr 33, in waves of 32, whose registers come 8 at a time.
    let rdna = descriptor([0, 0xc0ac_0004, 0x84, 0x408, 0]);
    assert_eq!([rdna.allocated_vgprs(target("gfx1100")), rdna.user_sgprs()], [40, 2]);
    assert_eq!(
        (rdna.wave_size(), rdna.preloaded_words(), rdna.has_dynamic_stack()),
        (32, 0, false)
    );
}

#[test]
fn a_faulty_code_object_is_an_error_that_names_the_fault() {
    let changed = |at: usize, byte: u8| {
        let mut file = code_object(&[S_ENDPGM]);
        file[at] = byte;
        kernels_in(&file).unwrap_err()
    };
    assert_eq!(kernels_in(&code_object(&[S_ENDPGM])).unwrap(), ["k"]);
    assert_eq!(
        changed(0, b'#'),
        "it is not a HIP or OpenMP program or library, an offload bundle or binary, a kpack archive, or an AMDGPU code object"
    );
    // EI_ABIVERSION, e_type, and the second byte of the address of `k.kd`.
    assert_eq!(
        changed(8, 0),
        "code objects of version 2 are not supported, only of 3 to 6; rebuild it with a newer compiler"
    );
    assert_eq!(
        changed(16, 1),
        "it is damaged: it is not a linked file for an AMD GPU. Copy or build it again"
    );
    assert_eq!(
        changed(0x108 + 24 + 9, 0x70),
        "it is damaged: the descriptor k.kd is outside the file. Copy or build it again"
    );
}

/// An offload binary of LLVM's `version`, with an entry for each of these places in `contents`.
fn offload_binary(version: u64, images: &[(u64, u64)], contents: &[u8]) -> Vec<u8> {
    let (count, tables) = (images.len() as u64, 32 + 40 * images.len() as u64);
    let mut file = packed(&[(0xad10_ff10, 4), (version, 4), (tables + contents.len() as u64, 8)]);
    file.extend(packed(&[(32, 8), (if version == 1 { 40 } else { count }, 8)]));
    for &(offset, size) in images {
        file.extend(packed(&[(1, 2), (1, 2), (0, 4), (0, 8), (0, 8)]));
        file.extend(packed(&[(tables.wrapping_add(offset), 8), (size, 8)]));
    }
    [&file, contents].concat()
}

#[test]
fn an_offload_binary_has_one_image_in_version_1_and_any_number_in_version_2() {
    let object = code_object(&[S_ENDPGM]);
    let size = object.len() as u64;
    let two = [&object[..], &object].concat();
    assert_eq!(kernels_in(&offload_binary(1, &[(0, size)], &object)).unwrap(), ["k"]);
    let both = offload_binary(2, &[(size, size), (0, 0), (0, size)], &two);
    assert_eq!(kernels_in(&both).unwrap(), ["k", "k"]);
    let bundled = bundle([(0, size), (size, size)], &two);
    let wrapped = offload_binary(1, &[(0, bundled.len() as u64)], &bundled);
    assert_eq!(kernels_in(&wrapped).unwrap(), ["k", "k"]);
    for images in [[(0, size), (size - 8, size)], [(0, size), (size, u64::MAX)]] {
        assert_eq!(
            kernels_in(&offload_binary(2, &images, &two)).unwrap_err(),
            "in offload binary 1: it is damaged: an image is outside its binary, or overlaps another. Copy or build it again"
        );
    }
    assert_eq!(
        kernels_in(&offload_binary(3, &[(0, size)], &object)).unwrap_err(),
        "in offload binary 1: it is an offload binary of version 3, which is not known. If it is not damaged, it needs a newer latchprof"
    );
}

/// A kpack archive whose one code object is compressed, and is said to unpack to `stated_bytes`.
fn kpack(object: &[u8], stated_bytes: u64) -> Vec<u8> {
    let frame = zstd::bulk::compress(object, 1).unwrap();
    let blob = [packed(&[(1, 4), (frame.len() as u64, 4)]), frame].concat();
    let map = |pairs: &[(&str, Value)]| {
        Value::Map(pairs.iter().map(|(key, value)| ((*key).into(), value.clone())).collect())
    };
    let entry = map(&[("ordinal", 0.into()), ("original_size", stated_bytes.into())]);
    let table = map(&[
        ("compression_scheme", "zstd-per-kernel".into()),
        ("zstd_offset", 16.into()),
        ("zstd_size", blob.len().into()),
        ("toc", map(&[("a.so#0", map(&[("gfx942", entry)]))])),
    ]);
    let mut file =
        [b"KPAK".to_vec(), packed(&[(1, 4), (16 + blob.len() as u64, 8)]), blob].concat();
    rmpv::encode::write_value(&mut file, &table).unwrap();
    file
}

#[test]
fn a_kpack_archive_unpacks_no_more_than_it_states_or_than_the_limit() {
    let object = code_object(&[S_ENDPGM]);
    let size = object.len() as u64;
    assert_eq!(kernels_in(&kpack(&object, size)).unwrap(), ["k"]);
    for (stated_bytes, fault) in [
        (size - 1, "it does not unpack to its stated size"),
        (size + 1, "it ends too soon"),
        (1 << 40, "a code object is past the limit of 2 GB"),
    ] {
        assert_eq!(
            kernels_in(&kpack(&object, stated_bytes)).unwrap_err(),
            format!("in a.so#0 for gfx942: it is damaged: {fault}. Copy or build it again")
        );
    }
}

#[test]
fn a_faulty_bundle_is_an_error_that_names_the_entry() {
    let object = code_object(&[S_ENDPGM]);
    let size = object.len() as u64;
    let two = [&object[..], &object].concat();
    assert_eq!(kernels_in(&bundle([(0, size), (size, size)], &two)).unwrap(), ["k", "k"]);
    assert_eq!(
        kernels_in(&bundle([(0, size), (size - 1, size)], &two)).unwrap_err(),
        "in bundle 1: in b: it is damaged: it overlaps another. Copy or build it again"
    );
    assert_eq!(
        kernels_in(&bundle([(0, size), (size, size + 1)], &two)).unwrap_err(),
        "in bundle 1: in b: it is damaged: it ends too soon. Copy or build it again"
    );
    assert_eq!(
        kernels_in(b"CCOB\x04\0\x01\0").unwrap_err(),
        "in bundle 1: it is compressed in version 4 by method 1, and only versions 1 to 3 by zlib or zstd are known"
    );
}

#[test]
fn a_kernel_that_is_only_moved_keeps_its_instructions() {
    // A loop over v_add_f32 with a literal, which s_cbranch_scc0 -3 closes.
    let code = [0x0202_02ff, 0x4049_0fdb, 0xbf84_fffd, S_ENDPGM];
    let file = code_object(&code);
    let moved = instrument(&CodeObject::parse(&file).unwrap(), Probe::None, |_| true)
        .unwrap()
        .bytes
        .unwrap();
    let moved = CodeObject::parse(&moved).unwrap();
    assert_ne!(moved.kernels[0].entry, CodeAddress(CODE_AT));
    assert_eq!(moved.kernels[0].code.unwrap().words.as_flattened(), bytes_of(&code));
    let again = instrument(&moved, Probe::None, |_| true).err().unwrap();
    assert_eq!(again.to_string(), "it has probes already; instrument the original");
}

#[test]
fn a_kernel_that_cannot_be_followed_is_refused_at_the_instruction() {
    let second = CodeAddress(CODE_AT + 4);
    for (code, refusal) in [
        (&[S_NOP, 0xffff_ffff, S_ENDPGM][..], Refusal::Unknown(second)),
        // s_branch 5, past the kernel's end.
        (&[S_NOP, 0xbf82_0005, S_ENDPGM], Refusal::WildBranch(second)),
        // s_setpc_b64 s[6:7], which nothing has set.
        (&[S_NOP, 0xbe80_1d06], Refusal::ComputedJump(second)),
    ] {
        let file = code_object(code);
        let result =
            instrument(&CodeObject::parse(&file).unwrap(), Probe::Blocks, |_| true).unwrap();
        assert_eq!(result.outcomes[0].result.as_ref().err(), Some(&refusal));
        assert!(result.bytes.is_none());
    }
}
