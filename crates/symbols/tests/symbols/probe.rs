//! Builds the programs in `tests/programs`, and talks to their `probe.c`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;
use vakt_symbols::{CallFrame, Modules, Registers, Unwinder};

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// The number of the line that ends with the comment `marker`.
pub fn marked_line(name: &str, marker: &str) -> u32 {
    let text = std::fs::read_to_string(source(name)).unwrap();
    text.lines().position(|line| line.ends_with(&format!("// {marker}"))).unwrap() as u32 + 1
}

static PLAIN_PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| probe_object(""));
static TRACKING_PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| probe_object("-DTRACK_BLOCKS"));

fn probe_object(flags: &str) -> Vec<u8> {
    let scratch = Program { folder: TempDir::new().unwrap() };
    scratch.run(&format!("gcc -c -fPIC {flags}"), &[source("probe.c")]);
    std::fs::read(scratch.folder.path().join("probe.o")).unwrap()
}

pub struct Program {
    pub folder: TempDir,
}

impl Program {
    /// `command` is a compiler with its flags.
    pub fn build(name: &str, command: &str) -> Self {
        let program = Self { folder: TempDir::new().unwrap() };
        let probe = if name.starts_with("objects") { &TRACKING_PROBE } else { &PLAIN_PROBE };
        std::fs::write(program.folder.path().join("probe.o"), &**probe).unwrap();
        let probe = if name.ends_with(".rs") { "-Clink-arg=probe.o" } else { "probe.o" };
        program.run(&format!("{command} -o program {probe}"), &[source(name)]);
        program
    }

    pub fn run(&self, command: &str, paths: &[PathBuf]) {
        let mut words = command.split_whitespace();
        let output =
            Command::new(words.next().unwrap()).args(words).args(paths).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("program")
    }

    /// Runs the program, and calls `inspect` at each of its stops. Returns how many there were.
    pub fn at_each_stop(&self, modules: &Modules, mut inspect: impl FnMut(&mut Stop)) -> usize {
        let mut child = Command::new(self.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut stop = Stop {
            child,
            output,
            modules,
            label: String::new(),
            saved: Vec::new(),
            backtrace: Vec::new(),
            blocks: Vec::new(),
        };
        let mut count = 0;
        while stop.next() {
            inspect(&mut stop);
            writeln!(stop.child.stdin.as_ref().unwrap()).unwrap();
            count += 1;
        }
        assert!(stop.child.wait().unwrap().success());
        count
    }
}

pub struct Stop<'a> {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    pub modules: &'a Modules,
    pub label: String,
    saved: Vec<u64>,
    /// By the C library, from inside the probe.
    pub backtrace: Vec<u64>,
    /// Each is an address, a size and a stack.
    pub blocks: Vec<Vec<u64>>,
}

fn hex(word: &str) -> u64 {
    u64::from_str_radix(word, 16).unwrap()
}

impl Stop<'_> {
    fn next(&mut self) -> bool {
        self.blocks.clear();
        for line in self.output.by_ref().map(Result::unwrap) {
            let (kind, rest) = line.split_once(' ').unwrap_or((&line, ""));
            let numbers = || rest.split_whitespace().map(hex).collect();
            match (kind, &rest.split_whitespace().collect::<Vec<_>>()[..]) {
                ("label", _) => self.label = rest.to_owned(),
                ("registers", _) => self.saved = numbers(),
                ("backtrace", _) => self.backtrace = numbers(),
                ("block", _) => self.blocks.push(numbers()),
                ("map", [range, "r-xp", offset, _, _, path]) if path.starts_with('/') => {
                    let (start, end) = range.split_once('-').map(|(start, end)| (hex(start), hex(end))).unwrap();
                    let file = std::fs::File::open(path).unwrap();
                    self.modules
                        .register_open_mapping(start, end - start, hex(offset), Path::new(path), &file)
                        .unwrap();
                }
                ("ready", _) => return true,
                _ => {}
            }
        }
        false
    }

    pub fn read(&mut self, address: u64) -> Option<u64> {
        self.child.stdin.as_ref().unwrap().write_all(format!("{address:x}\n").as_bytes()).unwrap();
        u64::from_str_radix(&self.output.next().unwrap().unwrap(), 16).ok()
    }

    /// The second argument of `stop`.
    pub fn subject(&self) -> u64 {
        self.saved[4]
    }

    pub fn registers(&self) -> (u64, Registers) {
        (self.saved[16], Registers::from_dwarf_order(self.saved[..16].try_into().unwrap()))
    }

    pub fn frames(&mut self) -> Vec<CallFrame> {
        let (pc, registers) = self.registers();
        self.modules.call_frames(pc, registers, |address| self.read(address), 64)
    }

    pub fn unwind(&mut self, unwinder: &mut Unwinder) -> Vec<u64> {
        let (pc, registers) = self.registers();
        let start = (pc, registers.sp().unwrap(), registers.fp().unwrap());
        let mut stack = [0; 64];
        let depth = unwinder.unwind(self.modules, start, |address| self.read(address), &mut stack);
        stack[..depth].to_vec()
    }
}
