//! Where a function's computed jumps may go. A table's address takes two instructions, and its entries are short.

use crate::word::Word;

/// No table is followed further.
const MOST_LABELS: u64 = 4096;
/// A jump has loaded its entry, and formed its base, within this many instructions.
const NEARBY: usize = 16;

/// How the entries of a table lead to labels.
#[derive(Clone, Copy)]
struct Form {
    /// What they are added to, if that is not the table itself.
    base: Option<u64>,
    size: u64,
    is_signed: bool,
    shift: u32,
}

const ADDRESSES: Form = Form { base: Some(0), size: 8, is_signed: false, shift: 0 };
const DISTANCES: Form = Form { base: None, size: 4, is_signed: true, shift: 0 };

/// Each address that an `adr`, or an `adrp` and a later `add`, gives.
fn formed_addresses(words: &[Word], start: u64) -> Vec<u64> {
    let (mut pages, mut addresses) = ([None; 32], Vec::new());
    for (word, pc) in words.iter().zip((start..).step_by(4)) {
        if word.matches(0x1f00_0000, 0x1000_0000) {
            pages[usize::from(word.rd())] = Some(word.relative_address(pc));
            addresses.extend((!word.bit(31)).then(|| word.relative_address(pc)));
        } else if word.matches(0xffc0_0000, 0x9100_0000) {
            addresses.extend(pages[usize::from(word.rn())].map(|page| page + u64::from(word.bits(21, 10))));
        }
    }
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

/// `ldrb wi, [table, index]; adr xb, BASE; add xt, xb, wi, sxtb 2; br xt`, or its like, up to the jump.
fn form_of_jump(words: &[Word], start: u64) -> Option<Form> {
    let last =
        |end: usize, is_wanted: &dyn Fn(Word) -> bool| (0..end).rev().take(NEARBY).find(|&at| is_wanted(words[at]));
    let jump = words.last().filter(|word| word.matches(0xffff_fc1f, 0xd61f_0000))?;
    let sum = last(words.len(), &|word| word.matches(0xffc0_0000, 0x8b00_0000) && word.rd() == jump.rn())?;
    let add = words[sum];
    let base = last(sum, &|word| word.matches(0x9f00_0000, 0x1000_0000) && word.rd() == add.rn())?;
    let load = words[last(sum, &|word| word.matches(0x3f20_0c00, 0x3820_0800) && word.rd() == add.rm())?];
    let is_extended = add.bit(21);
    Some(Form {
        base: Some(words[base].relative_address(start + 4 * base as u64)),
        size: 1 << load.bits(31, 30),
        is_signed: load.bit(23) || is_extended && add.bit(15),
        shift: add.bits(if is_extended { 12 } else { 15 }, 10),
    })
}

/// `code` is a whole function, and `read` fetches eight bytes. Every address that it forms is read as each kind of table,
/// so most of the answers are no labels at all.
pub fn labels_in_formed_tables(code: &[u8], start: u64, read: impl Fn(u64) -> Option<u64>) -> Vec<u64> {
    let words = Vec::from_iter(code.chunks(4).filter_map(Word::at_start_of));
    let is_inside = |target: &u64| target.wrapping_sub(start) < code.len() as u64;
    let (mut labels, tables): (Vec<_>, Vec<_>) = formed_addresses(&words, start).into_iter().partition(is_inside);
    let forms = (1..=words.len()).filter_map(|end| form_of_jump(&words[..end], start));
    for Form { base, size, is_signed, shift } in forms.chain([ADDRESSES, DISTANCES]) {
        let unused = 64 - 8 * size;
        for &table in &tables {
            let entries = (0..MOST_LABELS).map_while(|index| Some(read(table + size * index)? << unused));
            let distances = entries.map(|it| if is_signed { (it as i64 >> unused) as u64 } else { it >> unused });
            labels.extend(distances.map(|it| base.unwrap_or(table).wrapping_add(it << shift)).take_while(is_inside));
        }
    }
    labels
}
