//! Flips the undefined bits of a scene, runs it natively, and compares what changed with what the rules marked.
//!
//! `ROUNDS=2000 ONLY=pmadd cargo test --release -p vakt-x86-64 --test rules` looks harder at some forms.

use crate::exactness::promise;
use crate::forms::{FORMS, decode, vary};
use crate::model::Shadow;
use crate::native::{FELL_THROUGH, FLAGS, MEMORY, Processor, SIZE, State, can_run};
use crate::random::Random;
use crate::scene::{Scene, X87_CONDITIONS, X87_ENTRIES, X87_STATUS_WORD, X87_TAGS, conditions};
use iced_x86::{Code, Mnemonic, RflagsBits};
use std::collections::BTreeMap;
use vakt_x86_64::registers::{CONDITIONS, MACHINE, RAX, RDX, X87_STACK, X87_STATUS};

/// For each vector form. The forms of the general registers are few and matter most, so they get more.
const ROUNDS: usize = if cfg!(debug_assertions) { 1 } else { 8 };
const MORE_FOR_SCALARS: usize = 6;
const SAMPLES: usize = 12;

/// The flags behind each condition.
const FLAGS_OF: [u32; 8] = {
    let (overflow, carry, zero, sign) = (RflagsBits::OF, RflagsBits::CF, RflagsBits::ZF, RflagsBits::SF);
    [overflow, carry, zero, carry | zero, sign, RflagsBits::PF, sign | overflow, sign | overflow | zero]
};

/// The bits that differ between native runs, in the form of a shadow. `None` if a run faulted.
fn changes(processor: &mut Processor, scene: &Scene, every_choice: bool, random: &mut Random) -> Option<Shadow> {
    processor.load(&scene.bytes, &scene.decoded.instruction);
    // SAFETY: the scene has pointed the address registers into the state, and none of their bits is flipped.
    let mut run = |state: &State| unsafe { processor.run(state) };
    let (first, mut changed, mut changed_conditions) = (run(&scene.values)?, State::ZERO, [0; 8]);
    for choice in 1..if every_choice { 1 << scene.undefined.len() } else { SAMPLES } {
        let (mut state, density) = (scene.values.clone(), 1 + random.below(scene.undefined.len() + 1));
        for (index, &(at, bits)) in scene.undefined.iter().enumerate() {
            state.0[at] ^= match choice {
                _ if every_choice => bits * (choice >> index & 1) as u8,
                1 => bits & state.0[at],
                2 => bits & !state.0[at],
                _ if random.one_in(density) => bits & random.word() as u8,
                _ => 0,
            };
        }
        let other = run(&state)?;
        for at in differing(&first.0, &other.0) {
            changed.0[at] |= first.0[at] ^ other.0[at];
        }
        let pairs = conditions(first.get(FLAGS, 2)).into_iter().zip(conditions(other.get(FLAGS, 2)));
        changed_conditions.iter_mut().zip(pairs).for_each(|(changed, (a, b))| *changed |= a ^ b);
    }
    let mut slots = changed.0[..MACHINE.file_size.into()].to_vec();
    slots[CONDITIONS.into()..][..8].copy_from_slice(&changed_conditions);
    slots[usize::from(X87_STATUS) + 1] = changed.0[X87_STATUS_WORD + 1] & X87_CONDITIONS;
    let (top, tags) = (first.get(X87_STATUS_WORD, 2) as usize >> 11, first.get(X87_TAGS, 2));
    for entry in (0..8).filter(|entry| tags >> (2 * ((top + entry) % 8)) & 3 != 3) {
        let is_changed = changed.0[X87_ENTRIES + 10 * entry..][..10] != [0; 10];
        slots[usize::from(X87_STACK) + entry] = u8::MAX * u8::from(is_changed);
    }
    Some(Shadow { slots, reported: changed.0[FELL_THROUGH] != 0, memory: changed })
}

fn differing<'a>(a: &'a [u8], b: &'a [u8]) -> impl Iterator<Item = usize> {
    let runs = (0..a.len()).step_by(128).map(|start| start..a.len().min(start + 128));
    runs.filter(|run| a[run.clone()] != b[run.clone()]).flatten().filter(|&at| a[at] != b[at])
}

fn is_exempt(scene: &Scene) -> bool {
    let instruction = &scene.decoded.instruction;
    match instruction.mnemonic() {
        // The manual leaves these results undefined, at least for some counts.
        Mnemonic::Bswap | Mnemonic::Shld | Mnemonic::Shrd => {
            instruction.code() == Code::Bswap_r16 || instruction.op1_register().size() == 2
        }
        // After a full turn through the carry, the overflow flag is undefined, though the decoder says that it stays.
        Mnemonic::Rcl | Mnemonic::Rcr => instruction.rflags_modified() == 0,
        // The rule takes a bit that is undefined on both sides of the comparison to be one bit.
        Mnemonic::Cmpxchg | Mnemonic::Cmpxchg8b | Mnemonic::Cmpxchg16b => {
            let is_expected = |at: usize| [RAX, RDX].contains(&((at / 8).min(16) as u8));
            let bits = |side| scene.undefined.iter().filter(move |it| is_expected(it.0) == side).map(|it| it.1);
            bits(true).any(|expected| bits(false).any(|found| expected & found != 0))
                || is_expected(8 * instruction.op0_register().full_register().number())
                    && scene.summary.accesses().is_empty()
        }
        // What it saves counts as defined.
        Mnemonic::Fnsave => true,
        _ => false,
    }
}

/// The kind of fault, and its details.
type Complaint = (&'static str, String);

fn judge(scene: &Scene, marked: &Shadow, changed: &Shadow, every_choice: bool) -> Result<(), Complaint> {
    let promise = promise(scene);
    let is_branch = matches!(scene.summary.control, vakt_ir::Control::Branch(_));
    if marked.reported != changed.reported && (changed.reported || is_branch && every_choice && promise.results) {
        return Err(("the branch is misjudged", format!("reported: {}", marked.reported)));
    }
    // After a report, all that the instruction touches counts as defined.
    if marked.reported {
        return Ok(());
    }
    let registers = differing(&changed.slots, &marked.slots).map(|at| (at, marked.slots[at], changed.slots[at]));
    let memory = differing(&changed.memory.0[MEMORY..], &marked.memory.0[MEMORY..]).map(|at| at + MEMORY);
    for (at, marked, changed) in registers.chain(memory.map(|at| (at, marked.memory.0[at], changed.memory.0[at]))) {
        let condition = at.checked_sub(CONDITIONS.into()).filter(|&index| index < 8);
        if condition.is_some_and(|index| FLAGS_OF[index] & scene.decoded.instruction.rflags_undefined() != 0) {
            continue;
        }
        let is_exact = every_choice && condition.map_or(promise.results, |index| promise.conditions >> index & 1 != 0);
        let kind = match (changed & !marked != 0, condition) {
            (true, None) => "a bit changed but is not marked",
            (true, Some(_)) => "a condition changed but is not marked",
            (false, None) if is_exact => "a bit is marked but cannot change",
            (false, Some(_)) if is_exact => "a condition is marked but cannot change",
            _ => continue,
        };
        return Err((kind, format!("byte {at}: marked {marked:#04x}, changed {changed:#04x}")));
    }
    Ok(())
}

/// Says whether the instruction ran.
fn try_scene(processor: &mut Processor, scene: &mut Scene, random: &mut Random) -> Result<bool, Complaint> {
    let every_choice = !random.one_in(3);
    if every_choice {
        scene.undefine_few(random)
    } else {
        scene.undefine_many(random)
    }
    let before = Shadow::before(scene);
    let marked = before.clone().evaluated(scene);
    let mut code = vakt_ir::Code::default();
    code.is_hot = random.one_in(16);
    let inline = before.propagated(scene, &mut code);
    if inline != marked {
        let slots: Vec<_> = differing(&inline.slots, &marked.slots).collect();
        let memory: Vec<_> = differing(&inline.memory.0, &marked.memory.0).collect();
        return Err(("`propagate` and `evaluate` disagree", format!("slots {slots:?}, memory {memory:?}")));
    }
    if !marked.has_true_mask_of_cells() {
        return Err(("the mask of undefined cells is wrong", String::new()));
    }
    let Some(changed) = changes(processor, scene, every_choice, random) else { return Ok(false) };
    if is_exempt(scene) { Ok(true) } else { judge(scene, &marked, &changed, every_choice).map(|()| true) }
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

#[test]
fn the_rules_agree_with_the_processor() {
    let rounds = setting("ROUNDS").map_or(ROUNDS, |rounds| rounds.parse().expect("ROUNDS is a number"));
    let only = setting("ONLY").unwrap_or_default();
    let mut processor = Processor::take();
    let (mut complaints, mut forms, mut scenes) = (BTreeMap::new(), 0, 0);
    for (&(code, in_memory), example) in FORMS.iter() {
        if !can_run(&decode(example)) || !format!("{code:?}").to_lowercase().contains(&only) {
            continue;
        }
        let mut random = Random(2 * code as u64 + u64::from(in_memory));
        let is_scalar = !Scene::new(example.clone(), &mut random).summary.vector;
        forms += 1;
        for _ in 0..if is_scalar { MORE_FOR_SCALARS * rounds } else { rounds } {
            let mut scene = Scene::new(vary(example, &mut random, can_run), &mut random);
            match scene.is_contained().then(|| try_scene(&mut processor, &mut scene, &mut random)) {
                Some(Err((kind, details))) => {
                    let values = scene.places.iter().filter(|place| place.end <= SIZE);
                    let values: Vec<_> =
                        values.map(|it| format!("{it:?}={:02x?}", &scene.values.0[it.clone()])).collect();
                    let (bytes, undefined) = (&scene.bytes, &scene.undefined);
                    let story = format!("{code:?} {bytes:02x?}: {details}; undefined {undefined:?}\n    {values:?}");
                    complaints.entry((code.mnemonic(), kind)).or_insert(story);
                }
                outcome => scenes += usize::from(outcome == Some(Ok(true))),
            }
        }
    }
    println!("{scenes} scenes of {forms} forms agree, of {} forms in all", FORMS.len());
    let list: Vec<_> = complaints.iter().map(|((_, kind), story)| format!("{kind}: {story}")).collect();
    assert!(list.is_empty(), "{}", list.join("\n"));
    assert!(forms > 1500 || !only.is_empty(), "every x86-64 processor has more forms than {forms}");
    assert!(scenes >= forms || !only.is_empty(), "only {scenes} scenes ran");
}
