package proxy

import (
	"context"
	"errors"
	"log/slog"
	stdnet "net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	lookupTimeout = 5 * time.Second
	// lookupRetry is the longest wait between look-ups of a name that has no address yet.
	lookupRetry = time.Second
)

var errUnresolved = errors.New("its name has not been resolved")

type upstreamKey struct {
	listener, route string
	endpoint        endpoint
}

// An upstream is the state of one server in one pool. It outlives reloads.
type upstream struct {
	upstreamKey
	network, address string
	label            string // for logs and metrics
	log              *slog.Logger

	// addresses is the last good answer of the resolver, or else just address.
	addresses    atomic.Pointer[[]string]
	preferred    atomic.Int32 // the index of the one that worked last
	lookupFailed atomic.Bool

	health
	open, attempts, failures atomic.Int64

	// These are guarded by Proxy.mu.
	watched      watchSettings
	stopWatching context.CancelFunc
}

func newUpstream(key upstreamKey, log *slog.Logger) *upstream {
	u := &upstream{upstreamKey: key, log: log}
	u.network, u.address = key.endpoint.dialArgs()
	if u.label = u.address; u.network == "unix" {
		u.label = unixPrefix + u.address
	}
	if !key.endpoint.named() {
		u.addresses.Store(&[]string{u.address})
	}
	return u
}

func (u *upstream) report(level slog.Level, message string, args ...any) {
	args = append([]any{"listener", u.listener, "route", u.route, "upstream", u.label}, args...)
	u.log.Log(context.Background(), level, message, args...)
}

// reach calls dial with each of u's addresses until one works, beginning with
// the one that worked last. They share timeout equally.
func (u *upstream) reach(timeout time.Duration, dial func(address string, timeout time.Duration) error) (err error) {
	known := u.addresses.Load()
	if known == nil {
		return errUnresolved
	}
	addresses, first := *known, int(u.preferred.Load())
	for n := range addresses {
		i := (first + n) % len(addresses)
		err = dial(addresses[i], timeout/time.Duration(len(addresses)))
		if err == nil && i != first {
			u.preferred.Store(int32(i))
		}
		if err == nil || !upstreamsFault(err) {
			break
		}
	}
	return err
}

// upstreamsFault reports whether a failure to connect says anything about the
// upstream, rather than that this process is short of something or is stopping.
func upstreamsFault(err error) bool {
	for _, ours := range [...]error{context.Canceled, syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM} {
		if errors.Is(err, ours) {
			return false
		}
	}
	return true
}

func (u *upstream) keepResolving(ctx context.Context, resolver *stdnet.Resolver, interval time.Duration) {
	for {
		wait := interval
		if u.addresses.Load() == nil {
			wait = min(wait, lookupRetry)
		}
		if !sleep(ctx, wait) {
			return
		}
		u.resolve(ctx, resolver)
	}
}

// resolve looks u's name up. If that fails, the last answer stays.
func (u *upstream) resolve(ctx context.Context, resolver *stdnet.Resolver) {
	limited, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := resolver.LookupNetIP(limited, "ip", u.endpoint.host)
	if ctx.Err() != nil {
		return
	}
	failedBefore := u.lookupFailed.Swap(err != nil)
	if err != nil {
		if !failedBefore {
			u.report(slog.LevelWarn, "cannot resolve; keeping any earlier answer", "error", err)
		}
		return
	}
	found := mapSlice(ips, func(ip netip.Addr) string { return netip.AddrPortFrom(ip.Unmap(), u.endpoint.port).String() })
	// Servers rotate their answers, which is no change.
	known := u.addresses.Load()
	changed := known == nil || !slices.Equal(slices.Sorted(slices.Values(*known)), slices.Sorted(slices.Values(found)))
	if changed {
		u.addresses.Store(&found)
		u.preferred.Store(0)
	}
	if changed || failedBefore {
		u.report(slog.LevelInfo, "resolved", "addresses", found)
	}
}
