package poll

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

func TestPipesStayWithinTheirShareOfDescriptors(t *testing.T) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: limit.Max}))
	defer func() { assert.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()

	var cores [2]pipeCache
	takeAll := func() (pipes []*Pipe) {
		for i := range 4 * pipeRest {
			if p := cores[i%2].get(world.Real); p != nil {
				pipes = append(pipes, p)
			}
		}
		return pipes
	}
	for range 2 { // the budget comes back
		pipes := takeAll()
		assert.Len(t, pipes, 4)
		for _, p := range pipes {
			p.close()
		}
	}
	for sys := 0; sys < 120; {
		var err error
		sys, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
		require.NoError(t, err)
		defer unix.Close(sys)
	}
	assert.Empty(t, takeAll(), "the last descriptors are for connections")
}

func TestPipeMadeDuringAShortageGrowsAfterIt(t *testing.T) {
	table := Table{World: world.Real}
	defer table.CloseAll()
	p := table.pipes.get(world.Real)
	if p == nil || p.size < pipeSize {
		t.Skip("this user is short of pipe memory")
	}
	var err error
	p.size, err = unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, minPipeSize)
	require.NoError(t, err)
	table.pipes.rest = pipeRest
	for range pipeRest {
		table.PutPipe(p)
		p = table.pipes.get(world.Real)
	}
	defer table.PutPipe(p)
	size, err := unix.FcntlInt(uintptr(p.ends[0]), unix.F_GETPIPE_SZ, 0)
	require.NoError(t, err)
	assert.Equal(t, pipeSize, size)
}
