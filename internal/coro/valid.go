package coro

// Valid reports whether the caller may redeem h's ticket. Any goroutine may ask
// about a routine of a thread that has been claimed.
func Valid(h Holder) bool {
	t := h.held()
	r := t.routine
	return r != nil && (!r.home.locked || r.home.Current()) && r.Current() && r.runs == t.run
}
