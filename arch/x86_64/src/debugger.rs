//! The registers as GDB knows them: their description, and their bytes in that order.

use crate::context::Registers;

/// From the thread pointer to the word that points to the thread's vector of thread-local blocks.
pub const THREAD_VECTOR_OFFSET: u64 = 8;

#[derive(Clone, Copy)]
enum Source {
    /// By the processor's own number.
    General(usize),
    Pc,
    Flags,
    Constant(u64),
    /// So many bytes at this offset of the `fxsave` layout.
    FloatingPoint(usize, usize),
    Tags,
    /// One half of a vector register.
    Vector(usize, usize),
    FsBase,
    GsBase,
}

struct Register {
    feature: &'static str,
    name: String,
    size: usize,
    kind: &'static str,
    source: Source,
}

const GENERAL: [(&str, usize); 8] =
    [("rax", 0), ("rbx", 3), ("rcx", 1), ("rdx", 2), ("rsi", 6), ("rdi", 7), ("rbp", 5), ("rsp", 4)];
const SEGMENTS: [(&str, u64); 6] = [("cs", 0x33), ("ss", 0x2b), ("ds", 0), ("es", 0), ("fs", 0), ("gs", 0)];
const X87_WORDS: [(&str, Source); 8] = [
    ("fctrl", Source::FloatingPoint(0, 2)),
    ("fstat", Source::FloatingPoint(2, 2)),
    ("ftag", Source::Tags),
    ("fiseg", Source::FloatingPoint(12, 4)),
    ("fioff", Source::FloatingPoint(8, 4)),
    ("foseg", Source::FloatingPoint(20, 4)),
    ("fooff", Source::FloatingPoint(16, 4)),
    ("fop", Source::FloatingPoint(6, 2)),
];
const FLAGS: [(&str, u8); 9] =
    [("CF", 0), ("PF", 2), ("AF", 4), ("ZF", 6), ("SF", 7), ("TF", 8), ("IF", 9), ("DF", 10), ("OF", 11)];
const LANES: [(&str, &str, u8); 6] = [
    ("v4_float", "ieee_single", 4),
    ("v2_double", "ieee_double", 2),
    ("v16_int8", "int8", 16),
    ("v8_int16", "int16", 8),
    ("v4_int32", "int32", 4),
    ("v2_int64", "int64", 2),
];
const ABRIDGED_TAGS: usize = 4;

fn table() -> Vec<Register> {
    let mut all = Vec::new();
    let mut add =
        |feature, name: &str, size, kind, source| all.push(Register { feature, name: name.into(), size, kind, source });
    for (name, number) in GENERAL {
        add("core", name, 8, if name.ends_with('p') { "data_ptr" } else { "int64" }, Source::General(number));
    }
    (8..16).for_each(|number| add("core", &format!("r{number}"), 8, "int64", Source::General(number)));
    add("core", "rip", 8, "code_ptr", Source::Pc);
    add("core", "eflags", 4, "flags", Source::Flags);
    SEGMENTS.into_iter().for_each(|(name, selector)| add("core", name, 4, "int32", Source::Constant(selector)));
    (0..8).for_each(|n| add("core", &format!("st{n}"), 10, "i387_ext", Source::FloatingPoint(32 + 16 * n, 10)));
    X87_WORDS.into_iter().for_each(|(name, source)| add("core", name, 4, "int", source));
    (0..16).for_each(|number| add("sse", &format!("xmm{number}"), 16, "vector", Source::Vector(number, 0)));
    add("sse", "mxcsr", 4, "int", Source::FloatingPoint(24, 4));
    add("linux", "orig_rax", 8, "int", Source::Constant(u64::MAX));
    add("segments", "fs_base", 8, "int", Source::FsBase);
    add("segments", "gs_base", 8, "int", Source::GsBase);
    (0..16).for_each(|number| add("avx", &format!("ymm{number}h"), 16, "uint128", Source::Vector(number, 16)));
    all
}

pub fn description() -> String {
    let flags = FLAGS.map(|(name, bit)| format!("<field name='{name}' start='{bit}' end='{bit}'/>")).concat();
    let lanes =
        LANES.map(|(name, kind, count)| format!("<vector id='{name}' type='{kind}' count='{count}'/>")).concat();
    let views = LANES.map(|(name, ..)| format!("<field name='{name}' type='{name}'/>")).concat();
    let mut xml = "<target><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>".to_owned();
    for group in table().chunk_by(|a, b| a.feature == b.feature) {
        xml += &format!("<feature name='org.gnu.gdb.i386.{}'>", group[0].feature);
        match group[0].feature {
            "core" => xml += &format!("<flags id='flags' size='4'>{flags}</flags>"),
            "sse" => xml += &format!("{lanes}<union id='vector'>{views}<field name='uint128' type='uint128'/></union>"),
            _ => {}
        }
        for Register { name, size, kind, .. } in group {
            xml += &format!("<reg name='{name}' bitsize='{}' type='{kind}'/>", 8 * size);
        }
        xml += "</feature>";
    }
    xml + "</target>"
}

fn read(registers: &Registers, register: &Register) -> Vec<u8> {
    let word = |value: u64| value.to_le_bytes().to_vec();
    let mut bytes = match register.source {
        Source::General(number) => word(registers.general[number]),
        Source::Pc => word(registers.pc),
        Source::Flags => word(registers.flags),
        Source::Constant(value) => word(value),
        Source::FloatingPoint(offset, size) => registers.vectors.floating_point()[offset..][..size].to_vec(),
        Source::Tags => {
            let in_use = registers.vectors.floating_point()[ABRIDGED_TAGS];
            word((0..8).filter(|number| in_use & 1 << number == 0).map(|number| 3 << (2 * number)).sum())
        }
        Source::Vector(number, offset) => registers.vectors.vector(number)[offset..].to_vec(),
        Source::FsBase => word(registers.fs_base),
        Source::GsBase => word(registers.gs_base),
    };
    bytes.resize(register.size, 0);
    bytes
}

pub fn read_all(registers: &Registers) -> Vec<u8> {
    table().iter().flat_map(|register| read(registers, register)).collect()
}

/// `None` if there is no such register, or it cannot have this value.
pub fn write(registers: &mut Registers, number: usize, bytes: &[u8]) -> Option<()> {
    let register = table().into_iter().nth(number).filter(|register| register.size == bytes.len())?;
    let value = bytes.iter().take(8).rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
    let mut floating_point = registers.vectors.floating_point();
    match register.source {
        _ if read(registers, &register) == bytes => {}
        Source::General(number) => registers.general[number] = value,
        Source::Pc => registers.pc = value,
        Source::Flags => registers.flags = value,
        Source::Constant(_) => return None,
        Source::FloatingPoint(offset, size) => floating_point[offset..][..size].copy_from_slice(&bytes[..size]),
        Source::Tags => {
            floating_point[ABRIDGED_TAGS] =
                (0..8).filter(|number| value >> (2 * number) & 3 != 3).map(|n| 1 << n).sum();
        }
        Source::Vector(number, offset) => {
            let mut whole = registers.vectors.vector(number);
            whole[offset..][..16].copy_from_slice(bytes);
            registers.vectors.set_vector(number, &whole);
        }
        Source::FsBase => registers.fs_base = value,
        Source::GsBase => registers.gs_base = value,
    }
    if floating_point != registers.vectors.floating_point() {
        registers.vectors.set_floating_point(&floating_point);
    }
    Some(())
}
