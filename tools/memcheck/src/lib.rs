//! Memcheck and Addrcheck.
