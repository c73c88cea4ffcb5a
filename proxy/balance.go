package proxy

import (
	"crypto/tls"
	"math"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
)

// A Balancer chooses an upstream for a client, and returns its index in
// candidates. Those are the pool's healthy upstreams that the client has not yet
// tried, or else its healthy backups, or else the rest; there is at least one.
// None is draining or at its limit. If the choice cannot be reached, the Balancer
// is asked again.
//
// It runs on the client's core, so on several at once, and must not block.
type Balancer func(client *Client, candidates []Candidate) int

// A Candidate is an upstream that a [Balancer] may choose. One whose Address
// holds a name is a candidate once for each address of that name.
type Candidate struct {
	Upstream

	// Resolved is the address that a name gave, and zero for other upstreams.
	Resolved netip.AddrPort

	// Connections counts those that the pool has open to it, or is opening.
	Connections int
}

// A pool is a Pool made ready to serve.
type pool struct {
	Pool
	route      string
	udp        bool
	serial     uint64      // higher in a later plan
	upstreams  []*upstream // as Upstreams
	schemes    map[*upstream]string
	roster     atomic.Pointer[roster]
	queue      *waitingLine // outlives reloads
	tls        *tls.Config  // nil unless some upstream speaks TLS
	trust      digest       // of the files behind tls
	reviewing  sync.Mutex   // keeps two cores from each ejecting the other's last peer
	turns      turns
	spareTurns turns // for the choices that fall to byWeight
}

var poolsMade atomic.Uint64

// newPool returns a pool that has yet to be mustered.
func newPool(listener, route string, config Pool, upstreamFor func(upstreamKey) *upstream) *pool {
	p := &pool{Pool: config, route: route, serial: poolsMade.Add(1), schemes: map[*upstream]string{}}
	for _, u := range config.Upstreams {
		made := upstreamFor(upstreamKey{listener, route, u.endpoint()})
		p.upstreams = append(p.upstreams, made)
		p.schemes[made] = u.scheme(config.UpstreamTLS)
	}
	cores := len(p.upstreams[0].open)
	p.turns.spreadOver(cores)
	p.spareTurns.spreadOver(cores)
	p.joinQueue()
	return p
}

// A roster is a pool's servers at one moment, and never changes. Each member
// owns as many places in a row as its weight says. Turns step through the places
// by a stride that visits each once in a round, and spreads a member's evenly.
type roster struct {
	members        []member
	ends           []int64 // by member: the place after its last
	places, stride int64
	limited        bool // some member has a limit
}

type member struct {
	*server
	weight        int64
	entry         int   // in Upstreams
	limit         int64 // on its load; zero for none
	backup, drain bool
	siblings      bool // its upstream has other addresses
}

func (m *member) full() bool { return m.limit > 0 && m.load.now() >= m.limit }

// muster puts the present servers of p's upstreams in force.
func (p *pool) muster() {
	r := &roster{stride: 1}
	var unit int64
	for i, u := range p.upstreams {
		config := p.Upstreams[i]
		m := member{
			weight: int64(config.Weight), entry: i, limit: int64(config.MaxConnections),
			backup: config.Backup, drain: config.Drain, siblings: len(u.servers) > 1,
		}
		for _, s := range u.servers {
			m.server = s
			s.load.watched.Store(m.limit > 0 || p.Balance == LeastConnections || p.Balancer != nil)
			r.members = append(r.members, m)
			unit = gcd(unit, m.weight)
		}
		r.limited = r.limited || m.limit > 0
	}
	for _, m := range r.members {
		r.places += m.weight / unit
		r.ends = append(r.ends, r.places)
	}
	if r.places > int64(len(r.members)) {
		r.stride = int64(float64(r.places) / math.Phi)
		for gcd(r.stride, r.places) != 1 {
			r.stride++
		}
	}
	p.roster.Store(r)
	for _, u := range p.upstreams {
		u.pool.Store(p)
	}
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// at returns the index of the member whose turn it is.
func (r *roster) at(turn int64) int {
	i, _ := slices.BinarySearch(r.ends, turn%r.places*r.stride%r.places+1)
	return i
}

// balancedChoices is how many of a search's choices follow the pool's Balance,
// which may look at every member. Later ones take the members in order, so that
// a search through a pool that has failed costs no more than its attempts.
const balancedChoices = 4

// A tier is a class of members. A search leaves one when nobody is left in it.
type tier uint8

const (
	primaries tier = iota // healthy, and no backups
	backups               // healthy
	anyone                // one that is down is better than none: the checks may be wrong, or behind
	tiers
)

// A search yields servers for one connection or request, each at most once, and
// healthy ones first. It takes no lock, and its first choice allocates nothing
// unless the pool has a Balancer.
type search struct {
	pool    *pool
	roster  *roster
	core    int  // on which it runs
	later   bool // it is for a request that is not the first of its connection
	choices int
	last    int    // the member chosen last
	tried   []bool // by member; nil until the second choice
	swept   int    // the members that sweep has passed
	key     uint64 // for Hash; zero if there is none
	tier    tier
	crowded bool // next passed over a member for being at its limit
}

func (p *pool) search(core int) search { return search{pool: p, roster: p.roster.Load(), core: core} }

// next acquires the server to try. It returns nil if all were tried, or if those
// of the tier are at their limits: then s is crowded, and may be asked again.
func (s *search) next(client *Client) *server {
	members := s.roster.members
	if s.choices > 0 {
		s.markLast()
	}
	s.crowded = false
	for s.choices < len(members) && s.tier < tiers {
		i := s.choose(client)
		switch {
		case i >= 0 && members[i].tryAcquire(s.core, members[i].limit):
			s.last = i
			s.choices++
			if members[i].down.Load() {
				members[i].rest() // one client at a time finds out
			}
			return members[i].server
		case i >= 0: // another core has taken its last place
		case s.crowded:
			s.tier = primaries // verdicts may change during the wait
			s.swept = 0
			return nil
		default:
			s.tier++
		}
		s.swept = 0
	}
	s.crowded = false
	return nil
}

// only returns a new search, among some of s's servers.
func (s *search) only(servers []*server) search {
	again := search{pool: s.pool, roster: s.roster, core: s.core, later: s.later, key: s.key, tried: make([]bool, len(s.roster.members))}
	wanted := make(map[*server]bool, len(servers))
	for _, server := range servers {
		wanted[server] = true
	}
	for i, m := range s.roster.members {
		again.tried[i] = !wanted[m.server]
	}
	return again
}

func (s *search) markLast() {
	if s.tried == nil {
		s.tried = make([]bool, len(s.roster.members))
	}
	s.tried[s.last] = true
}

// sibling acquires another healthy address of the upstream that was chosen last,
// if there is one.
func (s *search) sibling() *server {
	s.markLast()
	members := s.roster.members
	for i := range members {
		m := &members[i]
		if m.entry == members[s.last].entry && !s.tried[i] && m.usable(&s.pool.HealthCheck) && m.tryAcquire(s.core, m.limit) {
			s.last = i
			s.choices++
			return m.server
		}
	}
	return nil
}

// entry returns the Upstream of the server that was chosen last.
func (s *search) entry() *Upstream { return &s.pool.Upstreams[s.roster.members[s.last].entry] }

func (s *search) allows(i int) bool {
	m := &s.roster.members[i]
	switch {
	case m.drain, s.tried != nil && s.tried[i]:
		return false
	case s.tier != anyone && (m.backup != (s.tier == backups) || !m.usable(&s.pool.HealthCheck)):
		return false
	case m.full():
		s.crowded = true
		return false
	}
	return true
}

// choose returns the index of a member that s allows, or -1.
func (s *search) choose(client *Client) int {
	switch {
	case s.pool.Balancer != nil:
		return s.askBalancer(client)
	case len(s.roster.members) == 1, s.choices >= balancedChoices:
		return s.sweep()
	case s.pool.Balance == Hash && s.findKey(client):
		return s.byHash()
	case s.pool.Balance == LeastConnections:
		return s.leastLoaded()
	}
	return s.nextInTurn()
}

// sweep goes round the members once, from the one chosen last.
func (s *search) sweep() int {
	size := len(s.roster.members)
	for i := s.last; s.swept < size; {
		i = (i + 1) % size
		s.swept++
		if s.allows(i) {
			return i
		}
	}
	return -1
}

func (s *search) nextInTurn() int {
	if s.tier == backups {
		return s.byWeight() // the turns that were spent on the first tier would skew these
	}
	for range 2 * len(s.roster.members) {
		if i := s.roster.at(s.pool.turns.take(s.core, s.later)); s.allows(i) {
			return i
		}
	}
	return s.byWeight()
}

// byWeight shares choices among the allowed members when their turns are too
// rare to wait for.
func (s *search) byWeight() int {
	var total int64
	chosen := -1
	for i, m := range s.roster.members {
		if s.allows(i) {
			total += m.weight
			chosen = i
		}
	}
	if chosen < 0 {
		return -1
	}
	place := (s.pool.spareTurns.take(s.core, s.later) + 1) % total
	for i, m := range s.roster.members {
		if !s.allows(i) {
			continue
		}
		if place < m.weight {
			return i
		}
		place -= m.weight
	}
	return chosen // a verdict has changed meanwhile
}

// leastLoaded starts its search in turn, so that ties are shared by weight.
func (s *search) leastLoaded() int {
	first := s.nextInTurn()
	if first < 0 {
		return -1
	}
	members := s.roster.members
	best, least := first, members[first].load.now()
	for n := 1; n < len(members); n++ {
		i := (first + n) % len(members)
		if load := members[i].load.now(); load*members[best].weight < least*members[i].weight && s.allows(i) {
			best, least = i, load
		}
	}
	return best
}

func (s *search) askBalancer(client *Client) int {
	members := s.roster.members
	candidates, indexes := make([]Candidate, 0, len(members)), make([]int, 0, len(members))
	for i, m := range members {
		if s.allows(i) {
			candidates = append(candidates, Candidate{s.pool.Upstreams[m.entry], m.resolved(), int(m.load.now())})
			indexes = append(indexes, i)
		}
	}
	if len(candidates) == 0 {
		return -1
	}
	return indexes[s.pool.Balancer(client, candidates)]
}
