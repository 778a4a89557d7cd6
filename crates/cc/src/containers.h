// Included by vakt-c++'s copies of the containers' headers. It tells the runtime of an element that is asked for and
// is not there; crates/runtime/src/missing_elements.rs has the other half.
#ifndef __vakt_ask
#pragma GCC system_header
#if __cplusplus < 201103L
#define __vakt_ask(__kind, __index, __is_missing)
#else
#define __vakt_ask(__kind, __index, __is_missing)                                  \
    if (__builtin_expect(__is_missing, 0) && !__builtin_is_constant_evaluated())   \
        ::std::__vakt_tell(*this, __kind, (long)(__index), 0);

extern "C" __attribute__((__weak__, __visibility__("default"))) void __vakt_missing_element(const unsigned long *) noexcept;

extern "C++" {
namespace std {
template <class _Tp> _Tp *__vakt_plain_pointer(_Tp *);

template <class _Container, class _Tp>
void __vakt_tell_at(const _Container &__all, const char *__kind, long __index, _Tp *__base, long __steps) {
    const unsigned long __facts[] = {(unsigned long)__builtin_addressof(__all), sizeof __all, (unsigned long)__kind,
                                     __all.size(), (unsigned long)__index,
                                     (unsigned long)__base + (unsigned long)__steps * sizeof(_Tp), sizeof(_Tp)};
    if (__vakt_missing_element)
        __vakt_missing_element(__facts);
}

template <class _Container>
auto __vakt_tell(const _Container &__all, const char *__kind, long __index, int)
    -> decltype((void)::std::__vakt_plain_pointer(__all.data())) {
    ::std::__vakt_tell_at(__all, __kind, __index, __all.data(), __index);
}

// A deque.
template <class _Container>
auto __vakt_tell(const _Container &__all, const char *__kind, long __index, long)
    -> decltype((void)::std::__vakt_plain_pointer(__all.begin().operator->())) {
    ::std::__vakt_tell_at(__all, __kind, __index, (__all.begin() + __index).operator->(), 0);
}

// Bits, and elements behind an allocator's own kind of pointer.
template <class _Container> void __vakt_tell(const _Container &, const char *, long, ...) {}
}
}
#endif
#endif
