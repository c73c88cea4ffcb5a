package proxy_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/proxy"
	"github.com/percore/percore/sim"
	"github.com/percore/percore/web"
)

// TestSimulated sends TCP, HTTP/1.1 and HTTP/2 through the proxy, while it is
// reloaded and drained. Whatever goes wrong:
//
//   - the bytes that arrive are a prefix of those sent, and a clean end means all;
//   - no connection, and no request that is unsafe to repeat, reaches upstreams twice;
//   - once the clients have gone, the proxy and the upstreams let go of them;
//   - once the faults are over, the proxy serves again;
//   - no task, descriptor or goroutine is left.
//
// With only faults that lose nothing, every exchange must also succeed.
func TestSimulated(t *testing.T) {
	config := sim.Config{Seeds: 300, TimeLimit: 4 * time.Hour}
	if testing.Short() {
		config.Seeds = 30
	}
	sim.Run(t, config, func(s *sim.Sim) { newTrial(s).run() })
}

// A trial is one seed's run.
type trial struct {
	*sim.Sim
	clientHost, proxyHost *sim.Host
	upstreamHosts         []*sim.Host
	proxy                 *proxy.Proxy

	began     time.Time
	harsh     bool // faults may break connections
	draining  bool
	exchanges []*exchange
	handlers  int // running on the upstreams
}

func newTrial(s *sim.Sim) *trial {
	r := &trial{Sim: s, began: time.Now(), harsh: s.Choose("harsh", 2) == 1}
	r.clientHost, r.proxyHost = s.Host("client", 1), s.Host("proxy", 1+s.Choose("cores", 2))
	r.upstreamHosts = []*sim.Host{s.Host("a", 1), s.Host("b", 1)}
	s.SetName("both", r.upstreamHosts...)
	r.clientHost.LimitBuffers(oneOf(s, "client's buffers", 256<<10, 4<<10))
	return r
}

func oneOf[T any](s *sim.Sim, label string, values ...T) T {
	return values[s.Choose(label, len(values))]
}

// moment is a time from the start of the clients.
func (r *trial) moment(label string) time.Duration {
	return time.Duration(r.Choose(label, 10)) * oneOf(r.Sim, label+" scale", 100*time.Microsecond, time.Millisecond, 300*time.Millisecond)
}

func (r *trial) run() {
	for _, h := range r.upstreamHosts {
		h.Serve(r.upstream)
	}
	running := r.startProxy()
	r.allowFaults()

	for range 1 + r.Choose("exchanges", 4) {
		r.plan()
	}
	clients := r.startClients(r.exchanges)
	reloads := r.proxyHost.Start(r.reload)
	if r.Choose("drain", 4) == 3 {
		r.Sleep(r.moment("drain"))
		r.draining = true
		require.NoError(r, running.Stop())
	}
	require.NoError(r, clients.Wait())
	require.NoError(r, reloads.Wait())

	r.Calm()
	r.eventually("the proxy and the upstreams let go of clients that have gone", func() bool { return r.handlers == 0 && r.proxy.OpenClients() == 0 })
	if r.harsh && !r.draining {
		r.eventually("the proxy serves again", r.serves)
	}
	require.NoError(r, running.Stop())
}

func (r *trial) allowFaults() {
	const mild = sim.Delays | sim.ShortIO | sim.FullBuffers
	peers, middle := mild, mild|sim.Pauses
	if r.harsh {
		peers, middle = sim.AllFaults, sim.AllFaults
	}
	r.proxyHost.SetFaults(middle)
	r.clientHost.SetFaults(peers)
	for _, h := range r.upstreamHosts {
		h.SetFaults(peers)
	}
}

func (r *trial) config() proxy.Config {
	pool := func(scheme, port string) proxy.Pool {
		p := proxy.Pool{
			Balance:         oneOf(r.Sim, "balance", proxy.RoundRobin, proxy.LeastConnections, proxy.Hash),
			HealthCheck:     proxy.HealthCheck{Mode: oneOf(r.Sim, "health", proxy.HealthOff, proxy.HealthPassive, proxy.HealthBoth), Interval: time.Minute},
			ResolveInterval: 2 * time.Minute,
		}
		if scheme != "" && !r.harsh {
			p.ConnectTimeout = time.Hour // it covers two round trips, between which the proxy may be paused
		}
		limit := oneOf(r.Sim, "upstream limit", 0, 0, 1)
		if limit > 0 {
			p.QueueTimeout = time.Hour
		}
		for _, host := range oneOf(r.Sim, "pool", []string{"a"}, []string{"b"}, []string{"a", "b"}, []string{"both"}) {
			p.Upstreams = append(p.Upstreams, proxy.Upstream{Address: scheme + host + port, MaxConnections: limit})
		}
		return p
	}
	config := proxy.Config{DrainTimeout: time.Hour, Listeners: []proxy.Listener{
		{Address: tcpPort, Pool: pool("", tcpPort), IdleTimeout: 2 * time.Hour},
		{Address: httpPort, HTTP: true, Pool: pool(oneOf(r.Sim, "upstream scheme", "", "h2c://"), httpPort)},
	}}
	if r.harsh {
		config.DrainTimeout = oneOf(r.Sim, "drain timeout", time.Minute, time.Millisecond)
	} else {
		// The idle timeout ends a stream cleanly, as it is meant to. So it is short
		// only where no peer is silent for long, and then it must never come about.
		config.Listeners[0].IdleTimeout = oneOf(r.Sim, "idle timeout", 2*time.Hour, 10*time.Second)
		// Pauses add up, while an answer of HTTP/2 waits behind those of other streams.
		config.Listeners[1].ResponseTimeout, config.Listeners[1].BodyTimeout = time.Hour, time.Hour
	}
	return config
}

// startProxy returns when the proxy is listening.
func (r *trial) startProxy() *sim.Program {
	r.Sleep(time.Millisecond) // for the upstreams
	listening := make(chan struct{})
	running := r.proxyHost.Start(func(ctx context.Context) (err error) {
		r.proxy, err = proxy.New(r.config(), proxy.Options{Logger: slog.New(tracingHandler{r.Sim})})
		require.NoError(r, err)
		close(listening)
		return r.proxy.Run(ctx)
	})
	<-listening
	return running
}

func (r *trial) reload(context.Context) error {
	for range oneOf(r.Sim, "reloads", 0, 0, 0, 0, 1, 2) {
		r.Sleep(r.moment("reload"))
		if _, err := r.proxy.Reload(r.config()); !r.harsh && !r.draining {
			require.NoError(r, err)
		}
	}
	return nil
}

func (r *trial) startClients(exchanges []*exchange) *sim.Program {
	return r.clientHost.Start(func(ctx context.Context) error {
		return core.Run(ctx, core.Config{}, func(task *core.Task) error {
			client := &web.Client{ResponseTimeout: -1, BodyTimeout: -1, ConnectTimeout: -1}
			defer client.Close()
			set := core.NewJoinSet[struct{}](task)
			for _, x := range exchanges {
				set.Go(func(task *core.Task) (struct{}, error) {
					x.perform(task, client)
					return struct{}{}, nil
				})
			}
			_, err := set.Wait().Await(task)
			return err
		})
	})
}

// serves reports whether a new client of each listener gets its answer.
func (r *trial) serves() bool {
	tcp, http := r.add(&exchange{protocol: overTCP, down: 1}), r.add(&exchange{protocol: overHTTP1, method: "GET", down: 1})
	require.NoError(r, r.startClients([]*exchange{tcp, http}).Wait())
	return tcp.err == nil && http.err == nil
}

// eventually allows for the time in which TCP gives up on a peer.
func (r *trial) eventually(what string, condition func() bool) {
	start := time.Now()
	for pause := 5 * time.Millisecond; !condition(); pause *= 4 {
		require.Less(r, time.Since(start), 20*time.Minute, "waiting until %s", what)
		r.Sleep(pause)
	}
}

// A tracingHandler puts a log in the trace, and fails the run for a panic.
type tracingHandler struct{ sim *sim.Sim }

func (h tracingHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h tracingHandler) WithAttrs([]slog.Attr) slog.Handler       { return h }
func (h tracingHandler) WithGroup(string) slog.Handler            { return h }

func (h tracingHandler) Handle(_ context.Context, record slog.Record) error {
	words := []string{record.Message}
	record.Attrs(func(a slog.Attr) bool {
		words = append(words, a.String())
		return true
	})
	line := strings.Join(words, " ")
	if strings.Contains(line, "panic") {
		h.sim.Errorf("%s", line)
	}
	h.sim.Logf("logs: %s", line)
	return nil
}
