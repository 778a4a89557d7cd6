//! Writes the costs so far, as one part of the profile.

use crate::Callgrind;
use crate::recorder::Recorder;
use std::path::PathBuf;
use std::sync::Mutex;
use vakt_engine::lock;
use vakt_profiles::costs::{Costs, Dump};
use vakt_profiling::{Places, command, finish_with, write_file};

#[derive(Default)]
pub struct Dumps {
    parts: u32,
    /// With `--combine-dumps`, the file has been begun.
    has_file: bool,
    is_over: bool,
    places: Option<Places>,
    /// With `--separate-threads`, what the threads that have ended left for the next dump.
    ended: Vec<(u32, Costs)>,
    /// All that has been written, for the summary.
    written: Option<Costs>,
}

/// Who wants the costs dumped or zeroed.
#[derive(Clone, Copy)]
pub enum Asker<const WIDTH: usize> {
    /// With `--separate-threads`, a thread means only its own.
    Thread(&'static Mutex<Recorder<WIDTH>>),
    Monitor,
    Exit,
}

/// The first file of a dump.
pub struct Written {
    pub path: PathBuf,
    /// For the monitor, the costs of all its files.
    pub costs: Option<Costs>,
}

impl Dumps {
    /// The child of a `fork` has files of its own.
    pub fn start_afresh(&mut self) {
        (self.parts, self.has_file, self.written) = (0, false, None);
    }
}

impl<const WIDTH: usize> Callgrind<WIDTH> {
    fn empty_profile(&self) -> Costs {
        Costs::new(command(self.process), self.events.iter().map(|event| event.name()).collect())
    }

    fn collect(&self, dumps: &mut Dumps, recorder: &Mutex<Recorder<WIDTH>>, profile: &mut Costs) {
        let places = dumps.places.get_or_insert_with(|| Places::new(self.process, self.segments));
        self.harvest(&mut lock(recorder), places, profile);
    }

    /// Keeps a thread's costs apart from those of the next to use its recorder.
    pub(crate) fn set_aside(&self, recorder: &Mutex<Recorder<WIDTH>>) {
        let (mut dumps, mut profile) = (lock(&self.dumps), self.empty_profile());
        lock(recorder).ledger.settle_lines();
        self.collect(&mut dumps, recorder, &mut profile);
        let thread = std::mem::take(&mut lock(recorder).thread);
        dumps.ended.extend((thread != 0).then_some((thread, profile)));
    }

    fn concerned(&self, asker: Asker<WIDTH>) -> Vec<&'static Mutex<Recorder<WIDTH>>> {
        match asker {
            Asker::Thread(own) if self.process.options.separate_threads => vec![own],
            _ => self.recorders.all(),
        }
    }

    pub(crate) fn zero(&self, asker: Asker<WIDTH>) {
        for mut recorder in self.concerned(asker).into_iter().map(lock) {
            recorder.ledger.settle_lines();
            recorder.zero();
        }
    }

    pub(crate) fn dump(&self, asker: Asker<WIDTH>, trigger: &str) -> Option<Written> {
        let (options, dumps) = (&self.process.options, &mut *lock(&self.dumps));
        if dumps.is_over {
            return None;
        }
        (dumps.parts, dumps.is_over) = (dumps.parts + 1, matches!(asker, Asker::Exit));
        let mut profiles =
            if matches!(asker, Asker::Thread(_)) { Vec::new() } else { std::mem::take(&mut dumps.ended) };
        for recorder in self.concerned(asker) {
            let thread = lock(recorder).thread;
            if options.separate_threads && thread == 0 {
                continue;
            } else if options.separate_threads || profiles.is_empty() {
                profiles.push((thread, self.empty_profile()));
            }
            self.collect(dumps, recorder, &mut profiles.last_mut()?.1);
        }
        profiles.sort_by_key(|(thread, _)| *thread);
        let costs = matches!(asker, Asker::Monitor).then(|| {
            let mut sum = self.empty_profile();
            profiles.iter().for_each(|(_, part)| sum.absorb(part.clone()));
            sum.tidy();
            sum
        });
        let paths: Vec<_> = profiles.into_iter().map(|(thread, it)| self.write(dumps, thread, it, trigger)).collect();
        paths.into_iter().flatten().next().map(|path| Written { path, costs })
    }

    fn write(&self, dumps: &mut Dumps, thread: u32, mut profile: Costs, trigger: &str) -> Option<PathBuf> {
        let options = &self.process.options;
        let dump = Dump {
            process: std::process::id(),
            part: dumps.parts,
            thread: options.separate_threads.then_some(thread),
            continues: std::mem::replace(&mut dumps.has_file, options.combine_dumps),
            addresses: options.dump_instr,
            lines: options.dump_line,
            compress_names: options.compress_strings,
            compress_positions: options.compress_pos,
        };
        let mut path = options.callgrind_out_file.expand(dump.process);
        if !options.combine_dumps {
            let part = if dumps.is_over { String::new() } else { format!(".{}", dump.part) };
            path.as_mut_os_string().push(part + &dump.thread.map(|thread| format!("-{thread:02}")).unwrap_or_default());
        }
        profile.description = [self.machine.describe(), vec![format!("Trigger: {trigger}")]].concat();
        profile.tidy();
        let is_written = write_file(self.process, &path, dump.continues, |out| profile.write_callgrind(dump, out));
        match &mut dumps.written {
            _ if options.quiet => {}
            None => dumps.written = Some(profile),
            Some(written) => {
                written.absorb(profile);
                if dump.part.is_multiple_of(16) {
                    written.tidy();
                }
            }
        }
        is_written.then_some(path)
    }

    pub(crate) fn finish(&self) {
        // What any thread has used of a line in the last level counts, whichever loaded it.
        for mut recorder in self.recorders.all().into_iter().map(lock) {
            recorder.ledger.core.lines.iter_mut().for_each(|lines| lines.settle_first_level());
        }
        self.recorders.all().into_iter().for_each(|recorder| lock(recorder).ledger.settle_lines());
        let path = self.dump(Asker::Exit, "Program termination").map(|written| written.path);
        Places::new(self.process, self.segments).warn_if_incomplete();
        let Some(all) = lock(&self.dumps).written.take() else { return };
        finish_with(self.process, path.as_deref(), |most| {
            let collected = Vec::from_iter(all.total().iter().map(u64::to_string)).join(" ");
            let head = vec![format!("Events    : {}", all.events.join(" ")), format!("Collected : {collected}")];
            // Scripts look for Valgrind's own spacing, which differs between its two tools.
            let rates = all
                .rates()
                .into_iter()
                .map(|line| line.replace("I refs:  ", "I   refs:").replace("D refs:  ", "D   refs:"));
            [head, rates.collect(), all.summary(most)].concat()
        });
    }
}
