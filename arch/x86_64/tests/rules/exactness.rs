//! Which rules promise to mark no bit that cannot change.

use crate::scene::Scene;
use iced_x86::{Mnemonic, Register};
use vakt_ir::Shape;
use vakt_ir::flow::{Binary, Id, Operation};
use vakt_x86_64::registers::{MASKS, X87_STACK};

/// Mnemonics, with or without a `v` before them. A `*` stands for any ending.
const EXACT_RESULTS: &str = "
    mov* lddqu xchg bswap push* pop lahf sahf leave lods* stos* cbw cwd* cdq* cqo set* cmov* j* loop
    add sub inc dec neg xadd and andn or xor not cmp test bt* blsi blsr blsmsk bzhi bextr pdep pext tzcnt lzcnt
    shl* sal shr* sar* rol ror*
    paddb paddw paddd paddq psubb psubw psubd psubq phaddw phaddd phsubw phsubd pminu* pmins* pmax* plzcnt*
    pand* por* pxor* andp* andnp* orp* xorp* pternlog* psll* psrl* psra* prol* pror* pshld* pshrd*
    pcmpeq* pcmpgt* pcmpb pcmpw pcmpd pcmpq pcmpu* ptest* testp* k*
    pmovzx* pmovsx* pmovm* pmovus* pmovw* pmovd* pmovq* pmovb2m packus* punpck* unpck* shuf* perm* palignr align*
    pshufb pshufw pshufd pshuflw pshufhw pblend* blend* pinsr* pextr* insert* extract* pbroadcast* broadcast*
    maskmov* pmaskmov* zero* pgather* gather* pscatter* scatter* pcompress* compress* pexpand* expand*";
const EXACT_CONDITIONS: &str = "cmp test sub and andn or xor neg scas* cmpsb cmpsw cmpsq";
const EXACT_ZERO_AND_CARRY: &str = "ptest testp* kortest* ktest*";
/// These stay exact when both sources are one register.
const IDIOMS: &str = "xor sub sbb and or test cmp add andn pxor* xorp* pand* andnp* psub* pcmpeq* pcmpgt* kxor* kxnor*";

fn is_listed(list: &str, mnemonic: Mnemonic) -> bool {
    let name = format!("{mnemonic:?}").to_lowercase();
    let fits = |pattern: &str, name: &str| pattern.strip_suffix('*').map_or(pattern == name, |it| name.starts_with(it));
    list.split_whitespace().any(|it| fits(it, &name) || name.strip_prefix('v').is_some_and(|name| fits(it, name)))
}

pub struct Promise {
    pub results: bool,
    /// One bit for each condition.
    pub conditions: u8,
}

/// All but overflow and parity, which compilers seldom test.
const ORDER_AND_EQUALITY: u8 = 0b1101_1110;
const ZERO_AND_CARRY: u8 = 0b0000_0110;

pub fn promise(scene: &Scene) -> Promise {
    let mnemonic = scene.decoded.instruction.mnemonic();
    if scene.undefined.is_empty() {
        return Promise { results: true, conditions: u8::MAX };
    }
    let holds = !is_steered_by_undefined(scene) && (!repeats_a_register(scene) || is_idiom(scene));
    let lists = [(EXACT_CONDITIONS, ORDER_AND_EQUALITY), (EXACT_ZERO_AND_CARRY, ZERO_AND_CARRY)];
    let conditions = lists.iter().find(|list| holds && is_listed(list.0, mnemonic)).map_or(0, |list| list.1);
    Promise { results: holds && is_listed(EXACT_RESULTS, mnemonic), conditions }
}

fn registers(scene: &Scene) -> Vec<Register> {
    let instruction = &scene.decoded.instruction;
    let named = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    named.filter(|&register| register != Register::None).collect()
}

fn is_idiom(scene: &Scene) -> bool {
    let instruction = &scene.decoded.instruction;
    matches!(registers(scene)[..], [.., a, b] if a == b)
        && !instruction.has_op_mask()
        && is_listed(IDIOMS, instruction.mnemonic())
}

/// Whether two inputs overlap. The rules take them to be independent.
fn repeats_a_register(scene: &Scene) -> bool {
    let instruction = &scene.decoded.instruction;
    let implied = match instruction.mnemonic() {
        Mnemonic::Lea => vec![instruction.memory_base(), instruction.memory_index()],
        Mnemonic::Cmpxchg => vec![Register::RAX],
        Mnemonic::Pblendvb | Mnemonic::Blendvps | Mnemonic::Blendvpd => vec![Register::XMM0],
        _ => vec![instruction.op_mask()],
    };
    let mut all: Vec<_> = registers(scene).into_iter().chain(implied).map(Register::full_register).collect();
    all.sort();
    all.windows(2).any(|pair| pair[0] == pair[1])
}

/// Whether a count, an index or a mask that packs or loads has an undefined bit. Then all that it steers is undefined.
fn is_steered_by_undefined(scene: &Scene) -> bool {
    use Binary::{Collect, Deposit, RotateLeft, ShiftLeft, ShiftRight, ShiftRightSigned};
    let may_skip_memory = scene.summary.accesses().iter().any(|access| access.shape != Shape::Plain);
    scene.flow.nodes().iter().any(|node| match node.operation {
        Operation::Get(MASKS..X87_STACK) if may_skip_memory => scene.undefined.iter().any(|it| is_in_mask(it.0)),
        Operation::Select { mask, .. } if may_skip_memory => draws_on_undefined(scene, mask),
        Operation::Binary {
            op: ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft | Deposit | Collect,
            b: id,
            ..
        }
        | Operation::Lookup { indexes: id, .. }
        | Operation::Compress { mask: id, .. }
        | Operation::Expand { mask: id, .. } => draws_on_undefined(scene, id),
        _ => false,
    })
}

fn is_in_mask(at: usize) -> bool {
    (MASKS.into()..X87_STACK.into()).contains(&at)
}

fn draws_on_undefined(scene: &Scene, id: Id) -> bool {
    let node = scene.flow.node(id);
    let bytes = match node.operation {
        Operation::Get(offset) => offset.into()..usize::from(offset) + usize::from(node.size),
        Operation::Load { .. } => crate::native::MEMORY..crate::native::SIZE,
        operation => {
            let mut any = false;
            operation.for_each_input(|input| any |= draws_on_undefined(scene, input));
            return any;
        }
    };
    scene.undefined.iter().any(|(at, _)| bytes.contains(at))
}
