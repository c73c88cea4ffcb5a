package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/succession"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/internal/testkit/testport"
)

var handovers = flag.Int("handovers", 0, "how many hand-overs in a row to make under load (default: one for each backend)")

// configured returns flags after those for the config file and a hand-over socket.
func (p *proxyProgram) configured(flags ...string) []string {
	return append([]string{"--config", p.path("percore.yaml"), "--handover", p.path("door")}, flags...)
}

// sibling returns another program with the same files, that has yet to be started.
func (p *proxyProgram) sibling() *proxyProgram {
	return &proxyProgram{t: p.t, backend: p.backend, dir: p.dir}
}

// replace starts a successor, and waits for p to exit.
func (p *proxyProgram) replace(flags ...string) *proxyProgram {
	p.t.Helper()
	next := p.sibling()
	next.start(p.configured(flags...)...)
	require.Zero(p.t, p.exitStatus())
	require.Contains(p.t, p.stderr.String(), `msg="handed over"`)
	next.awaitLog(`msg="took over"`)
	return next
}

// A workload is a proxy's config and its traffic.
type workload struct {
	*traffic
	relays int // that last until the traffic stops
}

func startUnderLoad(t *testing.T, p *proxyProgram, sets int) workload {
	upstream, mirrors := newRendezvous(t), startUpstream(t, mirror)
	p.configure(`listeners:
- {name: lasting, address: '127.0.0.1:0', upstreams: [%s], health_check: off}
- {name: passing, address: '127.0.0.1:0', upstreams: [%s]}
- {name: local, address: 'unix:local', upstreams: [%[2]s]}
- {name: site, address: '127.0.0.1:0', http: true, upstreams: [%[3]s]}
`, upstream.addr, mirrors, startPatternSite(t))
	p.start(p.configured()...)
	w := workload{newTraffic(t), sets * len(tempers)}
	for range sets {
		w.relay(upstream, p.addrs[0])
	}
	w.arrive(p.addrs[1])
	w.arrive("unix:" + p.path("local"))
	admin := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	w.repeat("readiness", func() error {
		w.pause(10 * time.Millisecond)
		response, err := admin.Get("http://" + p.admin + "/readyz")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("status %d", response.StatusCode)
		}
		return nil
	})
	return w
}

func TestHandoversUnderLoadLoseNothing(t *testing.T) {
	t.Parallel()
	var backends []core.Backend
	coretest.EachBackend(t, func(_ *testing.T, backend core.Backend) { backends = append(backends, backend) })
	rounds, sets := len(backends), 1
	if *handovers > 0 {
		rounds, sets = *handovers, 4
	}
	p := newProxyProgram(t, backends[0])
	w := startUnderLoad(t, p, sets)
	defer w.stop()
	for range sets {
		w.browse(p.addrs[3], 0)
		w.browse(p.addrs[3], 150*time.Millisecond)
	}
	for round := 1; round <= rounds; round++ {
		time.Sleep(100 * time.Millisecond) // for buffers and pipes to fill
		cores := []int{2, 3, 1, 4, 2}[round%5]
		old, began := p, time.Now()
		p = old.replace("--backend", string(backends[round%len(backends)]), "--cores", strconv.Itoa(cores))
		t.Logf("round %d, %v in all: %s", round, time.Since(began), old.awaitLog(`"handed over" (.*)`)[1])
		require.Equal(t, old.addrs, p.addrs)
		require.Equal(t, old.admin, p.admin)
		require.Equal(t, w.relays, p.metric("connections_open", "lasting"))
		require.Equal(t, w.relays, p.metric("upstream_connections_open", "lasting"))
		require.NotContains(t, old.stdout.String(), `"lasting"`, "only the last owner writes a record")
	}
	w.stop()
	p.until("every record", func() bool { return strings.Count(p.stdout.String(), `"lasting"`) == w.relays })
	require.Equal(t, w.relays, p.metric("connections_closed_total", `lasting",reason="finished`))
	p.signal(syscall.SIGQUIT)
	require.Zero(t, p.exitStatus())
	require.NoFileExists(t, p.path("door"))
	require.NoFileExists(t, p.path("local"))
}

func TestMovedConnectionKeepsItsRecordUnderAnotherConfig(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		upstream := newRendezvous(t)
		p.configure("listeners: [{name: old, address: '127.0.0.1:0', upstreams: [%s]}]", upstream.addr)
		p.start(p.configured()...)
		client, server := upstream.join(p.addr)
		opened := time.Now()
		require.NoError(t, sendPattern(client, 1000, new(atomic.Int64)))
		requirePattern(t, server, 1000)

		p.configure("listeners: [{name: new, address: '127.0.0.1:0', upstreams: [%s]}]", startUpstream(t, answering("new")))
		next := p.replace()
		lasted := time.Since(opened)
		require.NoError(t, sendPattern(server, 2000, new(atomic.Int64)))
		requirePattern(t, client, 2000)
		record := next.awaitClosed("finished")
		require.GreaterOrEqual(t, record.Duration, float64(lasted.Milliseconds())*0.9)
		require.Equal(t, accessLine{
			Listener: "old", Client: client.LocalAddr().String(), Local: p.addr, Upstream: upstream.addr,
			Reason: "finished", In: 1001, Out: 2000, Duration: record.Duration,
		}, record)
		require.Equal(t, map[string]int{"new": 1}, census(t, next.addr, 1))
		_, err := tryDial(p.addr)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}

func TestClientThatIsBeingSetUpMovesLater(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.configureListener("upstreams: [%s], accept_proxy: true, trusted_sources: [127.0.0.1], handshake_timeout: 1m", startUpstream(t, answering("a")))
		p.start(p.configured("--drain-timeout", "1m")...)
		client := dialPeer(t, p.addr)
		p.awaitMetric("connections_open", "", 1)
		next := p.sibling()
		next.start(p.configured()...)
		p.awaitLog("msg=draining connections=1")
		_, err := io.WriteString(client, "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n")
		require.NoError(t, err)
		require.Equal(t, "a", mustAsk(t, client))
		require.Zero(t, p.exitStatus())
		require.Equal(t, "a", mustAsk(t, client))
		client.Close()
		require.Equal(t, "192.0.2.1:1", next.awaitClosed("finished").Client)
	})
}

func TestHTTPClientsMoveBetweenRequestsOrDrain(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		arrived, proceed := make(chan struct{}), make(chan struct{})
		site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				arrived <- struct{}{}
				<-proceed
			}
			fmt.Fprint(w, r.Header.Get("X-Forwarded-For"))
		}))
		defer site.Close()
		defer close(proceed)
		const listener = "- {name: %s, address: '127.0.0.1:0', upstreams: [%s], %s}\n"
		kept := fmt.Sprintf(listener, "kept", site.Listener.Addr(), "http: true, accept_proxy: true, trusted_sources: [127.0.0.1]")
		p.configure("listeners:\n"+kept+listener, "changed", site.Listener.Addr(), "http: true")
		p.start(p.configured("--drain-timeout", "1m")...)
		open := func() *browser {
			b := newBrowser(dialPeer(t, p.addrs[0]))
			_, err := io.WriteString(b.conn, "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n")
			require.NoError(t, err)
			return b
		}
		mustGet := func(b *browser, path, want string) {
			body, err := b.get(path)
			assert.NoError(t, err)
			assert.Equal(t, want, string(body))
		}
		idle, busy, unused, homeless := open(), open(), open(), newBrowser(dialPeer(t, p.addrs[1]))
		mustGet(idle, "/", "192.0.2.1")
		mustGet(homeless, "/", "127.0.0.1")
		var slow sync.WaitGroup
		slow.Go(func() { mustGet(busy, "/slow", "192.0.2.1") })
		<-arrived

		p.configure("listeners:\n"+kept+listener, "changed", site.Listener.Addr(), "http: false")
		next := p.sibling()
		next.start(p.configured()...)
		p.awaitLog("msg=draining")
		_, err := homeless.conn.Read(make([]byte, 1))
		require.Equal(t, io.EOF, err)
		proceed <- struct{}{}
		slow.Wait()
		require.Zero(t, p.exitStatus())
		for _, b := range []*browser{idle, busy, unused} {
			mustGet(b, "/", "192.0.2.1")
		}
		require.Equal(t, 3, next.metric("connections_open", "kept"))
	})
}

func TestUpstreamThatIsDownStaysDownInTheSuccessor(t *testing.T) {
	t.Parallel()
	p := newProxyProgram(t, core.Auto)
	dead, _ := testport.Reserve(t)
	const keys = "upstreams: [%s, %s], health_check: {mode: active, interval: 20ms, timeout: 1m, down_after: %d}"
	live := startUpstream(t, answering("a"))
	p.configureListener(keys, dead, live, 1)
	p.start(p.configured()...)
	p.awaitMetric("upstream_up", dead, 0)
	p.configureListener(keys, dead, live, 1_000_000)
	next := p.replace()
	require.Equal(t, map[string]int{"a": 4}, census(t, next.addr, 4))
	require.Zero(t, next.metric("upstream_connects_total", dead))
}

func TestWildcardsPassOnlyToTheSameWildcard(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		const config = "listeners: [{name: both, address: ':0', upstreams: [%s]}, {name: ipv4, address: '%s:0', upstreams: [%[1]s]}]"
		upstream := startUpstream(t, answering("a"))
		p.configure(config, upstream, "0.0.0.0")
		p.start(p.configured()...)
		next := p.replace()
		require.Equal(t, p.addrs, next.addrs)

		p.configure(config, upstream, "127.0.0.1")
		narrower := p.sibling()
		narrower.launch(p.configured()...)
		require.Equal(t, 1, narrower.exitStatus())
		require.Contains(t, narrower.stderr.String(), "the socket that was inherited is on "+p.addrs[1])
		for _, address := range p.addrs {
			_, port, _ := net.SplitHostPort(address)
			require.Equal(t, map[string]int{"a": 4}, census(t, "127.0.0.1:"+port, 4))
		}
	})
}

func TestTerminatedTLSDrainsBesideTheSuccessor(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		cert := testcert.New()
		p.write("cert.pem", slices.Concat(cert.CertPEM, cert.KeyPEM))
		p.configureListener("certificates: [cert.pem], upstreams: [%s]", startUpstream(t, answering("a")))
		p.start(p.configured("--drain-timeout", "1m", "--shutdown-delay", "1h")...)
		client := dialTLS(t, p.addr, cert.Client)
		mustAsk(t, client)
		next := p.sibling()
		next.start(p.configured()...)
		p.awaitLog("msg=draining connections=1")
		require.Equal(t, "a", mustAsk(t, client))
		require.Equal(t, "a", mustAsk(t, dialTLS(t, p.addr, cert.Client)))
		require.Equal(t, 1, next.metric("connections_total", ""))
		require.NoError(t, client.Close())
		require.Zero(t, p.exitStatus())
	})
}

// A falterer is the heir of a successor that comes to grief over its first batch.
type falterer struct {
	t      *testing.T
	falter func()
}

func (f *falterer) Reserve(succession.Connection) bool {
	f.falter()
	f.falter = func() {}
	return true
}
func (f *falterer) Serve([]succession.Connection) { f.t.Error("both processes own a connection") }
func (f *falterer) Forgo()                        {}

// To a predecessor, a successor's death is the closing of its descriptors.
func TestSuccessorThatDiesAtAnyStepCostsNothing(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		w := startUnderLoad(t, p, 1)
		defer w.stop()
		failures := 0
		survives := func(step string) {
			failures++
			p.until("the failure "+step, func() bool { return strings.Count(p.stderr.String(), "the hand-over failed") == failures })
			require.Equal(t, w.relays, p.metric("connections_open", "lasting"), step)
		}
		dieAfter := func(steps func(seat *succession.Seat)) {
			seat, err := succession.Take(t.Context(), p.path("door"))
			require.NoError(t, err)
			steps(seat)
			seat.Close()
			for _, fd := range seat.Sockets {
				syscall.Close(fd)
			}
		}

		dialPeer(t, "unix:"+p.path("door")).Close()
		_, _ = exchange("unix:"+p.path("door"), []byte("GET / HTTP/1.0\r\n\r\n")) // it may be reset
		survives("of a stranger")
		dieAfter(func(*succession.Seat) {})
		survives("after the offer")
		dieAfter(func(seat *succession.Seat) { require.NoError(t, seat.TakeOver(t.Context())) })
		survives("when ready")
		dieAfter(func(seat *succession.Seat) {
			require.NoError(t, seat.TakeOver(t.Context()))
			require.Error(t, seat.Inherit(t.Context(), &falterer{t, seat.Close}))
		})
		survives("with a batch in hand")

		// This one has the sockets and more cores, and waits for a name server.
		silent, err := net.ListenPacket("udp", "127.0.0.1:0")
		require.NoError(t, err)
		defer silent.Close()
		killed := p.sibling()
		killed.env = []string{nameServerEnv + "=" + silent.LocalAddr().String()}
		killed.launch("--handover", p.path("door"), "--listen", p.addr, "--to", "app.example.:80", "--cores", "3")
		require.NoError(t, silent.SetDeadline(time.Now().Add(patience)))
		_, _, err = silent.ReadFrom(make([]byte, 512))
		require.NoError(t, err)
		killed.signal(syscall.SIGKILL)
		survives("of a process that is killed")

		failing := p.sibling()
		failing.launch(p.configured("--cores", "3", "--access-log", p.path("absent/log"))...)
		require.Equal(t, 1, failing.exitStatus())
		survives("of a process that has bound its listeners")

		require.Equal(t, w.relays, p.replace().metric("connections_open", "lasting"))
	})
}

func TestSuccessorThatFreezesLosesTheBatchInItsHands(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a timeout of five seconds")
	}
	t.Parallel()
	p := newProxyProgram(t, core.Auto)
	p.configureListener("upstreams: [%s]", startUpstream(t, answering("a")))
	p.start(p.configured()...)
	client := dialPeer(t, p.addr)
	mustAsk(t, client)
	seat, err := succession.Take(t.Context(), p.path("door"))
	require.NoError(t, err)
	defer seat.Close()
	for _, fd := range seat.Sockets {
		syscall.Close(fd)
	}
	require.NoError(t, seat.TakeOver(t.Context()))
	err = seat.Inherit(t.Context(), &falterer{t, func() { p.awaitLog("did not answer") }})
	require.ErrorContains(t, err, "the predecessor has given up")
	require.Equal(t, "a", mustAsk(t, client))
	require.Equal(t, map[string]int{"a": 8}, census(t, p.addr, 8))
}

func TestSuccessorsThatStartTogetherTakeTurns(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		w := startUnderLoad(t, p, 1)
		defer w.stop()
		rivals := []*proxyProgram{p.sibling(), p.sibling(), p.sibling()}
		for _, rival := range rivals {
			rival.launch(p.configured()...)
		}
		require.Zero(t, p.exitStatus())
		var left []*proxyProgram
		require.Eventually(t, func() bool {
			left = nil
			for _, rival := range rivals {
				select {
				case <-rival.exited:
					assert.Zero(t, rival.exitStatus())
				default:
					left = append(left, rival)
				}
			}
			return len(left) <= 1
		}, patience, 5*time.Millisecond)
		require.Len(t, left, 1)
		require.Equal(t, w.relays, p.metric("connections_open", "lasting"))
	})
}

func TestSuccessorOutlivesAPredecessorThatIsStoppedOrKilled(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		p := newProxyProgram(t, core.Auto)
		p.configureListener("upstreams: [%s]", startUpstream(t, mirror))
		p.start(p.configured()...)
		seat, err := succession.Take(t.Context(), p.path("door"))
		require.NoError(t, err)
		p.signal(signal)
		p.exitStatus()
		dialPeer(t, p.addr) // the copies go on listening
		require.NoError(t, seat.TakeOver(t.Context()))
		require.NoError(t, seat.Inherit(context.Background(), nil))
		dialPeer(t, "unix:"+p.path("door"))
		seat.Close()
		for _, fd := range seat.Sockets {
			syscall.Close(fd)
		}
	}
}

func TestConnectionsBeyondTheSuccessorsDescriptorsDrain(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.configureListener("upstreams: [%s]", startUpstream(t, answering("a")))
		p.start(p.configured("--drain-timeout", "1m")...)
		var clients []peerConn
		for range 150 {
			clients = append(clients, dialPeer(t, p.addr))
			mustAsk(t, clients[len(clients)-1])
		}
		next := p.sibling()
		next.env = []string{descriptorsEnv + "=256"}
		next.start(p.configured()...)
		moved, _ := strconv.Atoi(next.awaitLog(`took over.* connections=(\d+)`)[1])
		require.Positive(t, moved)
		require.Less(t, moved, len(clients))
		for _, client := range clients {
			require.Equal(t, "a", mustAsk(t, client))
			client.Close()
		}
		require.Zero(t, p.exitStatus())
	})
}

func TestHandoverPathThatNobodyHasMeansAnOrdinaryStart(t *testing.T) {
	t.Parallel()
	p := newProxyProgram(t, core.Auto)
	p.configure("handover: door\nlisteners: [{address: '127.0.0.1:0', upstreams: [%s]}]", startUpstream(t, mirror))
	p.write("door", []byte("precious"))
	mistaken := p.sibling()
	mistaken.launch("--config", p.path("percore.yaml"))
	require.Equal(t, 1, mistaken.exitStatus())
	require.Contains(t, mistaken.stderr.String(), "is not a socket")
	require.NoError(t, os.Remove(p.path("door")))

	for range 2 { // the second finds a stale socket
		p = p.sibling()
		p.start("--config", p.path("percore.yaml"))
		answer, err := exchange(p.addr, pattern.At(0, 10))
		require.NoError(t, err)
		require.Equal(t, pattern.At(0, 10), answer)
		info, err := os.Lstat(p.path("door"))
		require.NoError(t, err)
		require.Equal(t, os.ModeSocket|0o600, info.Mode())
		p.signal(syscall.SIGKILL)
		p.exitStatus()
	}
}

func TestHandoverNeedsAPath(t *testing.T) {
	for value, cause := range map[string]string{
		"true":                           "want the path of a Unix socket",
		"127.0.0.1:9000":                 "want the path of a Unix socket",
		"/" + strings.Repeat("long", 30): "Linux allows 107",
		"/run/app.sock":                  "already taken",
	} {
		status, _, stderr := invoke(t, "proxy", "--listen", "unix:/run/app.sock", "--to", "127.0.0.1:1", "--handover", value, "--check")
		assert.Equal(t, 1, status)
		assert.Regexp(t, "--handover: .*"+cause, stderr)
	}
}
