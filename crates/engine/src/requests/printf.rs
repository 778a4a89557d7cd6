//! Formats what the program passes to `VALGRIND_PRINTF`: a C format and a `va_list`.

use crate::memory::program::Memory;
use vakt_abi::Class;
use vakt_abi::arguments::ArgumentList;

/// Longer formats, strings and fields are cut.
const LONGEST: usize = 60_000;

struct Arguments {
    memory: Memory,
    list: ArgumentList,
}

impl Arguments {
    fn next(&mut self, is_float: bool) -> u64 {
        self.memory.word(self.list.take(if is_float { Class::Double } else { Class::Integer })).unwrap_or(0)
    }

    /// A width or a precision.
    fn count(&mut self, rest: &mut &str) -> i64 {
        if let Some(after) = rest.strip_prefix('*') {
            *rest = after;
            return (self.next(false) as i32).into();
        }
        take(rest, "0123456789").parse().unwrap_or(0)
    }

    /// `rest` starts after the percent sign.
    fn field(&mut self, rest: &mut &str) -> String {
        let flags = take(rest, "-+ #0'");
        let width = self.count(rest);
        let precision = (!take(rest, ".").is_empty()).then(|| self.count(rest));
        let precision = precision.and_then(|count| usize::try_from(count).ok()).map(|count| count.min(LONGEST));
        let unused_bits = match take(rest, "hlzjt") {
            "" => 32,
            "h" => 48,
            "hh" => 56,
            _ => 0,
        };
        let Some(conversion) = rest.chars().next() else { return String::new() };
        *rest = &rest[conversion.len_utf8()..];
        let sign = |is_negative| ["-", "+", " ", ""][if is_negative { 0 } else { sign_index(flags) }];
        let prefix = |text, value| if flags.contains('#') && value != 0 { text } else { "" };
        let digits = precision.unwrap_or(1);
        let (lead, body) = match conversion {
            'd' | 'i' => {
                let value = (self.next(false) << unused_bits) as i64 >> unused_bits;
                (sign(value < 0), format!("{:0>digits$}", value.unsigned_abs()))
            }
            'u' | 'x' | 'X' | 'o' => match (conversion, self.next(false) << unused_bits >> unused_bits) {
                ('x', value) => (prefix("0x", value), format!("{value:0digits$x}")),
                ('X', value) => (prefix("0X", value), format!("{value:0digits$X}")),
                ('o', value) => (prefix("0", value), format!("{value:0digits$o}")),
                (_, value) => ("", format!("{value:0digits$}")),
            },
            'p' => ("0x", format!("{:X}", self.next(false))),
            'f' | 'F' | 'e' | 'E' | 'g' | 'G' => {
                let value = f64::from_bits(self.next(true));
                let body = match conversion {
                    'f' | 'F' => format!("{:.*}", precision.unwrap_or(6), value.abs()),
                    'e' | 'E' => format!("{:.*e}", precision.unwrap_or(6), value.abs()),
                    _ => value.abs().to_string(),
                };
                (sign(value.is_sign_negative()), body)
            }
            'c' => ("", char::from(self.next(false) as u8).to_string()),
            's' => {
                let text = self.memory.string(self.next(false), precision.unwrap_or(LONGEST) as u64);
                ("", text.map_or("(null)".into(), |text| String::from_utf8_lossy(&text).into_owned()))
            }
            '%' => ("", "%".into()),
            other => ("%", other.to_string()),
        };
        let room = (width.unsigned_abs() as usize).min(LONGEST).saturating_sub(lead.len() + body.chars().count());
        match () {
            _ if width < 0 || flags.contains('-') => format!("{lead}{body}{}", " ".repeat(room)),
            _ if flags.contains('0') => format!("{lead}{}{body}", "0".repeat(room)),
            _ => format!("{}{lead}{body}", " ".repeat(room)),
        }
    }
}

fn sign_index(flags: &str) -> usize {
    ['+', ' '].iter().position(|&flag| flags.contains(flag)).map_or(3, |at| at + 1)
}

fn take<'a>(rest: &mut &'a str, among: &str) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|one| !among.contains(one)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

pub fn format(memory: Memory, format: u64, list: u64) -> String {
    let mut arguments = Arguments { memory, list: memory.argument_list(list) };
    let format = memory.string(format, LONGEST as u64).unwrap_or_default();
    let format = String::from_utf8_lossy(&format);
    let (mut rest, mut text) = (&*format, String::new());
    while let Some((plain, after)) = rest.split_once('%').filter(|_| text.len() < 16 * LONGEST) {
        rest = after;
        text = text + plain + &arguments.field(&mut rest);
    }
    text + rest
}
