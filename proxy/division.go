package proxy

import "sync/atomic"

// A resource is something of which all listeners together have only so much.
type resource uint8

const (
	connectionSlots   resource = iota // Config.MaxConnections
	clientDescriptors                 // Proxy.descriptors
	originDescriptors                 // those of connections to HTTP upstreams
	resources
)

// reservedPart is the part of a resource, as a divisor, that is divided among the
// listeners in equal reserves. The rest goes to whoever comes first.
const reservedPart = 4

// A division shares a resource so that a listener always gets its reserve,
// whatever the others want. It never changes.
type division struct {
	size, reserve int64
	holdings      []*atomic.Int64 // of the listeners
}

// divide shares size among listeners, in reserves that are a multiple of unit.
func divide(r resource, size, unit int64, listeners []*listener) *division {
	d := &division{size: size}
	n := int64(len(listeners))
	if n < 2 || size < n*unit {
		return d
	}
	d.reserve = max(size/unit/n/reservedPart, 1) * unit
	d.holdings = mapSlice(listeners, func(l *listener) *atomic.Int64 { return &l.usage.held[r] })
	return d
}

// claim adds n to total and then to own, if there is room. Whoever gives back
// must subtract from own first, or another could take a reserve that seems used.
func (d *division) claim(total, own *atomic.Int64, n int64) bool {
	for {
		taken := total.Load()
		if !d.allows(d.size-taken-n, own, n) {
			return false
		}
		if total.CompareAndSwap(taken, taken+n) {
			if own != nil {
				own.Add(n)
			}
			return true
		}
	}
}

// allows reports whether the listener that holds own may take n, if that leaves so much.
func (d *division) allows(left int64, own *atomic.Int64, n int64) bool {
	switch {
	case left < 0:
		return false
	case left >= d.reserve*int64(len(d.holdings)), d.reserves(own, n):
		return true
	}
	for _, held := range d.holdings {
		if held != own {
			left -= max(d.reserve-held.Load(), 0)
		}
	}
	return left >= 0
}

// reserves reports whether n more are within the reserve of the listener that holds own.
func (d *division) reserves(own *atomic.Int64, n int64) bool {
	return d.reserve > 0 && own.Load()+n <= d.reserve
}

// addUpTo adds one to count unless it has reached limit. Zero is no limit.
func addUpTo(count *atomic.Int64, limit int) bool {
	if limit == 0 {
		count.Add(1)
		return true
	}
	for n := count.Load(); n < int64(limit); n = count.Load() {
		if count.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}
