//! The registers as GDB knows them: their description, and their bytes in that order.

use crate::context::Registers;

/// From the thread pointer to the word that points to the thread's vector of thread-local blocks.
pub const THREAD_VECTOR_OFFSET: u64 = 0;

// GDB's numbers. The general registers and the stack pointer come first.
const PC: usize = 32;
const FLAGS: usize = 33;
const VECTORS: usize = 34;
const STATUS: usize = 66;
const CONTROL: usize = 67;

/// For each view of a vector register: its name, the number of lanes, and the types of `f`, `u` and `s` in it.
const VIEWS: [(char, u8, [&str; 3]); 5] = [
    ('d', 2, ["ieee_double", "uint64", "int64"]),
    ('s', 4, ["ieee_single", "uint32", "int32"]),
    ('h', 8, ["", "uint16", "int16"]),
    ('b', 16, ["", "uint8", "int8"]),
    ('q', 1, ["", "uint128", "int128"]),
];

fn vector_type() -> String {
    let (mut types, mut views) = (String::new(), String::new());
    for (view, count, lanes) in VIEWS {
        let mut fields = String::new();
        for (name, lane) in "fus".chars().zip(lanes).filter(|(_, lane)| !lane.is_empty()) {
            types += &format!("<vector id='v{count}{name}' type='{lane}' count='{count}'/>");
            fields += &format!("<field name='{name}' type='v{count}{name}'/>");
        }
        types += &format!("<union id='vn{view}'>{fields}</union>");
        views += &format!("<field name='{view}' type='vn{view}'/>");
    }
    format!("{types}<union id='vector'>{views}</union>")
}

pub fn description() -> String {
    let register = |name: &str, bits: u8, kind: &str| format!("<reg name='{name}' bitsize='{bits}' type='{kind}'/>");
    let numbered = |letter: char, count: u8, bits: u8, kind: &str| -> String {
        (0..count).map(|number| register(&format!("{letter}{number}"), bits, kind)).collect()
    };
    let core = numbered('x', 31, 64, "int")
        + &register("sp", 64, "data_ptr")
        + &register("pc", 64, "code_ptr")
        + &register("cpsr", 32, "int");
    let vectors =
        vector_type() + &numbered('v', 32, 128, "vector") + &register("fpsr", 32, "int") + &register("fpcr", 32, "int");
    format!(
        "<target><architecture>aarch64</architecture><osabi>GNU/Linux</osabi>\
         <feature name='org.gnu.gdb.aarch64.core'>{core}</feature>\
         <feature name='org.gnu.gdb.aarch64.fpu'>{vectors}</feature></target>"
    )
}

pub fn read_all(registers: &Registers) -> Vec<u8> {
    let half = |word: u64| (word as u32).to_le_bytes();
    let mut bytes = Vec::from_iter(registers.general.iter().chain([&registers.pc]).flat_map(|word| word.to_le_bytes()));
    bytes.extend(half(registers.flags));
    bytes.extend(registers.vectors.registers.as_flattened());
    bytes.extend([registers.vectors.status, registers.vectors.control].into_iter().flat_map(half));
    bytes
}

/// `None` if there is no such register, or it has another size.
pub fn write(registers: &mut Registers, number: usize, bytes: &[u8]) -> Option<()> {
    let word = || bytes.try_into().ok().map(u64::from_le_bytes);
    let half = || bytes.try_into().ok().map(u32::from_le_bytes).map(u64::from);
    match number {
        ..PC => registers.general[number] = word()?,
        PC => registers.pc = word()?,
        FLAGS => registers.flags = half()?,
        VECTORS..STATUS => registers.vectors.registers[number - VECTORS] = bytes.try_into().ok()?,
        STATUS => registers.vectors.status = half()?,
        CONTROL => registers.vectors.control = half()?,
        _ => return None,
    }
    Some(())
}
