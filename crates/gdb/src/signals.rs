//! The protocol has numbers of its own for signals.

/// GDB's number for each of Linux's signals from 1 to 33.
const FIRST: [u8; 33] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28, 23, 32,
    12, 77, 45,
];

pub fn to_gdb(signal: i32) -> u8 {
    match signal {
        1..=33 => FIRST[signal as usize - 1],
        34..=63 => signal as u8 + 12,
        _ => 78,
    }
}

pub fn from_gdb(number: u64) -> Option<i32> {
    (1..=64).find(|&signal| u64::from(to_gdb(signal)) == number)
}
