//! Which channel lies behind a descriptor.
//!
//! A message orders its sender before its receiver and nobody else, so both ends must come to the same channel from
//! what each knows: a pipe or a file by its inode, a TCP connection by its two ports, a pair of sockets by the call that
//! made it. Where that cannot be told, a receiver follows every sender.

use crate::mix;
use crate::objects::CHANNELS;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::net::TcpStream;
use std::os::fd::FromRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

/// The address of an object that has a channel's clock.
pub type Channel = u64;

/// Every message is released to this one too.
pub const EVERY_MESSAGE: Channel = CHANNELS;
pub const TIMERS: Channel = CHANNELS + 8;
pub const CONNECTIONS: Channel = CHANNELS + 16;
const SIGNALS: Channel = CHANNELS + 32;
const OTHERS: Channel = SIGNALS + 8 * 128;
/// Past this many, channels share objects, so that there is an end to them.
const MOST_OTHERS: u64 = 65_521;

pub fn signal_channel(signal: u64) -> Channel {
    SIGNALS + 8 * (signal % 128)
}

fn numbered(kind: u64, number: u64) -> Channel {
    OTHERS + 8 * ((mix(kind, number) >> 16) % MOST_OTHERS)
}

#[derive(Clone, Copy)]
pub struct Ends {
    pub sends_to: Channel,
    pub receives_from: Channel,
    /// What is read from it need not answer anything that the program has sent.
    pub is_file: bool,
}

impl Ends {
    const UNKNOWN: Self = Self::both(EVERY_MESSAGE);

    pub const fn both(channel: Channel) -> Self {
        Self { sends_to: channel, receives_from: channel, is_file: false }
    }
}

#[derive(Clone, Copy)]
struct Known {
    /// The device and inode, which show that the number has not been given to something else.
    identity: (u64, u64),
    /// `None` for a socket that may yet be connected.
    ends: Option<Ends>,
    /// What `epoll_wait` gives for it.
    token: Option<u64>,
}

#[derive(Default)]
pub struct Descriptors {
    known: FxHashMap<i32, Known>,
    by_token: FxHashMap<u64, Vec<i32>>,
    made: u64,
}

/// The value is never dropped, so the descriptor stays the program's.
fn borrow<T: FromRawFd>(descriptor: i32) -> Option<ManuallyDrop<T>> {
    // SAFETY: it is not -1, nothing closes it, and asking about one that is not open only fails.
    (descriptor >= 0).then(|| ManuallyDrop::new(unsafe { T::from_raw_fd(descriptor) }))
}

fn is_stream(socket: i32) -> bool {
    let (mut kind, mut length) = (0, size_of::<i32>() as u32);
    // SAFETY: it writes no more than `length` bytes, to the local.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_TYPE, (&raw mut kind).cast(), &mut length) };
    kind == libc::SOCK_STREAM
}

fn socket_ends(descriptor: i32) -> Option<Ends> {
    let socket = borrow::<TcpStream>(descriptor)?;
    let Some(own) = socket.local_addr().ok().filter(|_| is_stream(descriptor)) else { return Some(Ends::UNKNOWN) };
    let [own, peer] = [own, socket.peer_addr().ok()?].map(|address| u64::from(address.port()));
    Some(Ends { sends_to: numbered(own, peer), receives_from: numbered(peer, own), is_file: false })
}

impl Descriptors {
    /// Also says whether the descriptor is another than the last one with its number.
    pub fn look_up(&mut self, descriptor: i32) -> Option<(Ends, bool)> {
        let about = borrow::<File>(descriptor)?.metadata().ok()?;
        let (identity, kind) = ((about.dev(), about.ino()), about.file_type());
        let old = self.known.get(&descriptor).copied().filter(|known| known.identity == identity);
        if old.is_none() {
            self.close(descriptor);
        }
        let ends = old.and_then(|old| old.ends).or_else(|| match () {
            _ if kind.is_socket() => socket_ends(descriptor),
            _ if kind.is_fifo() || kind.is_file() => {
                Some(Ends { is_file: kind.is_file(), ..Ends::both(numbered(identity.0, identity.1)) })
            }
            _ => Some(Ends::UNKNOWN),
        });
        self.known.insert(descriptor, Known { identity, ends, token: old.and_then(|old| old.token) });
        Some((ends.unwrap_or(Ends::UNKNOWN), old.is_none()))
    }

    fn set_ends(&mut self, descriptor: i32, ends: Ends) {
        self.close(descriptor);
        self.look_up(descriptor);
        self.known.entry(descriptor).and_modify(|known| known.ends = Some(ends));
    }

    fn fresh_channel(&mut self) -> Channel {
        self.made += 1;
        numbered(u64::MAX, self.made)
    }

    /// An event or a timer, which has no inode of its own.
    pub fn made_counter(&mut self, descriptor: i32) {
        let channel = self.fresh_channel();
        self.set_ends(descriptor, Ends::both(channel));
    }

    pub fn made_pair(&mut self, sockets: [i32; 2]) {
        let channels = [self.fresh_channel(), self.fresh_channel()];
        for (at, socket) in sockets.into_iter().enumerate() {
            self.set_ends(socket, Ends { sends_to: channels[at], receives_from: channels[1 - at], is_file: false });
        }
    }

    pub fn duplicated(&mut self, old: i32, new: i32) {
        if old != new {
            self.close(new);
            let copy = self.known.get(&old).map(|&known| Known { token: None, ..known });
            self.known.extend(copy.map(|known| (new, known)));
        }
    }

    pub fn close(&mut self, descriptor: i32) {
        self.set_token(descriptor, None);
        self.known.remove(&descriptor);
    }

    pub fn set_token(&mut self, descriptor: i32, token: Option<u64>) {
        let Some(known) = self.known.get_mut(&descriptor) else { return };
        if let Some(old) = std::mem::replace(&mut known.token, token) {
            self.by_token.entry(old).and_modify(|sharing| sharing.retain(|&other| other != descriptor));
            if self.by_token.get(&old).is_some_and(Vec::is_empty) {
                self.by_token.remove(&old);
            }
        }
        token.into_iter().for_each(|token| self.by_token.entry(token).or_default().push(descriptor));
    }

    /// The ends of the descriptors that `epoll_wait` may mean by a token.
    pub fn with_token(&self, token: u64) -> Vec<Ends> {
        let ends = |descriptor| self.known.get(descriptor).and_then(|known| known.ends).unwrap_or(Ends::UNKNOWN);
        self.by_token.get(&token).map_or_else(|| vec![Ends::UNKNOWN], |sharing| sharing.iter().map(ends).collect())
    }
}
