//! `bpf`. Each command has its own view of `union bpf_attr`; the offsets below are into that.

use linux_raw_sys::errno::ENOENT;

use super::descriptor_fact;
use super::words::*;

pub(super) const CALLS: &[Syscall] = &[call!(__NR_bpf, &[int("cmd")]).then(&COMMANDS)];

const SIZE: Param = int("size");
const PLAIN: &[Param] = &[carried("attr", array::<u8>(2)), SIZE];

#[rustfmt::skip]
const COMMANDS: Commands = Commands {
    key: |a| a[0] as u32,
    cases: &[
        // `MAP_CREATE`, the four `GET_FD_BY_ID`, `RAW_TRACEPOINT_OPEN`, `LINK_CREATE`, `ENABLE_STATS`, `ITER_CREATE`,
        // `TOKEN_CREATE`.
        case(&[0, 13, 14, 19, 30, 17, 28, 32, 33, 36], PLAIN).gives(Outcome::Fd),
        // `PROG_ATTACH`, `PROG_DETACH`, `MAP_FREEZE`, `LINK_UPDATE`, `LINK_DETACH`, `PROG_BIND_MAP`.
        case(&[8, 9, 22, 29, 34, 35], PLAIN),
        // `MAP_LOOKUP_ELEM`, `MAP_UPDATE_ELEM`, `MAP_DELETE_ELEM`, `MAP_GET_NEXT_KEY`, `MAP_LOOKUP_AND_DELETE_ELEM`.
        case(&[1, 2, 3, 4, 21], &[walk("attr", element), SIZE]),
        // The four `BATCH`.
        case(&[24, 25, 26, 27], &[walk("attr", batch), SIZE]),
        case(&[5], &[walk("attr", load_program), SIZE]).gives(Outcome::Fd),
        case(&[18], &[walk("attr", load_types), SIZE]).gives(Outcome::Fd),
        // `OBJ_PIN`; `OBJ_GET`.
        case(&[6], &[walk("attr", pinned_object), SIZE]),
        case(&[7], &[walk("attr", pinned_object), SIZE]).gives(Outcome::Fd),
        // The four `GET_NEXT_ID`.
        case(&[11, 12, 23, 31], &[walk("attr", next_id), SIZE]),
        case(&[10], &[walk("attr", test_run), SIZE]),
        case(&[15], &[walk("attr", object_info), SIZE]),
        case(&[16], &[walk("attr", query_programs), SIZE]),
        case(&[20], &[walk("attr", query_task), SIZE]),
    ],
    otherwise: &[GUESSED],
    otherwise_is_known: |_| false,
};

/// The attributes, of which the kernel takes what lies past `size` as zero.
struct Attributes<'a> {
    memory: &'a dyn crate::Memory,
    address: u64,
    size: u64,
}

impl<'a> Attributes<'a> {
    fn new(call: &mut Visit<'a>, address: u64) -> Self {
        let size = count(call.args[2]);
        call.carry("", address, size);
        Self { memory: call.memory, address, size }
    }

    fn int(&self, offset: u64) -> u64 {
        self.memory.u32(at(self.address, offset)).filter(|_| offset + 4 <= self.size).unwrap_or(0)
    }

    fn pointer(&self, offset: u64) -> Option<u64> {
        self.memory.u64(at(self.address, offset)).filter(|&pointer| pointer != 0 && offset + 8 <= self.size)
    }

    /// Success fills these of the attributes themselves.
    fn answers(&self, call: &mut Visit, offset: u64, len: u64) {
        call.output("", at(self.address, offset), len.min(self.size.saturating_sub(offset)));
    }

    fn input(&self, call: &mut Visit, part: &'static str, offset: u64, len: u64) {
        if let Some(buffer) = self.pointer(offset) {
            call.read(part, buffer, len);
        }
    }

    fn output(&self, call: &mut Visit, part: &'static str, offset: u64, len: u64) {
        if let Some(buffer) = self.pointer(offset) {
            call.output(part, buffer, len);
        }
    }

    /// The verifier's log is a string, written on failure above all.
    fn log(&self, call: &mut Visit, offset: u64, len: u64) {
        if let Some(log) = self.pointer(offset) {
            call.may_write("->log_buf", log, len);
            if !call.is_before() {
                call.wrote(log, self.memory.string_size(log, len));
            }
        }
    }
}

/// The sizes of a map's keys and values. A map with a value for each processor moves all of them at once.
fn entry_sizes(map: u64) -> (u64, u64) {
    const PER_PROCESSOR_TYPES: [u64; 4] = [5, 6, 10, 21];
    let fact = |key| descriptor_fact(map, key, 10).unwrap_or(0);
    let value = fact("value_size");
    if !PER_PROCESSOR_TYPES.contains(&fact("map_type")) {
        return (fact("key_size"), value);
    }
    let possible = std::fs::read_to_string("/sys/devices/system/cpu/possible").unwrap_or_default();
    let last = possible.trim().rsplit(['-', ',']).next().and_then(|last| last.parse::<u64>().ok());
    (fact("key_size"), value.next_multiple_of(8) * (last.unwrap_or(0) + 1))
}

fn element(call: &mut Visit, address: u64) {
    let attributes = Attributes::new(call, address);
    let (key, value) = entry_sizes(attributes.int(0));
    attributes.input(call, "->key", 8, key);
    match call.args[0] as u32 {
        1 | 21 => attributes.output(call, "->value", 16, value),
        2 => attributes.input(call, "->value", 16, value),
        4 => attributes.output(call, "->next_key", 16, key),
        _ => {}
    }
}

fn batch(call: &mut Visit, address: u64) {
    let attributes = Attributes::new(call, address);
    let ((key, value), entries) = (entry_sizes(attributes.int(36)), attributes.int(32));
    attributes.answers(call, 32, 4);
    let (keys, values) = (key.saturating_mul(entries), value.saturating_mul(entries));
    match call.args[0] as u32 {
        26 => [(16, keys), (24, values)].into_iter().for_each(|(at, len)| attributes.input(call, "->batch", at, len)),
        27 => attributes.input(call, "->batch", 16, keys),
        _ => {
            for (offset, len) in [(8, 4), (16, keys), (24, values)] {
                attributes.output(call, "->batch", offset, len);
                // The last batch comes with this error.
                if let Some(buffer) = attributes.pointer(offset).filter(|_| call.failed_with(ENOENT)) {
                    call.wrote(buffer, len);
                }
            }
        }
    }
}

fn load_program(call: &mut Visit, address: u64) {
    let attributes = Attributes::new(call, address);
    attributes.input(call, "->insns", 8, 8 * attributes.int(4));
    if let Some(license) = attributes.pointer(16) {
        call.string("->license", license, 127);
    }
    attributes.log(call, 32, attributes.int(28));
    attributes.answers(call, 140, 4);
}

fn load_types(call: &mut Visit, address: u64) {
    let attributes = Attributes::new(call, address);
    attributes.input(call, "->btf", 0, attributes.int(16));
    attributes.log(call, 8, attributes.int(20));
    attributes.answers(call, 28, 4);
}

fn pinned_object(call: &mut Visit, address: u64) {
    if let Some(path) = Attributes::new(call, address).pointer(0) {
        call.string("->pathname", path, 4096);
    }
}

fn next_id(call: &mut Visit, address: u64) {
    Attributes::new(call, address).answers(call, 4, 4);
}

fn test_run(call: &mut Visit, address: u64) {
    let attributes = Attributes::new(call, address);
    attributes.input(call, "->test.data_in", 16, attributes.int(8));
    attributes.output(call, "->test.data_out", 24, attributes.int(12));
    attributes.output(call, "->test.ctx_out", 56, attributes.int(44));
    [4, 12, 36, 44].into_iter().for_each(|offset| attributes.answers(call, offset, 4));
}

fn object_info(call: &mut Visit, address: u64) {
    let attributes = Attributes::new(call, address);
    attributes.output(call, "->info.info", 8, attributes.int(4));
    attributes.answers(call, 4, 4);
}

fn query_programs(call: &mut Visit, address: u64) {
    let attributes = Attributes::new(call, address);
    [16, 32, 40, 48].into_iter().for_each(|list| attributes.output(call, "->query", list, 4 * attributes.int(24)));
    [(12, 4), (24, 4), (56, 8)].into_iter().for_each(|(offset, len)| attributes.answers(call, offset, len));
}

fn query_task(call: &mut Visit, address: u64) {
    let attributes = Attributes::new(call, address);
    // The length that comes back leaves out the NUL.
    attributes.output(call, "->task_fd_query.buf", 16, attributes.int(12) + u64::from(!call.is_before()));
    attributes.answers(call, 12, 4);
    attributes.answers(call, 24, 24);
}
