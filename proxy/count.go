package proxy

import "sync/atomic"

// A count is a number that many cores change, and that is seldom read. Each core
// has a part on a cache line of its own. One core may take back what another has
// added, so only the sum means anything.
type count []countPart

type countPart struct {
	atomic.Int64
	_ [len(cacheLine{}) - 8]byte
}

// of returns a core's part. Cores beyond those that c was made for share the last.
func (c count) of(core int) *countPart { return &c[min(core, len(c)-1)] }

func (c count) sum() (n int64) {
	for i := range c {
		n += c[i].Load()
	}
	return n
}

// A load counts the uses of a server. While choices depend on it, all cores change
// one number. Otherwise each has its own, and a reload may switch between the two.
type load struct {
	byCore  count
	watched atomic.Bool
	common  atomic.Int64
}

func (l *load) add(core int, n int64) {
	if l.watched.Load() {
		l.common.Add(n)
	} else {
		l.byCore.of(core).Add(n)
	}
}

// addUpTo adds one unless l has reached limit.
func (l *load) addUpTo(limit int64) bool {
	for {
		common := l.common.Load()
		if common+l.byCore.sum() >= limit {
			return false
		}
		if l.common.CompareAndSwap(common, common+1) {
			return true
		}
	}
}

func (l *load) now() int64 { return max(l.common.Load()+l.byCore.sum(), 0) }

// turns counts the places of a roster that were passed.
//
// A connection's first choice takes the common turn, so that the shares of
// connections are exact however the kernel spreads them over the cores. Its core
// goes on from there for the later requests of its connections.
type turns struct {
	byCore count
	_      cacheLine
	common atomic.Int64
	_      cacheLine
}

func (t *turns) take(core int, later bool) int64 {
	own := t.byCore.of(core)
	if later {
		return own.Add(1) - 1
	}
	next := t.common.Add(1)
	own.Store(next)
	return next - 1
}

// spreadOver gives each core a turn of its own, no two of which start together.
func (t *turns) spreadOver(cores int) {
	t.byCore = make(count, cores)
	for i := range t.byCore {
		t.byCore[i].Store(int64(i))
	}
}
