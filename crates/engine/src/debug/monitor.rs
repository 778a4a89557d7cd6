//! Monitor commands, which come from GDB, from `vgdb` or from the program. Words may be cut to any clear beginning.

use crate::threads::Thread;
use crate::{lock, signals};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use vakt_host::registers::MACHINE;
use vakt_symbols::{Registers, Unwinder};

/// The first word of each line is the command.
const COMMANDS: &[&str] = &[
    "help",
    "v.info all_errors|last_error|n_errs_found [TEXT]|location ADDRESS|open_fds|scheduler",
    "v.set vgdb-error N|log_output|mixed_output",
    "v.clo OPTION...",
    "v.wait [MILLISECONDS]",
    "v.kill",
];
const TOPICS: &[&str] = &["all_errors", "last_error", "n_errs_found", "location", "open_fds", "scheduler"];

/// The one of `names` that `word` is, or else the only one that it begins.
pub fn choose<'a>(word: Option<&str>, names: &[&'a str]) -> Result<&'a str, String> {
    let word = word.ok_or_else(|| format!("expected one of {}", names.join(", ")))?;
    let begun: Vec<_> = names.iter().copied().filter(|name| name.starts_with(word)).collect();
    match (begun.iter().find(|&&name| name == word), &begun[..]) {
        (Some(name), _) | (_, [name]) => Ok(name),
        (_, []) => Err(format!("{word:?} is not one of {}", names.join(", "))),
        _ => Err(format!("{word:?} could be {}", begun.join(" or "))),
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(word: Option<&str>, what: &str) -> Result<u64, String> {
    let word = word.ok_or_else(|| format!("{what} is missing"))?;
    let hexadecimal = word.strip_prefix("0x").or(word.strip_prefix("0X"));
    let parsed = hexadecimal.map_or(word.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.map_err(|_| format!("{what} must be a number, not {word:?}"))
}

impl Thread {
    /// Carries out a command while the other threads are stopped. Answers with its output, or with what is wrong.
    pub fn monitor(&mut self, command: &str) -> Result<String, String> {
        let answer = self.answer(command)?;
        if !self.process.debugging.answers_in_log.load(SeqCst) {
            return Ok(answer);
        }
        self.process.session.print(&answer);
        Ok(String::new())
    }

    fn answer(&mut self, command: &str) -> Result<String, String> {
        let (process, tool) = (self.process, self.process.tool());
        let usage = || COMMANDS.iter().chain(tool.monitor_commands());
        let names: Vec<_> = usage().filter_map(|line| line.split(' ').next()).collect();
        let words: Vec<_> = command.split_whitespace().collect();
        let word = |at: usize| words.get(at).copied();
        let set_threshold = |word: Option<&str>| {
            let count = number(word, "the count of errors")?;
            let old = process.debugging.error_threshold.swap(count, SeqCst);
            Ok(format!("vgdb-error value changed from {} to {count}\n", old.min(999_999_999)))
        };
        match choose(word(0), &names)? {
            "help" => Ok(usage().map(|line| format!("  {line}\n")).collect()),
            "v.info" => self.inform(choose(word(1), TOPICS)?, &words[2..]),
            "v.set" => match choose(word(1), &["vgdb-error", "log_output", "mixed_output"])? {
                "vgdb-error" => set_threshold(word(2)),
                place => {
                    process.debugging.answers_in_log.store(place == "log_output", SeqCst);
                    Ok(String::new())
                }
            },
            "v.clo" => {
                let change = |option: &&str| match option.strip_prefix("--vgdb-error=") {
                    Some(count) => set_threshold(Some(count)),
                    None => process.session.change_option(option).map(|()| String::new()).map_err(|it| it.to_string()),
                };
                words[1..].iter().map(change).collect()
            }
            "v.wait" => {
                std::thread::sleep(Duration::from_millis(number(word(1).or(Some("0")), "the time")?));
                Ok(String::new())
            }
            "v.kill" => {
                process.session.print("the program was killed by the monitor command v.kill");
                signals::die_by(libc::SIGKILL)
            }
            name => tool.monitor(self, name, &words[1..]),
        }
    }

    fn inform(&mut self, topic: &str, words: &[&str]) -> Result<String, String> {
        let (process, errors) = (self.process, self.process.session.errors_so_far());
        Ok(match topic {
            "all_errors" => {
                errors.iter().map(|(count, text)| format!("{count} errors in this context:\n{text}")).collect()
            }
            "last_error" => errors.last().map_or("No errors yet\n".to_owned(), |(_, text)| text.clone()),
            "n_errs_found" => format!(
                "n_errs_found {} n_errs_shown {} (vgdb-error {}) {}\n",
                process.session.error_count(),
                errors.len(),
                process.debugging.error_threshold.load(SeqCst).min(999_999_999),
                words.join(" ")
            ),
            "location" => self.describe_address(number(words.first().copied(), "the address")?),
            "open_fds" => lock(process.open_files.as_ref().ok_or("this needs --track-fds=yes")?)
                .describe(&process.session, process.options.track_fds),
            _ => self.describe_threads(),
        })
    }

    /// Lines that say what lies at an address.
    pub fn describe_address(&self, address: u64) -> String {
        let owner = self.process.snapshots().into_iter().find(|thread| thread.stack.contains(&address));
        let block = self.process.tool().block_near(address);
        self.process.session.describe_address(address, block, owner.map(|thread| thread.number))
    }

    fn describe_threads(&mut self) -> String {
        let (process, mut threads) = (self.process, self.process.snapshots());
        threads.sort_by_key(|thread| thread.number);
        let mut text = String::new();
        for other in threads {
            let [sp, fp] = [MACHINE.stack_pointer, MACHINE.frame_pointer].map(|at| other.general[usize::from(at / 8)]);
            let (mut stack, read) = (vec![0; process.session.stack_depth()], |at| process.memory().word(at));
            let link = Registers::from_machine_order(other.general).link().unwrap_or(0);
            let depth = Unwinder::new().with_link(link).unwind(&process.modules, (other.pc, sp, fp), read, &mut stack);
            stack.truncate(depth);
            let stack = if other.number == self.number() { self.stack_trace() } else { stack };
            text += &format!("Thread {}:\n{}", other.number, process.session.describe_stack(&stack));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_may_be_cut_short_while_they_stay_clear() {
        let names = ["defined", "definedness", "leak"];
        assert_eq!(choose(Some("l"), &names), Ok("leak"));
        assert_eq!(choose(Some("defined"), &names), Ok("defined"));
        assert_eq!(choose(Some("de"), &names), Err("\"de\" could be defined or definedness".into()));
        assert!(choose(Some("x"), &names).is_err() && choose(None, &names).is_err());
    }
}
