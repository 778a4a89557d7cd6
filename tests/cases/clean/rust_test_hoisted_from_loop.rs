// The optimiser tests one variant's payload before the table's probe loop, and so for every variant.
// expect: clean
// modes: memcheck
// builds: rustc -O3
use std::collections::HashMap;
use std::hint::black_box;

#[derive(PartialEq, Eq, Hash)]
enum Token {
    End,
    Word(String),
    Span(u16, Option<u32>),
}

#[inline(never)]
fn token(number: u32) -> Token {
    match number % 3 {
        0 => Token::End,
        1 => Token::Word(number.to_string()),
        _ => Token::Span(1, (number > 4).then_some(number)),
    }
}

fn main() {
    let places: HashMap<Token, u32> = (0..black_box(60)).map(|number| (token(number), number)).collect();
    println!("{}", places.len());
}
