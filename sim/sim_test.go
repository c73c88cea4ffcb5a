package sim_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
	"github.com/percore/percore/sim"
)

// program returns a main that runs body on every core.
func program(body func(*core.Task) error) func(context.Context) error {
	return func(ctx context.Context) error { return core.Run(ctx, core.Config{}, body) }
}

func echo(task *core.Task, conn *net.Conn) error {
	for {
		buf, err := conn.Receive().Await(task)
		if err == nil {
			_, err = conn.Write(buf.Bytes()).Await(task)
		}
		buf.Release()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

var echoServer = program(func(task *core.Task) error { return net.Serve(task, "tcp", ":7", echo) })

// dial waits for the server to be listening.
func dial(task *core.Task, address string) (conn *net.Conn, err error) {
	for range 100 {
		conn, err = net.Dial("tcp", address).Await(task)
		if err == nil {
			break
		}
		_, _ = core.Sleep(10 * time.Millisecond).Await(task)
	}
	return conn, err
}

// bounce sends size bytes to an echo, and returns those that came back.
func bounce(task *core.Task, conn *net.Conn, size int) ([]byte, error) {
	sender := task.Go(func(task *core.Task) error {
		if _, err := conn.Write(pattern.At(0, size)).Await(task); err != nil {
			return err
		}
		_, err := conn.CloseWrite().Await(task)
		return err
	})
	got, err := io.ReadAll(conn.Std(task))
	_ = conn.Close()
	_, sendErr := sender.Join().Await(task)
	return got, errors.Join(err, sendErr)
}

func echoScenario(s *sim.Sim) {
	s.Host("server", 2).Serve(echoServer)
	s.Host("client", 2).Start(program(func(task *core.Task) error {
		conn, err := dial(task, "server:7")
		if err != nil {
			return nil
		}
		size := 1 + s.Choose("size", 40_000)
		got, err := bounce(task, conn, size)
		require.NoError(s, pattern.Check(0, got))
		require.True(s, err != nil || len(got) == size, "a clean end after %d of %d bytes", len(got), size)
		return nil
	}))
}

func TestEchoLosesNoByteUnderAnyFault(t *testing.T) {
	sim.Run(t, sim.Config{Faults: sim.AllFaults, Twice: true}, echoScenario)
}

// ownSeeds keeps the environment from changing what a test of the search finds.
func ownSeeds(t *testing.T) {
	for _, name := range []string{"PERCORE_SEED", "PERCORE_SEEDS", "PERCORE_CHOICES", "PERCORE_TWICE"} {
		t.Setenv(name, "")
	}
}

func mustFail(t *testing.T, config sim.Config, scenario func(*sim.Sim)) *sim.Failure {
	t.Helper()
	ownSeeds(t)
	failure := sim.Find(t, config, scenario)
	require.NotNil(t, failure)
	return failure
}

func fragileScenario(s *sim.Sim) {
	s.Host("server", 2).Serve(echoServer)
	s.Host("client", 2).Start(program(func(task *core.Task) error {
		for range s.Choose("rounds", 10) + 1 {
			conn, err := dial(task, "server:7")
			if err != nil {
				return nil
			}
			_, err = bounce(task, conn, 1+s.Choose("size", 40_000))
			require.NotErrorIs(s, err, syscall.ECONNRESET)
		}
		return nil
	}))
}

func TestAFailureIsShrunkToTheFaultThatCausesIt(t *testing.T) {
	config := sim.Config{Faults: sim.AllFaults &^ sim.Crashes}
	failure := mustFail(t, config, fragileScenario)
	require.Len(t, failure.Faults, 1, failure)
	assert.Contains(t, failure.Faults[0], "is reset")
	assert.Less(t, len(failure.Events), 30, failure)
	assert.Contains(t, failure.Message, "sim_test.go:")

	// Each command that it prints gives that run again.
	commands := regexp.MustCompile(`(?m)^  (PERCORE_.*) go test -run '\^`+t.Name()).FindAllStringSubmatch(failure.String(), -1)
	require.Len(t, commands, 2)
	for _, command := range commands {
		for setting := range strings.FieldsSeq(command[1]) {
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
		}
		again := sim.Find(t, config, fragileScenario)
		require.NotNil(t, again, command[1])
		assert.Equal(t, failure.Events, again.Events)
	}
}

func TestATraceIsTheSameInEveryProcess(t *testing.T) {
	trace := func(seed, procs string) []byte {
		file := filepath.Join(t.TempDir(), "trace")
		command := exec.Command(os.Args[0], "-test.run=^TestEchoLosesNoByteUnderAnyFault$")
		command.Env = append(os.Environ(), "PERCORE_SEED="+seed, "PERCORE_SEEDS=5", "PERCORE_TRACE="+file, "GOMAXPROCS="+procs)
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		return text
	}
	first := trace("40", "1")
	assert.Equal(t, 5, bytes.Count(first, []byte("# TestEcho")))
	assert.Contains(t, string(first), "seed 44\n")
	assert.Contains(t, string(first), "listens on tcp [::]:7")
	assert.Equal(t, string(first), string(trace("40", "4")))
	assert.NotEqual(t, string(first), string(trace("41", "1")))
}

func TestRunningTwiceFindsTheOrderOfAMap(t *testing.T) {
	failure := mustFail(t, sim.Config{Twice: true}, func(s *sim.Sim) {
		s.Host("server", 1).Serve(echoServer)
		s.Host("client", 1).Start(program(func(task *core.Task) error {
			conn, err := dial(task, "server:7")
			require.NoError(s, err)
			defer conn.Close()
			for key := range map[string]bool{"one": true, "two": true, "three": true, "four": true} {
				_, err = conn.Write([]byte(key)).Await(task)
			}
			return err
		}))
	})
	assert.Regexp(t, `(?s)two runs differ.*first: .* writes "\w+"\n  second: .* writes "\w+"`, failure.Message)
}

func TestMistakesAreNamed(t *testing.T) {
	wait := func(task *core.Task) error {
		_, err := new(coop.Notify).Wait().Await(task)
		return err
	}
	for name, c := range map[string]struct {
		main func(context.Context) error
		want string
	}{
		"deadlock": {program(func(task *core.Task) error {
			conn, _ := dial(task, "server:7")
			defer conn.Close()
			_, err := conn.Read(make([]byte, 1)).Await(task)
			return err
		}), `(?s)deadlock at .*server, core 0:.*awaits.*client, core 0:\n +task #1 "main" \(sim/sim_test.go:\d+\) awaits .*read`},
		"leaked task": {program(func(task *core.Task) error {
			task.Go(wait).SetName("stray")
			return nil
		}), `left tasks running\n.*"stray"`},
		"leaked socket": {program(func(task *core.Task) error {
			_, err := dial(task, "server:7")
			return err
		}), `nobody had closed.*\n +tcp :\d+-server:7, opened by task #1 "main"`},
		"leaked file": {program(func(task *core.Task) error {
			_, err := fs.Create("/tmp/log").Await(task)
			return err
		}), `nobody had closed.*\n +file /tmp/log`},
		"leaked runtime": {func(context.Context) error {
			_, err := core.Start(core.Config{})
			return err
		}, "a runtime was never shut down"},
		"leaked goroutine": {func(context.Context) error {
			go func() { <-make(chan bool) }()
			return nil
		}, `(?s)left goroutines blocked.*sim_test.go`},
		"unjoined panic": {program(func(task *core.Task) error {
			task.Go(func(*core.Task) error { panic("broken") })
			_, err := core.Sleep(time.Second).Await(task)
			return err
		}), `a task panicked.*broken`},
		"panic in main":   {func(context.Context) error { panic("broken") }, "client: panic in main: broken"},
		"error":           {func(context.Context) error { return io.ErrNoProgress }, "client: main returned an error: multiple Read"},
		"blocked channel": {func(context.Context) error { return <-make(chan error) }, `(?s)deadlock.*client: main is blocked outside the simulator`},
		"blocked core":    {program(func(*core.Task) error { return <-make(chan error) }), `(?s)a task blocks its core.*sim_test.go`}, //percore:ok the test means to hold the core
		"endless timers": {program(func(task *core.Task) (err error) {
			for err == nil {
				_, err = core.Sleep(time.Minute).Await(task)
			}
			return err
		}), `has not ended after 1h0m0s`},
		"real file": {program(func(task *core.Task) error {
			_, err := fs.Adopt(os.Stdin).Await(task)
			return err
		}), "the real descriptor 0 was given to a simulated host"},
		"real runtime": {func(ctx context.Context) error {
			result := make(chan error)
			go func() { result <- echoServer(ctx) }()
			return <-result
		}, "start it from a host's main function"},
	} {
		t.Run(name, func(t *testing.T) {
			failure := mustFail(t, sim.Config{Seeds: 1}, func(s *sim.Sim) {
				s.Host("server", 1).Serve(echoServer)
				s.Host("client", 1).Start(c.main)
			})
			assert.Regexp(t, c.want, failure.Message)
		})
	}
}

func TestPackagesTimeAndContextKeepTheSimulatedTime(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 10, Twice: true}, func(s *sim.Sim) {
		s.Host("server", 1).Serve(echoServer)
		takes := func(want time.Duration, f func()) {
			start := time.Now()
			f()
			assert.InDelta(s, want, time.Since(start), float64(5*time.Millisecond))
		}
		s.Host("client", 1).Start(func(ctx context.Context) error {
			takes(time.Second, func() { time.Sleep(time.Second) })
			takes(time.Minute, func() {
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				assert.NoError(s, echoServer(ctx))
			})
			return core.Run(ctx, core.Config{}, func(task *core.Task) error {
				conn, err := dial(task, "server:7")
				require.NoError(s, err)
				defer conn.Close()
				takes(time.Minute, func() {
					require.NoError(s, conn.SetDeadline(time.Now().Add(time.Minute)))
					_, err = conn.Read(make([]byte, 1)).Await(task)
					assert.ErrorIs(s, err, os.ErrDeadlineExceeded)
				})
				takes(time.Minute, func() { _, _ = coop.RecvFrom(time.After(time.Minute)).Await(task) })
				takes(time.Minute, func() {
					_, _ = core.Blocking(func(context.Context) (int, error) {
						time.Sleep(time.Minute)
						return 0, nil
					}).Await(task)
				})
				takes(10*time.Millisecond, func() {
					for start := time.Now(); time.Since(start) < 10*time.Millisecond; {
						_, _ = future.Yield().Await(task)
					}
				})
				return nil
			})
		})
	})
}

func TestARuntimeMayBeRunFromAGoroutine(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 10}, func(s *sim.Sim) {
		s.Host("server", 2).Serve(func(ctx context.Context) error {
			rt, err := core.Start(core.Config{})
			require.NoError(s, err)
			result := make(chan error)
			go func() {
				result <- rt.Run(ctx, func(task *core.Task) error { return net.Serve(task, "tcp", ":7", echo) })
			}()
			return <-result
		})
		s.Host("client", 1).Start(program(func(task *core.Task) error {
			conn, err := dial(task, "server:7")
			require.NoError(s, err)
			got, err := bounce(task, conn, 100)
			assert.Len(s, got, 100)
			return err
		}))
	})
}

func TestSeedsChooseTheOrderOfTasksAndCores(t *testing.T) {
	ownSeeds(t)
	orders := map[string]bool{}
	sim.Run(t, sim.Config{Seeds: 300}, func(s *sim.Sim) {
		var order string
		require.NoError(s, s.Host("host", 2).Start(program(func(task *core.Task) error {
			set := core.NewJoinSet[int](task)
			for i := range 2 {
				set.Go(func(task *core.Task) (int, error) {
					order += fmt.Sprint(2*task.Core().Index() + i)
					return 0, nil
				})
			}
			_, err := set.Wait().Await(task)
			return err
		})).Wait())
		orders[order] = true
	})
	assert.Len(t, orders, 8)
}

func TestACoreWithThousandsOfTasksGoesOnWhenTheyEnd(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 1}, func(s *sim.Sim) {
		s.Host("host", 1).Start(program(func(task *core.Task) error {
			set := core.NewJoinSet[struct{}](task)
			for range 2000 {
				set.Go(func(task *core.Task) (struct{}, error) { return core.Sleep(time.Second).Await(task) })
			}
			_, err := set.Wait().Await(task)
			return err
		}))
	})
}
