//! The engine's own thread pointer. Here the thread-local variables lie above it.

pub fn thread_pointer() -> u64 {
    unimplemented!()
}

pub unsafe fn prepare(pointer: u64, image: &[u8], size: u64) {
    unimplemented!()
}

pub unsafe fn move_to<T>(pointer: u64, stack_top: u64, then: extern "C" fn(*mut T, u64) -> !, data: *mut T) -> ! {
    unimplemented!()
}
