//! Requests that the program makes of the engine or the tool, in the encoding of Valgrind's headers.

pub(crate) mod pending;
mod printf;
mod stacks;
pub(crate) mod wrappers;

pub use stacks::RegisteredStacks;

use crate::lock;
use crate::runner::Runner;
use vakt_host::marker::Marker;
use vakt_host::registers::MACHINE;
use vakt_options::{Choice, Tool};

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const DISCARD_TRANSLATIONS: u64 = 0x1002;
const REPLACES_MALLOC: u64 = 0x1003;
const TOOL_NAME: u64 = 0x1004;
const CALL_WITH_NO_ARGUMENTS: u64 = 0x1101;
const CALL_WITH_THREE_ARGUMENTS: u64 = 0x1104;
const COUNT_ERRORS: u64 = 0x1201;
const MONITOR_COMMAND: u64 = 0x1202;
const CHANGE_OPTION: u64 = 0x1203;
const PRINT: u64 = 0x1403;
const PRINT_WITH_STACK: u64 = 0x1404;
const REGISTER_STACK: u64 = 0x1501;
const DEREGISTER_STACK: u64 = 0x1502;
const CHANGE_STACK: u64 = 0x1503;
const SOURCE_LOCATION: u64 = 0x1701;
const CHANGE_MUTING: u64 = 0x1801;

/// Where a function that was called on request returns to. Nothing can be mapped there.
const CALL_RETURN: u64 = 0xfe8;
const LONGEST_COMMAND: u64 = 4096;
const SOURCE_LOCATION_ROOM: u64 = 64;

impl Runner {
    /// The thread is at a [`Marker`]. With no answer, the program keeps the default that it put in the register.
    pub(crate) fn client_request(&mut self, next_pc: u64) {
        let (memory, mut bytes) = (self.thread.memory(), [0; Marker::LENGTH]);
        _ = memory.read(self.thread.pc(), &mut bytes);
        let operand = self.thread.register(Marker::OPERAND);
        match (Marker::at_start_of(&bytes), memory.words::<6>(operand)) {
            (Some(Marker::FetchOriginal), _) => {
                self.thread.set_register(Marker::ORIGINAL, self.thread.requests.original)
            }
            (Some(Marker::CallOriginal), _) => {
                return self.call_original(self.thread.register(Marker::CALLEE), next_pc);
            }
            (_, Ok([CALL_WITH_NO_ARGUMENTS..=CALL_WITH_THREE_ARGUMENTS, arguments @ ..])) => {
                return self.call_unchecked(arguments, next_pc);
            }
            (_, Ok([request, arguments @ ..])) => {
                let _keys = vakt_host::cpu::open_all_keys();
                if let Some(answer) = self.answer(request, arguments) {
                    self.thread.set_register(Marker::ANSWER, answer);
                }
            }
            _ => self.thread.process.warn_once("the program made a client request whose arguments cannot be read"),
        }
        self.thread.context_mut().registers.pc = next_pc;
    }

    fn answer(&mut self, request: u64, arguments: [u64; 5]) -> Option<u64> {
        let (process, [first, second, third, ..]) = (self.thread.process, arguments);
        match request {
            RUNNING_ON_VALGRIND => return Some(1),
            DISCARD_TRANSLATIONS => process.discard_translations(first..first.saturating_add(second)),
            REPLACES_MALLOC => {
                let keeps = matches!(process.options.tool, Tool::None | Tool::Cachegrind | Tool::Callgrind | Tool::Bbv);
                return Some((!keeps).into());
            }
            TOOL_NAME => {
                self.give_text(first, second, process.options.tool.name());
                return Some(process.options.tool.name().len() as u64 + 1);
            }
            COUNT_ERRORS => return Some(process.session.error_count()),
            MONITOR_COMMAND => return Some(self.command_on_request("", first)),
            CHANGE_OPTION => _ = self.command_on_request("v.clo ", first),
            PRINT | PRINT_WITH_STACK => {
                let text = printf::format(self.thread.memory(), first, second);
                process.session.relay(self.thread.number(), &text);
                if request == PRINT_WITH_STACK {
                    process.session.print(&process.session.describe_stack(&self.thread.stack_trace()));
                }
                return Some(text.len() as u64);
            }
            REGISTER_STACK => return Some(process.stacks.add(first, second)),
            DEREGISTER_STACK => process.stacks.remove(first),
            CHANGE_STACK => process.stacks.change(first, second, third),
            SOURCE_LOCATION => {
                let frame = process.modules.symbolize(first).into_iter().next();
                let place = frame.and_then(|frame| {
                    Some(format!("{}:{}", frame.file?.rsplit('/').next().unwrap_or_default(), frame.line?))
                });
                self.give_text(second, SOURCE_LOCATION_ROOM, &place.unwrap_or_default());
            }
            CHANGE_MUTING => self.thread.muted = self.thread.muted.saturating_add_signed(first as i32),
            _ => return self.tool.client_request(&mut self.thread, request, arguments),
        }
        Some(0)
    }

    /// Writes as much of the text as fits, and a terminator.
    fn give_text(&mut self, address: u64, room: u64, text: &str) {
        let Some(room) = room.checked_sub(1) else { return };
        let bytes = [&text.as_bytes()[..text.len().min(room as usize)], &[0]].concat();
        if self.thread.memory().write(address, &bytes).is_ok() {
            self.tool.kernel_wrote(&mut self.thread, address..address + bytes.len() as u64);
        }
    }

    /// Answers with 1 if the command failed.
    fn command_on_request(&mut self, lead: &str, address: u64) -> u64 {
        let process = self.thread.process;
        let text = self.thread.memory().string(address, LONGEST_COMMAND).unwrap_or_default();
        let command = format!("{lead}{}", String::from_utf8_lossy(&text));
        let answer = process.with_others_stopped(|| self.thread.monitor(&command));
        match &answer {
            Ok(text) => process.session.print(text),
            Err(problem) => process.session.warn(problem),
        }
        answer.is_err().into()
    }

    /// Valgrind runs such a function outside its simulation. Here it runs like any other, with its errors hidden.
    fn call_unchecked(&mut self, [function, arguments @ ..]: [u64; 5], next_pc: u64) {
        let (memory, number) = (self.thread.memory(), self.thread.number());
        let registers = &mut self.thread.context_mut().registers;
        registers.pc = next_pc;
        let saved = Box::new(registers.clone());
        let Some(pushed) = (function != 0).then(|| registers.inject_call(&memory, function, CALL_RETURN)).flatten()
        else {
            return;
        };
        for (register, value) in MACHINE.arguments.into_iter().zip([number.into()].into_iter().chain(arguments)) {
            registers.set(register, value);
        }
        self.thread.requests.calls.push((saved, pushed.start));
        self.thread.muted += 1;
        self.tool.signal_entered(&mut self.thread, pushed);
    }

    /// Goes back to the request, if the thread has returned from the function that it named.
    pub(crate) fn finish_unchecked_call(&mut self) -> bool {
        let has_returned = self.thread.pc() == CALL_RETURN;
        let Some((saved, frame)) = self.thread.requests.calls.pop_if(|_| has_returned) else { return false };
        let result = self.thread.register(MACHINE.result);
        self.thread.context_mut().registers = *saved;
        self.thread.set_register(Marker::ANSWER, result);
        self.thread.muted = self.thread.muted.saturating_sub(1);
        self.tool.signal_returned(&mut self.thread, frame);
        true
    }

    fn call_original(&mut self, function: u64, next_pc: u64) {
        let (memory, below_sp) = (self.thread.memory(), self.thread.sp().wrapping_sub(8));
        match self.thread.context_mut().registers.call(&memory, function, next_pc) {
            Some(pushed) => self.tool.kernel_wrote(&mut self.thread, pushed),
            None => {
                self.fail_access(crate::BadAccess { address: below_sp, access: Some((vakt_ir::AccessKind::Write, 8)) })
            }
        }
    }

    /// At the entry of a function: goes to its wrapper, if it has one that did not make this call.
    pub(crate) fn enter_wrapper(&mut self) -> bool {
        let pc = self.thread.pc();
        let Some(wrapper) = lock(&self.thread.process.traps.wrappers).of(pc) else { return false };
        let mut call = [0; Marker::LENGTH];
        let caller = self.thread.return_address().unwrap_or(0);
        _ = self.thread.memory().read(caller.wrapping_sub(Marker::LENGTH as u64), &mut call);
        if Marker::at_start_of(&call) == Some(Marker::CallOriginal) && self.thread.register(Marker::CALLEE) == pc {
            return false;
        }
        self.thread.requests.original = pc;
        self.thread.context_mut().registers.pc = wrapper;
        true
    }
}
