//! The data flow of one instruction, in SSA form.

/// What one instruction computes.
#[derive(Debug, Default)]
pub struct Flow {}
