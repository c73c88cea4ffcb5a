package run

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/bench/internal/load"
	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

func TestTimeThatIsNeitherOursNorIdleIsADisturbance(t *testing.T) {
	for after, others := range map[string]time.Duration{
		"cpu1 50 0 50 110 10 0 20 5 0 0\n": 350 * time.Millisecond,
		// This kernel charges interrupts to no process.
		"cpu1 50 0 50 110 10 1 20 5 0 0\n": 140 * time.Millisecond,
	} {
		first := readLedger("cpu  1 1 1 1 1 1 1 1 0 0\ncpu1 0 0 0 100 0 0 0 0 0 0\n", []int{1})
		last := readLedger("cpu  1 9 9 9 9 9 9 9 0 0\ncpu0 9 9 9 9 9 9 9 9 0 0\n"+after+"intr 1\n", []int{1})
		last.at, last.ours = first.at.Add(time.Second), 400*time.Millisecond
		assert.Equal(t, &result.Disturbance{Available: time.Second, Others: others, Stolen: 50 * time.Millisecond}, last.since(first, 1))
	}
	assert.Nil(t, ledger{at: time.Now()}.since(ledger{}, 1), "a sandbox that keeps no accounts")
}

func TestUpstreamsOnSeveralCoresAnswerRoundAfterRound(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		t.Parallel()
		rt, err := core.Start(core.Config{Cores: 2, Backend: backend, StallThreshold: -1})
		require.NoError(t, err)
		defer func() { assert.NoError(t, rt.Shutdown(t.Context())) }()
		reconnecting := result.Proxy.Usual()
		reconnecting.Reconnect = true
		for _, l := range []result.Load{result.Proxy.Usual(), result.HTTPProxy.Usual(), reconnecting} {
			round := load.Round{Load: l, Duration: 50 * time.Millisecond}
			round.Connections = 7
			round.Lean, err = load.NewLean(round.Load, rt)
			require.NoError(t, err)
			var port int
			var stop func()
			if round.Lean != nil {
				port, stop = round.Lean.UpstreamPort, round.Lean.Close
			} else {
				port, stop, err = (&runner{load: rt}).startUpstream(t.Context(), round.Load)
				require.NoError(t, err)
			}
			round.Address = loopback(port) // with no relay in between
			for range 2 {
				_, trouble, err := round.Run(t.Context(), rt)
				assert.NoError(t, err)
				assert.NoError(t, trouble)
			}
			stop()
		}
	})
}

func TestOnlyUndecidedContendersAreMeasuredOn(t *testing.T) {
	h := &heat{
		runner: &runner{file: &result.File{Settings: result.Settings{ServerCPUs: []int{0}, LoadCPUs: []int{1}, Looks: result.MaxLooks}}},
		Load:   result.Echo.Usual(),
	}
	enter := func(c result.Contender, even, odd int64) {
		e := &entrant{contender: &contender{Contender: c}}
		for range 4 {
			e.rounds = append(e.rounds, result.Round{Duration: time.Second, Requests: even}, result.Round{Duration: time.Second, Requests: odd})
		}
		h.entrants = append(h.entrants, e)
		h.file.Contenders = append(h.file.Contenders, c)
	}
	enter(result.Contender{Name: "ring", Backend: "io_uring-full"}, 130, 120)
	enter(result.Contender{Name: "poll", Backend: "epoll"}, 100, 100)
	enter(result.Contender{Name: "peer"}, 80, 120)
	enter(result.Contender{Name: "a", Detail: "{port}"}, 80, 120)
	enter(result.Contender{Name: "b", Detail: "{port}"}, 100, 100)
	open, err := h.undecided(8)
	require.NoError(t, err)
	assert.Equal(t, h.entrants[3:], open)

	h.Rounds = 8
	require.NoError(t, h.settle(t.Context(), time.Second, time.Now().Add(15*time.Second)))
	assert.Len(t, open[0].rounds, 8, "sixteen more rounds do not fit")
}
