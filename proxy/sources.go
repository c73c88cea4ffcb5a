package proxy

import (
	"net/netip"
	"sync"
	"time"
)

// A source is what limits tell clients apart by: an IPv4 address or an IPv6 network.
type source [16]byte

// nat64 holds IPv4 clients that a translator has given IPv6 addresses (RFC 6052).
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

func sourceOf(ip netip.Addr, ipv6Prefix int) source {
	if ip.Is6() && !nat64.Contains(ip) {
		network, _ := ip.Prefix(ipv6Prefix) // the length has been checked
		ip = network.Addr()
	}
	return ip.As16()
}

// The tables of sources are shared by the cores, so that limits are exact. They
// come in shards, each with a lock that is held for a look-up or two.
const shards = 64

func (s source) shard() uint64 { return hashOf(s[:]) >> 1 % shards }

// A census counts what each source has open, and holds no source that has nothing.
type census [shards]struct {
	mu   sync.Mutex
	open map[source]int
}

// add counts one more for s unless it has limit already. Zero is no limit.
func (c *census) add(s source, limit int) bool {
	shard := &c[s.shard()]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if limit > 0 && shard.open[s] >= limit {
		return false
	}
	if shard.open == nil {
		shard.open = map[source]int{}
	}
	shard.open[s]++
	return true
}

func (c *census) remove(s source) {
	shard := &c[s.shard()]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	shard.open[s]--
	if shard.open[s] == 0 {
		delete(shard.open, s)
	}
}

// generation is how many sources a shard of buckets takes in before it forgets
// those that it has not seen since the last time.
const generation = 1536

// buckets hold each source's tokens, as the uptime at which its bucket will be
// full. A source that is forgotten has a full one, and one that keeps coming,
// whether it is served or not, is the last to be forgotten.
type buckets [shards]struct {
	mu            sync.Mutex
	recent, older map[source]time.Duration
}

// A pace is a RateLimit made ready to serve.
type pace struct {
	interval, fillTime time.Duration // for one token, and for all
}

// take takes a token of s's and returns zero, or else the time until there is one.
func (b *buckets) take(s source, p pace, now time.Duration) (wait time.Duration) {
	shard := &b[s.shard()]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	full, seen := shard.recent[s]
	if !seen {
		full = shard.older[s]
		if len(shard.recent) == generation {
			clear(shard.older)
			shard.recent, shard.older = shard.older, shard.recent
		}
		if shard.recent == nil {
			shard.recent = map[source]time.Duration{}
		}
	}
	full = max(full, now)
	// A reload may have shortened the fill time. A smaller excess is that of a core
	// that read the clock before another and comes after it, and must stand.
	if full > now+p.fillTime+time.Second {
		full = now + p.fillTime
	}
	wait = max(full+p.interval-p.fillTime-now, 0)
	if wait == 0 {
		full += p.interval
	}
	shard.recent[s] = full
	return wait
}
