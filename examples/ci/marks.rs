//! Both tests pass, in spite of their bugs.

#[test]
fn total() {
    let marks = vec![0_u32; 4];
    std::hint::black_box(unsafe { *marks.as_ptr().add(4) });
}

#[test]
fn first() {
    let marks = vec![0_u32; 4];
    let first = marks.as_ptr();
    drop(marks);
    std::hint::black_box(unsafe { *first });
}
