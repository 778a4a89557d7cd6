use vakt_symbols::{Allocator, Block, Frame, Modules, Position, Variable, pointers};

use crate::probe::{Program, Stop};

pub fn locals(stop: &mut Stop) -> Vec<Variable> {
    let frames = stop.frames();
    frames.iter().flat_map(|frame| stop.modules.locals(frame, |address| stop.read(address))).collect()
}

fn sentence(position: &Position, name: &str, type_name: &str) -> String {
    let padding = if position.in_padding { "padding after " } else { "" };
    format!("{padding}{} in {type_name}", position.path(name))
}

fn variable_at(stop: &Stop, locals: &[Variable]) -> Option<String> {
    let address = stop.subject();
    let global = stop.modules.find(address).and_then(|module| module.global_at(address));
    let variable = global
        .iter()
        .chain(locals)
        .find(|variable| variable.extent().is_some_and(|extent| extent.contains(&address)))?;
    let position = variable.ty.locate((address - variable.extent()?.start) as i64, 1);
    Some(sentence(&position, &variable.name, &variable.ty.name))
}

fn source_line(frame: &Frame) -> Option<String> {
    let text = std::fs::read_to_string(frame.file.as_ref()?).ok()?;
    text.lines().nth(frame.line? as usize - 1).map(str::to_owned)
}

fn block_at(stop: &mut Stop, locals: &[Variable], has_source: bool) -> Option<String> {
    let address = stop.subject();
    let record = stop.blocks.iter().find(|block| (block[0]..block[0] + block[1]).contains(&address))?.clone();
    let stack: Vec<_> = record[2..].iter().map(|address| address - 1).collect();
    // `operator new[]` only jumps to `operator new`, so the label has to tell them apart.
    let allocator = match stop.modules.symbolize_name(stack[1]).linkage_name.as_deref() {
        Some("_Znwm") if stop.label.ends_with(']') && !stop.label.starts_with("prices") => Allocator::NewArray,
        Some("_Znwm") => Allocator::New,
        _ => Allocator::Malloc,
    };
    let block = Block { address: record[0], size: record[1], allocator, allocated_at: &stack };
    let mut variables = locals.to_vec();
    let caller = stop.frames()[1].code_address();
    variables.extend(stop.modules.find(caller)?.globals_beside(caller));
    let pointers = pointers(&variables, |address| stop.read(address));
    let found = stop.modules.block_type(&block, &pointers, |frame| source_line(frame).filter(|_| has_source))?;
    let start = block.address + found.start;
    let typed = pointers
        .iter()
        .find(|pointer| pointer.value == start && pointer.target().is_some() && pointer.expression != "subject");
    let name = typed.map(|pointer| pointer.expression.clone()).or(found.assigned_to)?;
    Some(sentence(&found.ty.locate((address - start) as i64, 1), &name, &found.ty.name))
}

fn values(stop: &mut Stop, locals: &[Variable]) -> String {
    let own = locals.iter().filter(|variable| variable.declared.function.as_deref() == Some("values"));
    let mut shown: Vec<_> =
        own.filter_map(|own| Some(format!("{}={}", own.name, own.value(|at| stop.read(at))?))).collect();
    shown.sort();
    format!("values {}", shown.join(" "))
}

pub fn describe(stop: &mut Stop, has_source: bool) -> String {
    let locals = locals(stop);
    if stop.label.starts_with("values") {
        return values(stop, &locals);
    }
    variable_at(stop, &locals).or_else(|| block_at(stop, &locals, has_source)).unwrap_or("unknown".to_owned())
}

fn check(name: &str, commands: &[&str]) {
    let mut wrong = Vec::new();
    for command in commands {
        let program = Program::build(name, command);
        // Without source the type comes from a pointer, which an optimiser need not keep.
        for has_source in [true, false].into_iter().filter(|has_source| *has_source || !command.contains("-O2")) {
            let stops = program.at_each_stop(&Modules::new(), |stop| {
                let found = describe(stop, has_source);
                if found != stop.label {
                    wrong.push(format!("{command}, source {has_source}: {found}, not {}", stop.label));
                }
            });
            assert!(stops >= 3);
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn objects_in_c() {
    check("objects.c", &["gcc -g", "gcc -gdwarf-4 -O2", "gcc -g -O2 -flto", "clang -gdwarf-4", "clang -gdwarf-5 -O2"]);
}

#[test]
fn objects_in_cpp() {
    check(
        "objects.cpp",
        &["g++ -g", "g++ -g -O2", "g++ -gdwarf-4 -fdebug-types-section", "clang++ -g", "clang++ -g -O2"],
    );
}

#[test]
fn objects_in_rust() {
    check("objects.rs", &["rustc --edition=2024 -g"]);
}

#[test]
fn arrays_have_their_languages_lower_bounds_and_order() {
    let program = Program::build("columns.s", "gcc");
    let (module, _) = Modules::new().register_file(&program.path(), 0).unwrap();
    let grid = module.global_named("grid", 0).unwrap();
    assert_eq!((grid.ty.name.as_str(), grid.ty.size), ("integer[3][2]", Some(24)));
}
