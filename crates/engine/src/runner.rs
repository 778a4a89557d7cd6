//! A thread together with the tool's part of it.
//!
//! What must tell the tool something is a method of [`Runner`], in the module of its subject: the loop is in
//! `dispatch`, and the others are in `signals`, `syscalls`, `requests`, `threads` and `ending`. What need not takes the
//! [`Thread`] or the process alone.

use crate::threads::{self, Thread};
use crate::tool::{NoTool, ToolThread};
use std::ffi::CString;
use std::sync::atomic::Ordering;
use vakt_host::registers::GENERAL_REGISTERS;

pub struct Runner {
    pub thread: Thread,
    pub tool: Box<dyn ToolThread>,
    /// Translated code came back for want of a translation, and nothing else has been done for the thread since.
    pub only_translates: bool,
    /// Set once the program has asked to exit, while the tool's last functions run.
    pub cleanup: Option<Cleanup>,
    /// The arguments of the engine's own `exec`, and the list of their addresses.
    pub exec_words: Vec<CString>,
    pub exec_list: Vec<u64>,
}

pub struct Cleanup {
    pub functions: Vec<u64>,
    pub status: i32,
    /// As the program left them, for the search for leaks.
    pub general: [u64; GENERAL_REGISTERS],
}

impl Runner {
    pub fn new(thread: Thread) -> Self {
        let (exec_words, exec_list) = Default::default();
        Self { thread, tool: Box::new(NoTool), only_translates: false, cleanup: None, exec_words, exec_list }
    }

    /// Leaves it where [`current`](Self::current) finds it.
    #[inline]
    pub fn lend(&mut self) {
        let block = self.thread.block;
        block.runner.store(std::ptr::from_mut(self).cast(), Ordering::Release);
    }

    /// This thread's, or null if none has been lent yet.
    #[inline]
    pub fn current() -> *mut Self {
        threads::current().map_or(std::ptr::null_mut(), |block| block.runner.load(Ordering::Acquire).cast())
    }
}
