// rustc tests the payload of an enum before its tag, and chooses between payloads that may not be there.
// expect: clean
// modes: memcheck
// builds: rustc -O3
use std::hint::black_box;

#[derive(Clone, Copy, PartialEq, PartialOrd, Debug)]
enum Shape {
    Nothing,
    Byte(u8),
    Pair(u16, u32),
    Real(f64),
}

#[inline(never)]
fn judge(a: Option<u32>, b: Option<u64>, c: Option<f64>, d: Result<u8, i64>) -> u32 {
    let mut score = 0;
    if a == Some(7) || matches!(b, Some(3..=9)) {
        score += black_box(1);
    }
    if c.is_some_and(|c| c > 1.0) && a.is_some_and(|a| a % 2 == 0) {
        score += black_box(2);
    }
    if matches!(d, Err(code) if code < 0) || a.map(u64::from) < b {
        score += black_box(4);
    }
    score + c.map_or(0.0, |c| if c < 2.0 { 1.0 } else { c }) as u32 + a.filter(|&a| a > 2).unwrap_or(1)
}

#[inline(never)]
fn order(shapes: &[Shape]) -> usize {
    let pairs = shapes.iter().flat_map(|a| shapes.iter().map(move |b| (a, b)));
    pairs.filter(|(a, b)| a == b || a < b || matches!(a, Shape::Pair(1, _) | Shape::Byte(3..))).count()
}

fn main() {
    let mut cells = Vec::with_capacity(16);
    let mut shapes = Vec::with_capacity(16);
    for i in 0..black_box(16_u32) {
        cells.push((None, None, None, Ok(i as u8)));
        let cell = black_box(cells.last_mut().unwrap());
        if i & 1 != 0 {
            cell.0 = Some(i);
        }
        if i & 2 != 0 {
            cell.1 = Some(u64::from(i));
        }
        if i & 4 != 0 {
            cell.2 = Some(f64::from(i) / 4.0);
        }
        if i & 8 != 0 {
            cell.3 = Err(10 - i64::from(i));
        }
        shapes.push([Shape::Nothing, Shape::Byte(i as u8), Shape::Pair(1, i), Shape::Real(i.into())][i as usize % 4]);
    }
    let total: u32 = cells.iter().map(|&(a, b, c, d)| judge(a, b, c, d)).sum();
    let largest = cells.iter().map(|cell| cell.0).max();
    println!("{total} {largest:?} {}", order(&shapes));
}
