//! Every form of instruction is translated, and what the rules say of it is compared with the real processor.
#![cfg(target_arch = "x86_64")]

mod differential;
mod exactness;
mod forms;
mod model;
mod native;
mod random;
mod scene;
mod sequences;
mod translation;
