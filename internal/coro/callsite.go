package coro

// grandparentReturn follows the frame pointer to the return address of its
// caller's caller.
func grandparentReturn() uintptr

// CallSite returns the place from which its caller was called, as
// runtime.Callers would but without unwinding. That caller must not be
// inlined, so that it has a frame of its own.
//
//go:noinline
func CallSite() uintptr { return grandparentReturn() }
