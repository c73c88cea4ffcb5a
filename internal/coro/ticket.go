package coro

// A Ticket is one body's right to suspend its routine. It lapses when that body
// returns, although the routine lives on.
type Ticket struct {
	routine *Routine
	run     uint64
}

// A Holder is a *Ticket, or a pointer to what embeds one.
type Holder interface{ held() *Ticket }

func (t *Ticket) held() *Ticket { return t }

// Ticket returns the ticket of the body that r was last started with.
func (r *Routine) Ticket() Ticket { return Ticket{r, r.runs} }

// RoutineOf returns the routine of t, for the executor that started it.
func RoutineOf(t *Ticket) *Routine { return t.routine }

// Redeem returns the routine of h's ticket, and panics unless the caller is the
// body that it was made for.
func Redeem(h Holder) *Routine {
	t := h.held()
	r := t.routine
	if r == nil || !r.Current() || r.runs != t.run {
		panic("percore: a task or Awaiter was used outside the function it was given to: " +
			"use the t of the innermost task or Async, and never from a goroutine")
	}
	return r
}
