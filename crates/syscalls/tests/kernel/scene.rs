//! Makes real calls on memory that is watched as Memcheck would watch it.
//!
//! A scene sets only what the manual asks a caller to set. Each call must then raise no alarm, every byte that changes
//! must be reported as written, every byte so reported must really be stored, and the descriptors that come and go must
//! be those reported.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;

use vakt_syscalls::{Access, Args, Effect, FdChange, IoUrings, Memory, UNKNOWN, lookup};

const SIZE: usize = 1 << 17;
const GAP: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Forbidden,
    Undefined,
    Defined,
}

pub struct Scene {
    base: u64,
    state: Vec<State>,
    used: usize,
    /// Memory outside the scene's own that may be read.
    mappings: Vec<Range<u64>>,
    rings: IoUrings,
    folder: tempfile::TempDir,
    calls: usize,
    /// Bytes reported as written that kept the pattern: the call's ordinal and name, and the offset.
    unchanged: BTreeSet<(usize, &'static str, usize)>,
    /// Lets the next call report more than it stores.
    is_loose: bool,
}

/// Plays `script` on two patterns. A byte that keeps both, and two more to rule out chance, was not stored.
pub fn play(script: impl Fn(&mut Scene)) {
    // Descriptors, signals and children belong to the whole process.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let unchanged = |pattern: u8| {
        let inherited = open_descriptors();
        let mut scene = Scene::new(pattern);
        script(&mut scene);
        for &fd in open_descriptors().difference(&inherited) {
            raw(libc::SYS_close, &[fd as u64]);
        }
        scene.unchanged
    };
    let mut never_stored = &unchanged(0xa5) & &unchanged(0x5a);
    if !never_stored.is_empty() {
        never_stored = &never_stored & &(&unchanged(0xc3) & &unchanged(0x3c));
    }
    assert!(never_stored.is_empty(), "reported as written but never stored: {never_stored:?}");
}

/// While this is held, no scene is counting descriptors.
pub fn alone(job: impl Fn()) {
    play(|_| job());
}

fn padded(args: &[u64]) -> Args {
    std::array::from_fn(|index| args.get(index).copied().unwrap_or(0))
}

pub fn raw(number: i64, args: &[u64]) -> i64 {
    let [a, b, c, d, e, f] = padded(args);
    // SAFETY: the scripts pass only pointers into a scene's memory, to which Rust holds no reference.
    let result = unsafe { libc::syscall(number, a, b, c, d, e, f) };
    if result == -1 { -i64::from(std::io::Error::last_os_error().raw_os_error().unwrap()) } else { result }
}

fn open_descriptors() -> BTreeSet<i32> {
    (0..128).filter(|&fd| raw(libc::SYS_fcntl, &[fd as u64, libc::F_GETFD as u64]) >= 0).collect()
}

impl Memory for Scene {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let end = address + buffer.len() as u64;
        let is_mapped = self.mappings.iter().any(|mapping| mapping.start <= address && end <= mapping.end);
        if is_mapped {
            // SAFETY: the range lies in a mapping that is never unmapped.
            unsafe { std::ptr::copy(address as *const u8, buffer.as_mut_ptr(), buffer.len()) };
        }
        is_mapped
    }
}

impl Scene {
    fn new(pattern: u8) -> Self {
        let base = raw(libc::SYS_mmap, &[0, SIZE as u64, 3, (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64]) as u64;
        let mut scene = Self {
            base,
            state: vec![State::Forbidden; SIZE],
            used: GAP,
            mappings: Vec::from_iter(std::iter::once(base..base + SIZE as u64)),
            rings: IoUrings::default(),
            folder: tempfile::tempdir().unwrap(),
            calls: 0,
            unchanged: BTreeSet::new(),
            is_loose: false,
        };
        scene.put(base, &vec![pattern; SIZE]);
        scene.state.fill(State::Forbidden);
        scene
    }

    /// Memory as `malloc` gives it.
    pub fn blank(&mut self, len: usize) -> u64 {
        let start = self.used.next_multiple_of(if len >= 4096 { 4096 } else { GAP });
        self.state[start..start + len].fill(State::Undefined);
        self.used = start + len + GAP;
        self.base + start as u64
    }

    pub fn put(&mut self, address: u64, bytes: &[u8]) {
        assert!(self.read(address, &mut bytes.to_vec()));
        // SAFETY: the line above found the range in a mapping, and all of them are writable.
        unsafe { std::ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        if let Some(state) = self.state.get_mut(address.wrapping_sub(self.base) as usize..) {
            state[..bytes.len()].fill(State::Defined);
        }
    }

    /// A structure with only these fields set, each an offset, a size and a value.
    pub fn partly(&mut self, len: usize, fields: &[(u64, usize, u64)]) -> u64 {
        let address = self.blank(len);
        fields.iter().for_each(|&(offset, size, value)| self.put(address + offset, &value.to_le_bytes()[..size]));
        address
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> u64 {
        let address = self.blank(bytes.len());
        self.put(address, bytes);
        address
    }

    pub fn words(&mut self, words: &[u64]) -> u64 {
        self.bytes(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    pub fn int(&mut self, value: u32) -> u64 {
        self.bytes(&value.to_le_bytes())
    }

    pub fn text(&mut self, text: &str) -> u64 {
        self.bytes(format!("{text}\0").as_bytes())
    }

    /// A name in the scene's own folder.
    pub fn path(&mut self, name: &str) -> u64 {
        self.text(&self.path_text(name))
    }

    pub fn path_text(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().into()
    }

    /// A number that the program could use without an alarm.
    #[track_caller]
    pub fn get(&self, address: u64, size: usize) -> u64 {
        let mut bytes = [0; 8];
        assert!(self.read(address, &mut bytes[..size]));
        let state = self.state.get(address.wrapping_sub(self.base) as usize..).map_or(&[][..], |state| &state[..size]);
        assert!(state.iter().all(|&state| state == State::Defined), "the value is undefined");
        u64::from_le_bytes(bytes)
    }

    pub fn loosely(&mut self) -> &mut Self {
        self.is_loose = true;
        self
    }

    #[track_caller]
    pub fn ok(&mut self, number: i64, args: &[u64]) -> u64 {
        let result = self.call(number, args);
        assert!(result >= 0, "{}", lookup(number as u64).unwrap().trace(&padded(args), Some(result), self));
        result as u64
    }

    #[track_caller]
    pub fn fails(&mut self, errno: i32, number: i64, args: &[u64]) {
        assert_eq!(self.call(number, args), -i64::from(errno));
    }

    /// A call that gives a pair of descriptors through its last argument.
    pub fn pair(&mut self, number: i64, args: &[u64]) -> (u64, u64) {
        let pair = self.blank(8);
        self.ok(number, &[args, &[pair]].concat());
        (self.get(pair, 4), self.get(pair + 4, 4))
    }

    fn offsets(&self, range: &Range<u64>) -> Range<usize> {
        assert!(range.start >= self.base && range.end <= self.base + SIZE as u64, "{range:x?} is outside the scene");
        (range.start - self.base) as usize..(range.end - self.base) as usize
    }

    fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.used + GAP];
        assert!(self.read(self.base, &mut bytes));
        bytes
    }

    #[track_caller]
    pub fn call(&mut self, number: i64, args: &[u64]) -> i64 {
        let (call, args) = (lookup(number as u64).unwrap_or(&UNKNOWN), padded(args));
        let is_loose = std::mem::take(&mut self.is_loose) || number == libc::SYS_io_uring_enter;
        let name = call.name();
        assert!(is_loose || call.is_known(&args), "{name} is not known");
        let (mut effects, mut written) = (Vec::new(), Vec::new());
        let mut rings = std::mem::take(&mut self.rings);
        let saved = call.before(&args, self, &mut |effect| effects.push(effect));
        if number == libc::SYS_io_uring_enter {
            rings.submit(1, &args, self, &mut |effect| effects.push(effect), &mut |range| written.push(range));
        }
        for Effect { access, range, name } in &effects {
            let state = &self.state[self.offsets(range)];
            assert!(!state.contains(&State::Forbidden), "{name} runs out of its buffer");
            assert!(*access != Access::Read || !state.contains(&State::Undefined), "{name} is a false alarm");
        }

        let (old, mut descriptors) = (self.contents(), open_descriptors());
        let result = raw(number, &args);
        let new = self.contents();
        if number == libc::SYS_mmap {
            self.mappings.push(result as u64..result as u64 + args[1]);
        }
        call.after(&args, result, &saved, self, &mut |range| written.push(range));
        rings.after(1, number as u64, &args, result, self, &mut |range| written.push(range));
        self.rings = rings;

        let written: BTreeSet<_> = written.iter().flat_map(|range| self.offsets(range)).collect();
        let missed: Vec<_> = (0..old.len()).filter(|at| old[*at] != new[*at] && !written.contains(at)).collect();
        assert!(missed.is_empty(), "{name} also wrote at {missed:?}");
        let announced = effects.iter().filter(|effect| effect.access == Access::MayWrite);
        let announced: BTreeSet<_> = announced.flat_map(|effect| self.offsets(&effect.range)).collect();
        assert!(is_loose || written.is_subset(&announced), "{name} wrote where it had not said that it might");
        self.calls += 1;
        for at in written {
            if self.state[at] == State::Undefined && old[at] == new[at] && !is_loose {
                self.unchanged.insert((self.calls, name, at));
            }
            if self.state[at] != State::Forbidden {
                self.state[at] = State::Defined;
            }
        }

        call.fd_changes(&args, result, self, &mut |change| match change {
            FdChange::Opened(fd) => drop(descriptors.insert(fd)),
            FdChange::Closed(fds) => descriptors.retain(|&fd| !fds.contains(&(fd as u32))),
        });
        assert_eq!(descriptors, open_descriptors(), "descriptors after {name}");
        result
    }
}

/// `run!(scene => SYS_read, fd, scene.blank(8), 8)` evaluates and widens the arguments, then makes the call.
macro_rules! run {
    ($scene:ident $(.$mode:ident())? => fails $errno:ident, $number:expr $(, $argument:expr)*) => {{
        let args = [$($argument as u64),*];
        $scene$(.$mode())?.fails($errno, $number, &args)
    }};
    ($scene:ident $(.$mode:ident())? => $number:expr $(, $argument:expr)*) => {{
        let args: &[u64] = &[$($argument as u64),*];
        $scene$(.$mode())?.ok($number, args)
    }};
}
pub(crate) use run;
