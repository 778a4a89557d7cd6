use vakt_heap::{StackId, Stacks};

use crate::{Random, System};

#[test]
fn threads_agree_on_ids_while_the_table_grows() {
    let stacks = Stacks::new::<System>().unwrap();
    let mut random = Random(2);
    let all: Vec<Vec<u64>> = (0..20_000).map(|_| (0..random.below(12)).map(|_| random.below(6)).collect()).collect();
    let intern_all = || all.iter().map(|frames| stacks.intern(frames)).collect::<Vec<_>>();
    let ids = std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(intern_all)).map(|t| t.join().unwrap()));
    assert!(ids[0] == ids[1] && ids[1] == ids[2]);
    for (frames, &id) in all.iter().zip(&ids[0]) {
        assert_eq!(stacks.frames(id), frames);
    }
    assert_eq!(stacks.intern(&[]), StackId::EMPTY);
    assert!(stacks.frames(StackId(u32::MAX)).is_empty());
}
