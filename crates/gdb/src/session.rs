//! One debugger's conversation with the checked process, in GDB's remote protocol.

use crate::packets::{self, LONGEST, Received, hex, unhex};
use crate::{signals, sys, thread_locals};
use std::collections::BTreeSet;
use std::io;
use vakt_engine::debug::{End, Reason, Resume, Stop};
use vakt_engine::{Hidden, Points, Watch};
use vakt_host::debugger;
use vakt_ir::AccessKind;

const FEATURES: &str = "QStartNoAckMode+;QPassSignals+;multiprocess+;swbreak+;hwbreak+;vContSupported+;\
    qXfer:features:read+;qXfer:auxv:read+;qXfer:exec-file:read+;qXfer:threads:read+";
const LARGEST_WATCH: u64 = 1 << 20;
const PAGE: usize = 4096;

pub struct Session {
    socket: Hidden,
    acknowledges: bool,
    /// Whether the debugger takes thread ids with a process id in them.
    names_process: bool,
    /// Whether it wants to hear which sort of breakpoint was hit.
    takes_causes: bool,
    points: Points,
    /// The breakpoints that it takes for the processor's own. They work like the rest.
    hardware: BTreeSet<u64>,
    /// A bit for each signal that goes to the program without a stop.
    passed: u64,
    /// The thread whose registers are meant.
    selected: u32,
}

enum Outcome {
    Reply(Vec<u8>),
    Resume(Resume),
    Detach,
}

fn reply(text: impl Into<Vec<u8>>) -> Option<Outcome> {
    Some(Outcome::Reply(text.into()))
}

fn number(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

fn pair(text: &str) -> Option<(u64, u64)> {
    let (first, second) = text.split_once(',')?;
    number(first).zip(number(second))
}

fn set_member(set: &mut BTreeSet<u64>, address: u64, is_member: bool) {
    if is_member {
        set.insert(address);
    } else {
        set.remove(&address);
    }
}

/// The engine's number for the thread that the debugger names. `None` for any thread, or all.
fn thread_named(stop: &Stop, name: &str) -> Option<u32> {
    let id = number(name.rsplit('.').next()?)?;
    stop.threads().into_iter().find(|thread| u64::from(thread.1) == id).map(|thread| thread.0)
}

/// For an error or a crash, `FILE:LINE` of the innermost call in the program's own code.
fn own_line(stop: &mut Stop) -> Option<String> {
    let crashes = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
    let is_crash = matches!(stop.reason, Reason::Signal(signal) | Reason::Death(signal) if crashes.contains(&signal));
    let stack = (is_crash || stop.reason == Reason::Finding).then(|| stop.thread.stack_trace())?;
    let frames = stop.thread.process.session.frames(&stack);
    let frame = frames.iter().find(|frame| frame.is_own() && frame.line.is_some())?;
    Some(format!("{}:{}", frame.file_name()?, frame.line?))
}

impl Session {
    pub fn new(socket: Hidden) -> Self {
        Self {
            socket,
            acknowledges: true,
            names_process: false,
            takes_causes: false,
            points: Points::default(),
            hardware: BTreeSet::new(),
            passed: 0,
            selected: 0,
        }
    }

    pub fn tell_end(self, end: End) {
        let how = match end {
            End::Status(status) => format!("W{:02x}", status as u8),
            End::Signal(signal) => format!("X{:02x}", signals::to_gdb(signal)),
        };
        // The process stays until the debugger has the news, or `vgdb` would see the end first.
        if self.send(how.as_bytes()).is_ok() && self.acknowledges {
            sys::is_readable(self.socket.number(), 1000);
        }
    }

    fn send(&self, payload: &[u8]) -> io::Result<()> {
        sys::send_all(self.socket.number(), &packets::frame(payload))
    }

    fn receive(&self) -> io::Result<Received> {
        packets::receive(&mut *self.socket.borrow())
    }

    fn print(&self, text: &str) -> io::Result<()> {
        text.as_bytes().chunks(256).try_for_each(|part| self.send(format!("O{}", hex(part)).as_bytes()))
    }

    /// Tells a debugger that is waiting why the program has stopped. Says whether it has.
    pub fn announce(&mut self, stop: &Stop) -> io::Result<bool> {
        let mut has_stopped = stop.reason != Reason::Knock;
        while sys::is_readable(self.socket.number(), 0) {
            has_stopped |= self.receive()? == Received::Interrupt;
        }
        if has_stopped {
            let signal = if stop.reason == Reason::Knock { libc::SIGINT } else { libc::SIGTRAP };
            self.send(self.stop_reply(stop, signal).as_bytes())?;
        }
        Ok(has_stopped)
    }

    fn name_of(&self, id: u32) -> String {
        if self.names_process { format!("p{:x}.{id:x}", std::process::id()) } else { format!("{id:x}") }
    }

    fn own_name(&self, stop: &Stop) -> String {
        self.name_of(stop.threads().into_iter().find(|thread| thread.0 == stop.thread.number()).map_or(0, |own| own.1))
    }

    fn stop_reply(&self, stop: &Stop, usual_signal: i32) -> String {
        let (signal, cause) = match &stop.reason {
            Reason::Signal(signal) | Reason::Death(signal) => (*signal, String::new()),
            Reason::Breakpoint if self.takes_causes => {
                let pc = stop.registers(stop.thread.number()).map(|registers| registers.pc);
                let is_hardware = pc.is_some_and(|pc| self.hardware.contains(&pc));
                (usual_signal, if is_hardware { "hwbreak:;" } else { "swbreak:;" }.to_owned())
            }
            Reason::Watch(Watch { range, kind }) => {
                let name = match kind {
                    AccessKind::Read => "rwatch",
                    AccessKind::Write => "watch",
                    AccessKind::Modify => "awatch",
                };
                (usual_signal, format!("{name}:{:x};", range.start))
            }
            _ => (usual_signal, String::new()),
        };
        format!("T{:02x}{cause}thread:{};", signals::to_gdb(signal), self.own_name(stop))
    }

    /// Answers packets until one says how to go on. `None` once the debugger has left.
    pub fn converse(&mut self, stop: &mut Stop) -> Option<Resume> {
        self.selected = stop.thread.number();
        loop {
            let received = self.receive().ok()?;
            if self.acknowledges && matches!(received, Received::Packet(_) | Received::Damaged) {
                sys::send_all(self.socket.number(), if received == Received::Damaged { b"-" } else { b"+" }).ok()?;
            }
            let Received::Packet(packet) = received else { continue };
            match self.answer(stop, &String::from_utf8_lossy(&packet)) {
                Some(Outcome::Reply(payload)) => self.send(&payload).ok()?,
                Some(Outcome::Resume(resume)) => return Some(resume),
                Some(Outcome::Detach) => return self.send(b"OK").ok().and(None),
                None => self.send(b"E01").ok()?,
            }
        }
    }

    /// `None` for a packet that is known but cannot be carried out.
    fn answer(&mut self, stop: &mut Stop, packet: &str) -> Option<Outcome> {
        let (memory, rest) = (stop.thread.memory(), packet.get(1..).unwrap_or(""));
        match packet.bytes().next().unwrap_or(0) {
            b'?' => return reply(self.stop_reply(stop, libc::SIGTRAP)),
            b'g' => return reply(hex(&debugger::read_all(&stop.registers(self.selected)?))),
            b'P' => {
                let ((which, value), mut registers) = (rest.split_once('=')?, stop.registers(self.selected)?);
                debugger::write(&mut registers, number(which)? as usize, &unhex(value.as_bytes())?)?;
                stop.set_registers(self.selected, registers).then_some(())?;
            }
            b'm' => {
                let (address, length) = pair(rest)?;
                let mut bytes = vec![0; (length as usize).min(LONGEST / 2)];
                if memory.read(address, &mut bytes).is_err() {
                    bytes.truncate(PAGE - address as usize % PAGE);
                    memory.read(address, &mut bytes).ok()?;
                }
                return reply(hex(&bytes));
            }
            b'M' => {
                let (place, bytes) = rest.split_once(':')?;
                stop.write_memory(pair(place)?.0, &unhex(bytes.as_bytes())?).then_some(())?;
            }
            b'H' if rest.starts_with('g') => {
                self.selected = thread_named(stop, &rest[1..]).unwrap_or(stop.thread.number())
            }
            b'H' => {}
            b'T' => _ = thread_named(stop, rest)?,
            b'Z' | b'z' => return self.change_point(stop, rest, packet.starts_with('Z')),
            b'c' | b's' | b'C' | b'S' => return self.resume(stop, packet),
            b'D' => return Some(Outcome::Detach),
            b'k' => _ = stop.thread.monitor("v.kill"),
            _ => return self.answer_by_name(stop, packet),
        }
        reply("OK")
    }

    fn answer_by_name(&mut self, stop: &mut Stop, packet: &str) -> Option<Outcome> {
        let (name, rest) = packet.split_once([':', ';', ',']).unwrap_or((packet, ""));
        match name {
            "qSupported" => {
                self.names_process = rest.contains("multiprocess+");
                self.takes_causes = rest.contains("swbreak+") && rest.contains("hwbreak+");
                return reply(format!("PacketSize={LONGEST:x};{FEATURES}"));
            }
            "qXfer" => return self.transfer(stop, rest),
            "qGetTLSAddr" => {
                let (thread, place) = rest.split_once(',')?;
                let (offset, link_map) = pair(place)?;
                let block = thread_locals::block_of(stop.thread.process, thread_named(stop, thread)?, link_map)?;
                return reply(format!("{:x}", block.wrapping_add(offset)));
            }
            "qVakt.OwnLine" => return reply(hex(own_line(stop)?.as_bytes())),
            "qC" => return reply(format!("QC{}", self.own_name(stop))),
            // Leaving GDB then lets the program go on, and write its closing reports.
            "qAttached" => return reply("1"),
            "vCont?" => return reply("vCont;c;C;s;S"),
            "vCont" => return self.resume(stop, rest),
            "QStartNoAckMode" => self.acknowledges = false,
            "QPassSignals" => {
                let passed = rest.split(';').filter_map(|word| signals::from_gdb(number(word)?));
                self.passed = passed.fold(0, |mask, signal| mask | 1 << (signal - 1));
            }
            "qRcmd" => {
                let answer = stop.thread.monitor(&String::from_utf8_lossy(&unhex(rest.as_bytes())?));
                let text =
                    answer.clone().unwrap_or_else(|problem| vakt_report::printable(&problem).into_owned() + "\n");
                self.print(&text).ok()?;
                // GDB would add "Protocol error" to any explanation. `vgdb` needs the failure for its status.
                (answer.is_ok() || self.names_process).then_some(())?;
            }
            "vKill" => {
                self.send(b"OK").ok()?;
                _ = stop.thread.monitor("v.kill");
            }
            _ => return reply(""),
        }
        reply("OK")
    }

    fn transfer(&self, stop: &Stop, request: &str) -> Option<Outcome> {
        let [object, "read", _, window] = request.split(':').collect::<Vec<_>>()[..] else { return reply("") };
        let whole = match object {
            "features" => debugger::description().into_bytes(),
            "auxv" => stop.auxiliary_vector(),
            "exec-file" => stop.executable().to_bytes().to_vec(),
            "threads" => {
                let entry = |(number, id)| format!("<thread id='{}'>tid {number}</thread>", self.name_of(id));
                format!("<threads>{}</threads>", String::from_iter(stop.threads().into_iter().map(entry))).into_bytes()
            }
            _ => return reply(""),
        };
        let (offset, length) = pair(window)?;
        let rest = whole.get(offset as usize..)?;
        let (part, after) = rest.split_at(rest.len().min(length as usize).min(LONGEST / 2 - 8));
        reply([if after.is_empty() { b"l" } else { b"m" }, part].concat())
    }

    fn change_point(&mut self, stop: &Stop, request: &str, is_added: bool) -> Option<Outcome> {
        let (sort, place) = request.split(';').next()?.split_once(',')?;
        let (address, length) = pair(place)?;
        let kind = match sort {
            "0" | "1" => {
                set_member(&mut self.points.breakpoints, address, is_added);
                set_member(&mut self.hardware, address, is_added && sort == "1");
                return reply("OK");
            }
            "2" => AccessKind::Write,
            "3" => AccessKind::Read,
            "4" => AccessKind::Modify,
            _ => return reply(""),
        };
        let watch = Watch { range: address..address.checked_add(length).filter(|_| length <= LARGEST_WATCH)?, kind };
        if is_added && kind != AccessKind::Write {
            stop.thread.process.warn_once(
                "a watchpoint does not see reads by the kernel, or by the string functions that Vakt replaces",
            );
        }
        self.points.watches.retain(|other| *other != watch);
        self.points.watches.extend(is_added.then_some(watch));
        reply("OK")
    }

    /// `actions` are those of `vCont`. A signal can be given only to the thread that stopped.
    fn resume(&self, stop: &Stop, actions: &str) -> Option<Outcome> {
        let mut resume =
            Resume { is_attached: true, points: self.points.clone(), passed: self.passed, ..Resume::default() };
        let mut named = Vec::new();
        for action in actions.split(';') {
            let (action, name) = action.split_once(':').unwrap_or((action, "-1"));
            let thread = thread_named(stop, name);
            named.push(thread);
            if action.starts_with(['s', 'S']) {
                resume.step.get_or_insert(thread.unwrap_or(self.selected));
            }
            if action.starts_with(['C', 'S']) {
                resume.signal = signals::from_gdb(number(&action[1..])?).unwrap_or(0);
            }
        }
        resume.only = named[0].filter(|_| named.len() == 1);
        Some(Outcome::Resume(resume))
    }
}
