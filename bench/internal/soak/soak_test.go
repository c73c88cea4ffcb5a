package soak

import (
	"context"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

// briefly runs the fewest rounds, each with every scenario once.
func briefly(t *testing.T, program, backend string) (string, error) {
	if testing.Short() {
		t.Skip("too much traffic for -short")
	}
	var out strings.Builder
	err := Run(t.Context(), Config{Program: program, Backend: backend, Cores: 1, Duration: time.Millisecond, Seed: 1}, &out)
	t.Log("\n" + out.String())
	return out.String(), err
}

func TestTheProxyPasses(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil || testing.Short() {
		t.Skip("builds the program with go, which -short does not allow")
	}
	program := filepath.Join(t.TempDir(), "percore")
	output, err := exec.Command("go", "build", "-o", program, "../../../cmd/percore").CombinedOutput()
	require.NoError(t, err, "%s", output)
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		t.Parallel()
		out, err := exec.Command(program, "bench", "soak", "--backend", string(backend), "--cores=1", "--duration=1ms", "--seed=1").CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Contains(t, string(out), string(backend))
		assert.Contains(t, string(out), "hand-overs: 1")
		assert.Contains(t, string(out), "PASS")
	})

	out, err := briefly(t, program, "kqueue")
	require.ErrorContains(t, err, "ended by itself")
	assert.Contains(t, out, "kqueue", "the proxy's own message is shown")
}

func TestFaultsAreCaught(t *testing.T) {
	for fault, want := range map[string][]string{
		"drop a byte":     {"the stream is wrong"},
		"hide resets":     {`want "connection reset by peer"`},
		"accept anything": {"accepted a config"},
		"leak":            {"heap KiB grew", "descriptors grew", "goroutines grew"},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			_, err := briefly(t, faulty(t, fault), "auto")
			require.Error(t, err)
			for _, text := range want {
				assert.Regexp(t, text, err.Error())
			}
		})
	}
}

func TestCancellingEndsTheRun(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	err := Run(ctx, Config{Program: faulty(t, "run"), Backend: "auto", Cores: 1, Duration: time.Hour}, io.Discard)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestOnlyLastingGrowthCounts(t *testing.T) {
	judge := func(at func(round int) sample) error {
		var samples []sample
		for round := range 20 {
			samples = append(samples, at(round))
		}
		return growth(samples, 2)
	}
	for i, g := range gauges {
		only := func(value int) (s sample) {
			s[i] = value
			return s
		}
		assert.ErrorContains(t, judge(func(round int) sample { return only(round * g.slack) }), g.name+" grew")
		assert.NoError(t, judge(func(round int) sample { return only(min(round, 4) * g.slack) }), "%s while warming up", g.name)
		assert.NoError(t, judge(func(round int) sample { return only(round / 19 * 9 * g.slack) }), "%s with a spike", g.name)
	}
}

func TestALateBurstExcusesOnlyItsBuffers(t *testing.T) {
	const buffers = 400
	burst := sample{buffersIdle: buffers, heap: buffers * bufferKiB, residentMemory: 2 * buffers * bufferKiB}
	assert.NoError(t, growth([]sample{{}, {}, {}, burst}, 1))

	burst[heap] += gauges[heap].slack + 1
	assert.ErrorContains(t, growth([]sample{{}, {}, {}, burst}, 1), "heap KiB grew")
}
