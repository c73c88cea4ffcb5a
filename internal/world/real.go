package world

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
)

// Real is the kernel that the process runs on, with Go's own clock and goroutines.
var Real World = new(linux)

type linux struct {
	splicePipes atomic.Int64 // of all cores, which share the descriptor limit
}

func (*linux) Now() time.Time                  { return time.Now() }
func (*linux) Since(t time.Time) time.Duration { return time.Since(t) }

// Random relies on the global generator's being ChaCha8, seeded by the kernel.
func (*linux) Random() uint64 { return rand.Uint64() }

func (*linux) Go(f func()) { go f() }

func (*linux) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

func (*linux) OnDone(ctx context.Context, f func()) func() bool { return context.AfterFunc(ctx, f) }

func (*linux) Wait(timeout time.Duration, signals ...<-chan struct{}) int {
	var all [3]<-chan struct{}
	for i, signal := range signals {
		all[i] = signal
		select {
		case <-signal:
			return i
		default:
		}
	}
	var expired <-chan time.Time
	if timeout != Forever {
		expired = time.After(timeout)
	}
	select {
	case <-all[0]:
		return 0
	case <-all[1]:
		return 1
	case <-all[2]:
		return 2
	case <-expired:
		return TimedOut
	}
}

func (*linux) LookUpHost(ctx context.Context, resolver *net.Resolver, network, host string) ([]netip.Addr, error) {
	if network != "ip" {
		return resolver.LookupNetIP(ctx, network, host)
	}
	// Unlike LookupNetIP, this keeps the zone of a link-local address.
	addrs, err := resolver.LookupIPAddr(ctx, host)
	var ips []netip.Addr
	for _, addr := range addrs {
		if ip, ok := netip.AddrFromSlice(addr.IP); ok {
			ips = append(ips, ip.WithZone(addr.Zone))
		}
	}
	return ips, err
}

func (*linux) LookUpPort(ctx context.Context, resolver *net.Resolver, network, service string) (int, error) {
	return resolver.LookupPort(ctx, network, service)
}

func (*linux) InterfaceIndex(name string) (uint32, error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return 0, err
	}
	return uint32(link.Index), nil
}
