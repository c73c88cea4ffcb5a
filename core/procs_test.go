package core_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
)

func TestOnOneCPUTheExtraProcessorGoesWhileTheCoreSleeps(t *testing.T) {
	if runtime.NumCPU() > 1 {
		taskset, err := exec.LookPath("taskset")
		if err != nil || testing.Short() {
			t.Skip("-short, or", err)
		}
		var allowed unix.CPUSet
		require.NoError(t, unix.SchedGetaffinity(0, &allowed))
		cpu := 0
		for !allowed.IsSet(cpu) {
			cpu++
		}
		out, err := exec.CommandContext(t.Context(), taskset, "-c", strconv.Itoa(cpu), os.Args[0], "-test.run=^"+t.Name()+"$").CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	becomes := func(procs int) {
		require.Eventually(t, func() bool { return runtime.GOMAXPROCS(0) == procs }, 30*time.Second, time.Millisecond)
	}
	rt, err := core.Start(core.Config{Cores: 1})
	require.NoError(t, err)
	becomes(1)
	busy := rt.Go(func(t *core.Task) (err error) {
		for err == nil {
			_, err = core.Sleep(time.Millisecond).Await(t)
		}
		return err
	})
	becomes(2)
	busy.Abort()
	becomes(1)
	require.NoError(t, rt.Shutdown(context.Background()))
	require.Equal(t, 1, runtime.GOMAXPROCS(0))
}
