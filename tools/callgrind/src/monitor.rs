//! Callgrind's monitor commands. Every other thread is stopped while one runs.

use crate::Callgrind;
use crate::dump::{Asker, Written};
use crate::recorder::Recorder;
use vakt_engine::debug::choose;
use vakt_engine::{Thread, lock};
use vakt_profiling::{Places, answer_with};
use vakt_report::{grouped, printable};

pub const COMMANDS: &[&str] = &["dump [HINT]", "zero", "status [internal]", "instrumentation [on|off]"];

/// What one thread has done, and is doing.
struct ThreadStatus {
    number: u32,
    /// For each event, since the start.
    totals: Vec<u64>,
    /// Outermost first, each with its number of calls.
    functions: Vec<(String, u64)>,
}

impl<const WIDTH: usize> Callgrind<WIDTH> {
    pub(crate) fn run_command(&self, thread: &mut Thread, name: &str, words: &[&str]) -> Result<String, String> {
        self.recorders.all().into_iter().for_each(|recorder| drop(self.catch_up(recorder)));
        match (name, words) {
            ("dump", _) => {
                let trigger = [&["dump"], words].concat().join(" ");
                let Written { path, costs } =
                    self.dump(Asker::Monitor, &trigger).ok_or("the profile could not be written; the log says why")?;
                Ok(answer_with(&path, |most| costs.map(|costs| costs.summary(most)).unwrap_or_default()))
            }
            ("zero", []) => {
                self.zero(Asker::Monitor);
                Ok("The costs so far are forgotten.\n".into())
            }
            ("status", []) => Ok(self.status()),
            ("status", [word]) => choose(Some(word), &["internal"]).map(|_| self.status_for_scripts()),
            ("instrumentation", [] | [_]) => {
                let wanted = words.first().map(|word| choose(Some(word), &["on", "off"])).transpose()?;
                if wanted.is_some_and(|wanted| self.switch.set_by_command(thread, wanted == "on")) {
                    self.forget_calls_in_progress();
                }
                Ok(self.instrumentation())
            }
            _ => Err(format!("{:?} is one word too many", words.last().unwrap_or(&""))),
        }
    }

    fn instrumentation(&self) -> String {
        format!("instrumentation: {}\n", if self.switch.is_on() { "on" } else { "off" })
    }

    fn thread_status(&self, recorder: &Recorder<WIDTH>) -> ThreadStatus {
        let named = |(entry, calls): (u32, u64)| {
            let name = Places::symbol(self.process, self.segments, &self.segments.all()[entry as usize]);
            (printable(name.as_deref().unwrap_or("???")).into_owned(), calls.max(1))
        };
        ThreadStatus {
            number: recorder.thread,
            totals: self.events.iter().map(|&event| recorder.ledger.clock[event as usize]).collect(),
            functions: recorder.calls_in_progress().map(named).collect(),
        }
    }

    fn threads(&self) -> Vec<ThreadStatus> {
        let live: Vec<_> = self.process.snapshots().iter().map(|thread| thread.number).collect();
        let all = self.recorders.all().into_iter().map(|recorder| self.thread_status(&lock(recorder)));
        let mut threads: Vec<_> = all.filter(|thread| live.contains(&thread.number)).collect();
        threads.sort_by_key(|thread| thread.number);
        threads
    }

    fn status(&self) -> String {
        let mut text = self.instrumentation();
        for ThreadStatus { number, totals, functions } in self.threads() {
            let totals = self.events.iter().zip(totals).map(|(event, it)| format!("{} {}", grouped(it), event.name()));
            text += &format!("thread {number}: {}\n", Vec::from_iter(totals).join(", "));
            text.extend(functions.iter().rev().map(|(name, _)| format!("  in {name}\n")));
        }
        text
    }

    /// The lines that Valgrind's `callgrind_control` reads.
    fn status_for_scripts(&self) -> String {
        let threads = self.threads();
        let events = Vec::from_iter(self.events.iter().map(|event| event.name())).join(" ");
        let numbers = Vec::from_iter(threads.iter().map(|thread| thread.number.to_string())).join(" ");
        let mut text = format!("{}events: {events}\nthreads: {numbers}\n", self.instrumentation());
        for ThreadStatus { number, totals, functions } in threads {
            text += &format!("events-{number}: {}\n", Vec::from_iter(totals.iter().map(u64::to_string)).join(" "));
            text += &format!("frames-{number}: {}\n", functions.len());
            for (depth, (name, calls)) in functions.iter().enumerate() {
                text += &format!("function-{number}-{depth}: {name}\ncalls-{number}-{depth}: {calls}\n");
            }
        }
        text
    }
}
