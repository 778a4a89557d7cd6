//! The framing of GDB's remote protocol: `$payload#checksum`, acknowledgements, and a lone byte for Ctrl-C.

use std::io::{self, Read};

pub const INTERRUPT: u8 = 3;
/// The longest payload that is taken.
pub const LONGEST: usize = 0x4000;

#[derive(Debug, PartialEq)]
pub enum Received {
    Packet(Vec<u8>),
    /// Its checksum was wrong, or it was too long.
    Damaged,
    Interrupt,
    /// An acknowledgement, or noise between packets.
    Other,
}

fn checksum(payload: &[u8]) -> u8 {
    payload.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

/// Reads no further than the end of one packet.
pub fn receive(from: &mut impl Read) -> io::Result<Received> {
    let mut next = || {
        let mut byte = [0];
        from.read_exact(&mut byte).map(|()| byte[0])
    };
    match next()? {
        b'$' => {}
        INTERRUPT => return Ok(Received::Interrupt),
        _ => return Ok(Received::Other),
    }
    let mut payload = Vec::new();
    while let byte = next()?
        && byte != b'#'
    {
        payload.extend((payload.len() <= LONGEST).then_some(byte));
    }
    let is_whole = unhex(&[next()?, next()?]) == Some(vec![checksum(&payload)]) && payload.len() <= LONGEST;
    Ok(if is_whole { Received::Packet(payload) } else { Received::Damaged })
}

pub fn frame(payload: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| if b"#$}*".contains(&byte) { vec![b'}', byte ^ 0x20] } else { vec![byte] };
    let escaped: Vec<u8> = payload.iter().flat_map(escape).collect();
    [b"$", &escaped[..], format!("#{:02x}", checksum(&escaped)).as_bytes()].concat()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn unhex(text: &[u8]) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    text.chunks(2).map(|pair| Some((digit(pair[0])? << 4 | digit(*pair.get(1)?)?) as u8)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_are_checked_and_bounded() {
        let read = |bytes: &[u8]| receive(&mut { bytes }).ok();
        assert_eq!(frame(b"a#"), b"$a}\x03#e1");
        assert_eq!(read(&frame(b"m10,4")), Some(Received::Packet(b"m10,4".into())));
        assert_eq!(read(b"$m10,4#00"), Some(Received::Damaged));
        assert_eq!(read(&frame(&[b'0'; LONGEST + 256])), Some(Received::Damaged));
        assert_eq!(read(b"\x03"), Some(Received::Interrupt));
        assert_eq!(read(b"$cut"), None);
        assert_eq!((unhex(b"0aFf"), unhex(b"0"), unhex(b"zz")), (Some(vec![10, 255]), None, None));
    }
}
