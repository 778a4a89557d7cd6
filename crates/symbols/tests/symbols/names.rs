use vakt_symbols::demangle;

#[test]
fn rust_names_lose_their_hash() {
    assert_eq!(demangle("_ZN4core3ptr13drop_in_place17h0123456789abcdefE"), "core::ptr::drop_in_place");
    assert_eq!(demangle("_RNvCs1234_7mycrate3foo"), "mycrate::foo");
}

#[test]
fn cpp_names_are_those_of_cxxfilt() {
    let names = [
        "_Z10myFunctionPdi",
        "_Znwm",
        "_ZdaPvm",
        "_ZNSt6vectorIiSaIiEE9push_backERKi",
        "_ZN12_GLOBAL__N_14Pool4takeEv",
        "_ZZ4mainENKUlvE_clEv",
        "_ZN5ArrayILj4ELm5ELln6EE3getEv",
        "_ZN7ManagerIiJEE3runEv",
        "_ZN4PairC2IPcEET_i",
        "_ZN4PairIiEC1I3BoxIcEEET_i",
        "_ZN6MyC1IO3getIiEET_c",
    ];
    let output = std::process::Command::new("c++filt").args(names).output().unwrap();
    let ours: Vec<_> = names.into_iter().map(demangle).collect();
    assert_eq!(ours, String::from_utf8(output.stdout).unwrap().lines().collect::<Vec<_>>());
}

#[test]
fn a_signature_that_cannot_be_read_costs_only_itself() {
    let name = "_ZSt11make_sharedI4PeerJEESt10shared_ptrINSt9enable_ifIXntsrSt8is_arrayIT_E5valueES4_E4typeEEDpOT0_";
    assert_eq!(demangle(name), "std::make_shared<Peer>");
}

#[test]
fn other_names_stay() {
    for name in ["main", "i", "_Z", "_R", "_ZN3foo", "", "_start"] {
        assert_eq!(demangle(name), name);
    }
}
