//! Every form of instruction is translated, and what the rules say of it is compared with the real processor.
#![cfg(target_arch = "x86_64")]

mod differential;
mod exactness;
mod forms;
mod model;
mod native;
#[path = "../../../common/tests/plain_shadow.rs"]
mod plain_shadow;
mod random;
mod scene;
mod sequences;
mod translation;
