package soak

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	_ "net/http/pprof"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/proxy"
)

const faultPrefix = "percore-that-can-"

// faulty returns a name under which the test binary stands in for percore proxy.
func faulty(t *testing.T, fault string) string {
	name := filepath.Join(t.TempDir(), faultPrefix+fault)
	require.NoError(t, os.Symlink(must(os.Executable()), name))
	return name
}

func TestMain(m *testing.M) {
	if fault, ok := strings.CutPrefix(filepath.Base(os.Args[0]), faultPrefix); ok {
		serveFaultily(fault, os.Args[len(os.Args)-1])
		return
	}
	os.Exit(m.Run())
}

// serveFaultily runs the real proxy, with a faulty relay before each upstream.
func serveFaultily(fault, file string) {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	relays := map[string]string{}
	load := func() (proxy.Config, error) {
		config, err := proxy.LoadConfig(file)
		for _, l := range config.Listeners {
			for i, u := range l.Upstreams {
				if relays[u.Address] == "" {
					relays[u.Address] = startRelay(fault, u.Address)
				}
				l.Upstreams[i].Address = relays[u.Address]
			}
		}
		return config, err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM)
	p := must(proxy.New(must(load()), proxy.Options{Logger: log, Profiler: http.DefaultServeMux}))
	go func() { panic(p.Run(context.Background())) }()
	for <-signals == syscall.SIGHUP {
		config, err := load()
		if err == nil {
			_, err = p.Reload(config)
		}
		switch {
		case err == nil || fault == "accept anything":
			log.Info("reloaded")
		default:
			log.Error(reloadFailed, "error", err)
		}
	}
}

func startRelay(fault, upstream string) string {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			go relay(fault, must(ln.Accept()).(*net.TCPConn), must(net.Dial("tcp", upstream)).(*net.TCPConn))
		}
	}()
	return ln.Addr().String()
}

var leaked sync.Map

func relay(fault string, a, b *net.TCPConn) {
	hangUp := func() {
		a.Close()
		b.Close()
	}
	pump := func(from, to *net.TCPConn) {
		var out io.Writer = to
		if fault == "drop a byte" {
			out = &dropper{to, 100_000}
		}
		if _, err := io.Copy(out, from); err == nil {
			_ = to.CloseWrite()
			return
		}
		if fault != "hide resets" {
			_, _ = a.SetLinger(0), b.SetLinger(0)
		}
		hangUp()
	}
	var flows sync.WaitGroup
	flows.Go(func() { pump(a, b) })
	pump(b, a)
	flows.Wait()
	hangUp()
	if fault == "leak" {
		must(syscall.Open(os.DevNull, syscall.O_RDONLY, 0))
		leaked.Store(a, make([]byte, 256<<10))
		select {}
	}
}

// A dropper loses the byte that follows the next few.
type dropper struct {
	to  io.Writer
	few int
}

func (d *dropper) Write(p []byte) (int, error) {
	kept := p
	if 0 <= d.few && d.few < len(p) {
		kept = slices.Concat(p[:d.few], p[d.few+1:])
	}
	d.few -= len(p)
	_, err := d.to.Write(kept)
	return len(p), err
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
