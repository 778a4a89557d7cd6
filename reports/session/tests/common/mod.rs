//! A session whose outputs are kept in memory, on a real program's modules and stacks.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use vakt_options::{Environment, Options};
use vakt_report::finding::{Family, Finding, Kind, LeakClass, Op};
use vakt_report::{Block, Destination, Evidence, LeakRecord, Problem, Session, Setup};
use vakt_symbols::Modules;

const MALLOC: u64 = 0x10;
const FREE: u64 = 0x20;
pub const START: u64 = 0x5000;

pub struct Program {
    path: PathBuf,
    pub allocated: Vec<u64>,
    pub freed: Vec<u64>,
    /// Two lines of `fill`, which `main` calls.
    pub first: Vec<u64>,
    pub second: Vec<u64>,
}

pub static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(concat!("stacks-", env!("CARGO_CRATE_NAME")));
    let source = programs().join("stacks.c");
    assert!(Command::new("gcc").args(["-g", "-no-pie", "-o"]).args([&path, &source]).status().unwrap().success());
    let output = String::from_utf8(Command::new(&path).output().unwrap().stdout).unwrap();
    let stack = |name: &str| -> Vec<u64> {
        let line = output.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().map(|address| address.parse().unwrap()).collect()
    };
    let exact = |name| stack(name).iter().enumerate().map(|(depth, address)| address - u64::from(depth == 0)).collect();
    let (allocated, freed) = ([vec![MALLOC], stack("allocated")].concat(), [vec![FREE], stack("freed")].concat());
    Program { allocated, freed, first: exact("first"), second: exact("second"), path }
});

pub fn programs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs")
}

/// Each destination's writes, one by one.
type Written = Arc<Mutex<HashMap<String, Vec<String>>>>;

struct Recorder(String, Written);

impl Write for Recorder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0 == "/full" {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.1.lock().unwrap().entry(self.0.clone()).or_default().push(String::from_utf8(bytes.to_vec()).unwrap());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Run {
    pub session: Session,
    written: Written,
}

impl Run {
    pub fn new(options: &str) -> Self {
        Self::try_new(options).unwrap()
    }

    pub fn try_new(options: &str) -> Result<Self, String> {
        let environment = Environment { directory: programs(), ..Environment::default() };
        let words = ["--json-file=/json"].into_iter().chain(options.split_whitespace());
        let options = Options::from_words(words, &environment).unwrap();
        let modules = Arc::new(Modules::new());
        modules.register_file(&PROGRAM.path, 0).unwrap();
        let written = Written::default();
        let shared = written.clone();
        let open = move |destination: &Destination| match destination.to_string() {
            name if name == "/denied" => Err(io::ErrorKind::PermissionDenied.into()),
            name => Ok(Box::new(Recorder(name, shared.clone())) as Box<dyn Write + Send>),
        };
        let setup = Setup {
            options: &options,
            environment: &environment,
            modules,
            command: &["./stacks".into(), "<a> & b".into()],
            open: Box::new(open),
            stderr_is_terminal: false,
            continues_log: false,
        };
        let session = Session::new(setup).map_err(|error| error.to_string())?;
        session.name_code(MALLOC, "malloc");
        session.name_code(FREE, "free");
        session.begin();
        Ok(Self { session, written })
    }

    pub fn writes(&self, destination: &str) -> Vec<String> {
        self.written.lock().unwrap().get(destination).cloned().unwrap_or_default()
    }

    pub fn log(&self) -> String {
        self.writes("standard error").concat()
    }

    /// The log without what changes from run to run.
    pub fn steady_log(&self) -> String {
        let log = self.log().replace(&format!("=={}==", std::process::id()), "==PID==");
        let steady = |word| if str::starts_with(word, "0x") && word.ends_with(':') { "0x_:" } else { word };
        log.split(' ')
            .map(steady)
            .collect::<Vec<_>>()
            .join(" ")
            .replace(" \n", "\n")
            .replace(env!("CARGO_PKG_VERSION"), "VERSION")
    }

    pub fn findings(&self) -> Vec<Finding> {
        let finding = |line: &String| Finding::from_record(serde_json::from_str(line).unwrap()).unwrap();
        self.writes("/json").iter().filter_map(finding).collect()
    }
}

pub fn block() -> Block<'static> {
    Block::new(START, 16, Family::Malloc, &PROGRAM.allocated)
}

pub fn overflow(stack: &[u64]) -> Evidence<'_> {
    let problem = Problem::access(Kind::HeapBufferOverflow, Op::Write, START + 16, 4);
    Evidence { block: Some(block()), ..Evidence::new(problem, stack) }
}

pub fn leak(class: LeakClass, bytes: u64) -> LeakRecord<'static> {
    LeakRecord { class, bytes, blocks: 1, indirect_bytes: 0, stack: &PROGRAM.allocated, owner: &[], history: None }
}
