package core

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A core that falls asleep while the world is being stopped can keep it waiting.
func TestGOMAXPROCSChangesBeforeAnyCoreStarts(t *testing.T) {
	goroutinesIn := func(function string) int {
		stacks := make([]byte, 1<<22)
		return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), function)
	}
	const coreThread = "core.onOwnThread("
	before := goroutinesIn(coreThread)
	procs.Lock()
	started := make(chan *Runtime)
	go func() {
		rt, err := Start(Config{Cores: 2})
		assert.NoError(t, err)
		started <- rt
	}()
	assert.Eventually(t, func() bool { return goroutinesIn("reserveProcs(") > 0 }, time.Minute, time.Millisecond)
	assert.LessOrEqual(t, goroutinesIn(coreThread), before)
	procs.Unlock()
	rt := <-started
	require.NotNil(t, rt)
	require.NoError(t, rt.Shutdown(context.Background()))
}
