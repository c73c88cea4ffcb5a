package proxy

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// A Balancer chooses an upstream for a client, and returns its index in
// candidates. Those are the pool's healthy upstreams that the client has not yet
// tried, or else the others that it has not; there is at least one. If the
// choice cannot be reached, the Balancer is asked again.
//
// It runs on the client's core, so on several at once, and must not block.
type Balancer func(client *Client, candidates []Candidate) int

// A Candidate is an upstream that a [Balancer] may choose.
type Candidate struct {
	Upstream

	// Connections counts those that the pool has open to it, or is opening.
	Connections int
}

// A pool is a Pool made ready to serve.
type pool struct {
	Pool
	route   string
	members []member // as Upstreams
	// rota holds each member's index as often as its weight says, evenly spread.
	rota []int32
	// turn is the next place in rota. The cores share it, so that shares are
	// exact however the kernel spreads clients over them.
	turn atomic.Int64
}

type member struct {
	*upstream
	weight int64
}

func newPool(listener, route string, config Pool, upstreamFor func(upstreamKey) *upstream) *pool {
	p := &pool{Pool: config, route: route}
	type slot struct {
		at     float64
		member int32
	}
	var slots []slot
	for i, u := range config.Upstreams {
		e, _ := parseEndpoint(u.Address)
		p.members = append(p.members, member{upstreamFor(upstreamKey{listener, route, e}), int64(u.Weight)})
		for n := range u.Weight {
			slots = append(slots, slot{(float64(n) + 0.5) / float64(u.Weight), int32(i)})
		}
	}
	slices.SortStableFunc(slots, func(a, b slot) int { return cmp.Compare(a.at, b.at) })
	p.rota = mapSlice(slots, func(s slot) int32 { return s.member })
	return p
}

// A filter says which members one choice may fall on.
type filter struct {
	pool     *pool
	tried    []bool // by member; nil on the first attempt
	evenDown bool
}

func (f filter) allows(i int) bool {
	return (f.tried == nil || !f.tried[i]) && (f.evenDown || f.pool.members[i].usable(&f.pool.HealthCheck))
}

// choose returns the index of the member to try next, or -1 if all were tried.
// One that is down is better than none: the checks may be wrong, or behind.
func (p *pool) choose(client *Client, tried []bool) int {
	if i := p.chooseAmong(client, filter{p, tried, false}); i >= 0 {
		return i
	}
	return p.chooseAmong(client, filter{p, tried, true})
}

func (p *pool) chooseAmong(client *Client, f filter) int {
	switch {
	case p.Balancer != nil:
		return p.askBalancer(client, f)
	case len(p.members) == 1:
		if f.allows(0) {
			return 0
		}
		return -1
	case p.Balance == LeastConnections:
		return p.leastLoaded(f)
	}
	return p.nextInTurn(f)
}

func (p *pool) nextInTurn(f filter) int {
	for size := int64(len(p.rota)); ; {
		turn, skipped := p.turn.Load(), int64(0)
		for !f.allows(int(p.rota[(turn+skipped)%size])) {
			if skipped++; skipped == size {
				return -1
			}
		}
		if p.turn.CompareAndSwap(turn, turn+skipped+1) {
			return int(p.rota[(turn+skipped)%size])
		}
	}
}

// leastLoaded starts its search in turn, so that ties are shared by weight.
func (p *pool) leastLoaded(f filter) int {
	first := p.nextInTurn(f)
	if first < 0 {
		return -1
	}
	best, least := first, p.members[first].open.Load()
	for n := 1; n < len(p.members); n++ {
		i := (first + n) % len(p.members)
		if open := p.members[i].open.Load(); open*p.members[best].weight < least*p.members[i].weight && f.allows(i) {
			best, least = i, open
		}
	}
	return best
}

func (p *pool) askBalancer(client *Client, f filter) int {
	candidates, indexes := make([]Candidate, 0, len(p.members)), make([]int, 0, len(p.members))
	for i, m := range p.members {
		if f.allows(i) {
			candidates, indexes = append(candidates, Candidate{p.Upstreams[i], int(m.open.Load())}), append(indexes, i)
		}
	}
	if len(candidates) == 0 {
		return -1
	}
	return indexes[p.Balancer(client, candidates)]
}
