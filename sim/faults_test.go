package sim_test

import (
	"context"
	"errors"
	"io"
	iofs "io/fs"
	stdnet "net"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/sim"
	"github.com/percore/percore/web"
)

func must[T any](s *sim.Sim, task *core.Task, f future.Awaitable[T]) T {
	value, err := f.Await(task)
	require.NoError(s, err)
	return value
}

func ping(task *core.Task, conn *net.Conn) error {
	if _, err := conn.Write([]byte("ping")).Await(task); err != nil {
		return err
	}
	_, err := conn.ReadFull(make([]byte, 4)).Await(task)
	return err
}

func listen(task *core.Task, conn *net.Conn) error {
	_, err := conn.Read(make([]byte, 1)).Await(task)
	return err
}

func TestAConnectionMeetsAScriptedFault(t *testing.T) {
	type hosts struct {
		*sim.Sim
		client, server *sim.Host
	}
	partition := func(h hosts) { h.Partition(h.client, h.server) }
	reboot := func(h hosts) {
		h.server.Crash()
		h.Sleep(2 * time.Second)
		h.server.Restart()
	}
	for name, c := range map[string]struct {
		fault func(hosts) // half a second before then
		then  func(*core.Task, *net.Conn) error
		err   error
		takes time.Duration
	}{
		"latency": {func(h hosts) { h.SetLatency(h.client, h.server, 3*time.Second) }, ping, nil, 6 * time.Second},
		"pause":   {func(h hosts) { h.server.Pause(time.Minute) }, ping, nil, time.Minute},
		"reset":   {func(h hosts) { h.Reset(h.client, h.server) }, listen, syscall.ECONNRESET, 0},
		"healed partition": {func(h hosts) {
			partition(h)
			h.Sleep(time.Minute)
			h.Heal(h.client, h.server)
		}, ping, nil, time.Minute},
		"partition, while silent":  {partition, listen, syscall.ETIMEDOUT, 150 * time.Second},
		"partition, while sending": {partition, ping, syscall.ETIMEDOUT, 930 * time.Second},
		"crash":                    {func(h hosts) { h.server.Crash() }, listen, syscall.ETIMEDOUT, 150 * time.Second},
		"reboot, while silent":     {reboot, listen, syscall.ECONNRESET, 15 * time.Second},
		"reboot, while sending":    {reboot, ping, syscall.ECONNRESET, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, sim.Config{Seeds: 4}, func(s *sim.Sim) {
				h := hosts{s, s.Host("client", 1), s.Host("server", 2)}
				h.server.Serve(echoServer)
				h.client.Start(program(func(task *core.Task) error {
					conn, err := dial(task, "server:7")
					require.NoError(s, err)
					defer conn.Close()
					must(s, task, core.Sleep(time.Second))
					start := time.Now()
					require.ErrorIs(s, c.then(task, conn), c.err)
					require.InDelta(s, c.takes.Seconds(), time.Since(start).Seconds(), 0.6)
					return nil
				}))
				s.Sleep(time.Second / 2)
				c.fault(h)
			})
		})
	}
}

func TestScriptedShortagesAndNames(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 4}, func(s *sim.Sim) {
		client, server := s.Host("client", 1), s.Host("server", 1)
		server.LimitBuffers(1000)
		client.LimitBuffers(500)
		server.Serve(program(func(task *core.Task) error {
			return net.Serve(task, "tcp", ":7", func(task *core.Task, conn *net.Conn) error {
				_, err := conn.Broken().Await(task)
				return err
			})
		}))
		client.Start(program(func(task *core.Task) error {
			_, err := net.Dial("tcp", "service:7").Await(task)
			assert.ErrorAs(s, err, new(*stdnet.DNSError))
			s.SetName("Service.", server)
			conn := must(s, task, net.Dial("tcp", "service:7"))
			defer conn.Close()
			assert.Equal(s, server.Addr().String()+":7", conn.RemoteAddr().String())

			n, err := core.Timeout(time.Second, conn.Write(make([]byte, 9000))).Await(task)
			assert.ErrorIs(s, err, os.ErrDeadlineExceeded)
			assert.Equal(s, 1500, n)

			client.LimitDisk(10)
			_, err = fs.WriteFile("/tmp/file", []byte("more than ten bytes"), 0o600).Await(task)
			assert.ErrorIs(s, err, syscall.ENOSPC)
			data, _ := client.ReadFile("/tmp/file")
			assert.Equal(s, "more than ", string(data))

			client.LimitDescriptors(1)
			_, err = net.Dial("tcp", "service:7").Await(task)
			assert.ErrorIs(s, err, syscall.EMFILE)
			return nil
		}))
	})
}

func TestACrashLosesOnlyWhatWasNotSynced(t *testing.T) {
	ownSeeds(t)
	found := map[string]bool{}
	sim.Run(t, sim.Config{Seeds: 60}, func(s *sim.Sim) {
		host := s.Host("db", 1)
		host.WriteFile("/var/db/log", []byte("old,"))
		writer := host.Start(program(func(task *core.Task) error {
			log := must(s, task, fs.OpenFile("/var/db/log", fs.O_WRONLY|fs.O_APPEND, 0))
			defer func() { _, _ = log.Write([]byte("deferred")).Await(task) }()
			must(s, task, log.Write([]byte("synced,")))
			must(s, task, log.Sync())
			must(s, task, log.Write([]byte("late")))
			unnamed := must(s, task, fs.Create("/var/db/new"))
			must(s, task, unnamed.Sync())
			_, err := core.Sleep(time.Hour).Await(task)
			return err
		}))
		s.Sleep(time.Second)
		host.Crash()
		assert.Equal(s, sim.ErrCrashed, writer.Wait())
		data, err := host.ReadFile("/var/db/log")
		require.NoError(s, err)
		found[string(data)] = true
		_, err = host.ReadFile("/var/db/new")
		found["no new file"] = found["no new file"] || errors.Is(err, iofs.ErrNotExist)
	})
	assert.Equal(t, map[string]bool{"old,synced,": true, "old,synced,la\x00\x00": true, "old,synced,late": true, "no new file": true}, found)
}

func TestSeededCrashesTellWriteFileFromReplaceFile(t *testing.T) {
	saving := func(save func(string, []byte, fs.FileMode) future.Awaitable[struct{}]) func(*sim.Sim) {
		return func(s *sim.Sim) {
			host := s.Host("db", 1)
			host.WriteFile("/state", []byte("state"))
			host.Serve(program(func(task *core.Task) error {
				require.Equal(s, "state", string(must(s, task, fs.ReadFile("/state"))))
				for range 10 {
					if _, err := save("/state", []byte("state"), 0o644).Await(task); err != nil {
						return err
					}
				}
				_, err := core.Draining().Await(task)
				return err
			}))
			s.Sleep(10 * time.Minute)
		}
	}
	config := sim.Config{Faults: sim.Crashes | sim.Delays | sim.ShortIO}
	assert.Len(t, mustFail(t, config, saving(fs.WriteFile)).Faults, 2, "the crash is announced, and happens")
	sim.Run(t, config, saving(fs.ReplaceFile))
}

func TestSeedsLoseRepeatAndReorderDatagrams(t *testing.T) {
	ownSeeds(t)
	received := func(faults sim.Faults) map[string]bool {
		outcomes := map[string]bool{}
		sim.Run(t, sim.Config{Faults: faults}, func(s *sim.Sim) {
			var got []byte
			s.Host("server", 1).Serve(program(func(task *core.Task) error {
				socket, err := net.ListenPacket(task, "udp", ":53")
				require.NoError(s, err)
				defer socket.Close()
				for buf := make([]byte, 1); ; got = append(got, buf[0]) {
					if _, err := socket.Read(buf).Await(task); err != nil {
						return err
					}
				}
			}))
			s.Sleep(time.Second)
			s.Host("client", 1).Start(program(func(task *core.Task) error {
				socket := must(s, task, net.DialPacket("udp", "server:53"))
				defer socket.Close()
				must(s, task, socket.Write([]byte("a")))
				must(s, task, socket.Write([]byte("b")))
				return nil
			}))
			s.Sleep(time.Second)
			outcomes[string(got)] = true
		})
		return outcomes
	}
	assert.Equal(t, map[string]bool{"ab": true}, received(sim.Delays))
	assert.Subset(t, received(sim.BadDatagrams), map[string]bool{"ab": true, "a": true, "ba": true, "aba": true})
}

func TestHTTPOverTLSRunsWithAHandlerOfNetHTTP(t *testing.T) {
	cert := testcert.New("site")
	sim.Run(t, sim.Config{Seeds: 10, Faults: sim.Delays | sim.ShortIO | sim.FullBuffers}, func(s *sim.Sim) {
		server := &web.Server{TLS: cert.Server, Handler: web.Standard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			_, _ = io.WriteString(w, r.Proto)
		}))}
		s.Host("site", 2).Serve(func(ctx context.Context) error {
			return core.Run(ctx, core.Config{}, func(task *core.Task) error { return server.ListenAndServe(task, ":443") })
		})
		s.Sleep(5 * time.Second)
		s.Host("browser", 1).Start(program(func(task *core.Task) error {
			client := &web.Client{TLS: cert.Client}
			defer client.Close()
			response := must(s, task, client.Get("https://site/"))
			defer response.Close()
			assert.Equal(s, "HTTP/2.0", string(must(s, task, response.ReadAll(100))))
			return nil
		}))
	})
}

// The answer is passed on by a second task, so only catching up lets it beat the timer.
func TestWhatArrivesDuringASecondStallBeatsATimer(t *testing.T) {
	sim.Run(t, sim.Config{}, func(s *sim.Sim) {
		client, server := s.Host("client", 1), s.Host("server", 1)
		server.Serve(echoServer)
		client.Start(program(func(task *core.Task) error {
			conn, err := dial(task, "server:7")
			require.NoError(s, err)
			defer conn.Close()
			late := task.Go(func(task *core.Task) error { // whose timer is late after the first stall
				_, err := core.Sleep(time.Second).Await(task)
				return err
			})
			defer late.Abort()
			pings := task.Go(func(task *core.Task) error {
				for _, stall := range []time.Duration{2 * time.Second, time.Minute} {
					must(s, task, conn.Write([]byte("x")))
					client.Pause(stall)
					must(s, task, conn.Read(make([]byte, 1)))
				}
				return nil
			})
			_, err = core.Timeout(30*time.Second, pings.Join()).Await(task)
			return err
		}))
	})
}
