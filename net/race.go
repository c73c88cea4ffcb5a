package net

import (
	"cmp"
	"context"
	"slices"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// A race connects to the first of several endpoints that answers (RFC 8305).
// Each gets a head start on the next, which ends early if an attempt fails.
type race struct {
	dialer    Dialer
	untried   []endpoint
	attempts  []*connect
	headStart future.Future[struct{}] // nil if the next attempt is due
	firstErr  error
}

func (d Dialer) race(endpoints []endpoint) future.Awaitable[*Conn] {
	r := &race{dialer: d, untried: alternate(endpoints)}
	return future.Func(r.poll)
}

// alternate reorders endpoints so that the IP versions take turns.
func alternate(endpoints []endpoint) []endpoint {
	for i := 1; i < len(endpoints); i++ {
		other := slices.IndexFunc(endpoints[i:], func(e endpoint) bool { return e.family() != endpoints[i-1].family() })
		if other > 0 {
			e := endpoints[i+other]
			copy(endpoints[i+1:], endpoints[i:i+other])
			endpoints[i] = e
		}
	}
	return endpoints
}

func (r *race) poll(cx *future.Context, cancelled bool) future.Poll[*Conn] {
	if cancelled {
		r.abandon(cx)
		return future.Fail[*Conn](context.Canceled)
	}
	for {
		for i := 0; i < len(r.attempts); {
			p := r.attempts[i].Poll(cx)
			if !p.Ready {
				i++
				continue
			}
			r.attempts = slices.Delete(r.attempts, i, i+1)
			if p.Err == nil {
				r.abandon(cx)
				return p
			}
			r.firstErr = cmp.Or(r.firstErr, p.Err)
			r.endHeadStart(cx)
		}
		switch {
		case len(r.untried)+len(r.attempts) == 0:
			return future.Fail[*Conn](r.firstErr)
		case len(r.untried) == 0, r.headStart != nil && !r.headStart.Poll(cx).Ready:
			return future.Pending[*Conn]()
		}
		r.attempts = append(r.attempts, &connect{dialer: r.dialer, to: r.untried[0]})
		r.untried, r.headStart = r.untried[1:], core.Sleep(r.dialer.fallbackDelay())
	}
}

// Both a sleep and a connect are ready as soon as they are cancelled.

func (r *race) endHeadStart(cx *future.Context) {
	if r.headStart != nil {
		r.headStart.Cancel()
		r.headStart.Poll(cx)
		r.headStart = nil
	}
}

func (r *race) abandon(cx *future.Context) {
	r.endHeadStart(cx)
	for _, attempt := range r.attempts {
		attempt.Cancel()
		attempt.Poll(cx)
	}
}
