package fs_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

func TestCachedReadDoesNotWaitForTheBlockingPool(t *testing.T) {
	data := noise(8 << 10)
	name := tempFile(t, data)
	probe, err := os.Open(name)
	require.NoError(t, err)
	defer probe.Close()
	if _, err := unix.Preadv2(int(probe.Fd()), [][]byte{make([]byte, 1)}, 0, unix.RWF_NOWAIT); err != nil {
		t.Skip("this kernel or file system cannot read without waiting:", err)
	}
	coretest.RunConfig(t, core.Config{BlockingThreads: 1}, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.Open(name))
		defer f.Close()
		running, release := make(chan struct{}), make(chan struct{})
		job := core.Spawn(task, reactor.Blocking("a slow disk", func(context.Context, world.World) (struct{}, error) {
			close(running)
			select {
			case <-release:
				return struct{}{}, nil
			case <-time.After(time.Minute):
				return struct{}{}, os.ErrDeadlineExceeded
			}
		}))
		must(t, task, future.Yield()) // its task hands the job to the pool
		<-running                     //percore:ok another thread of the test answers at once
		got := make([]byte, 4<<10)
		must(t, task, f.ReadAt(got, 100))
		close(release)
		assert.NoError(t, errorOf(task, job.Join()))
		assert.Equal(t, data[100:][:len(got)], got)
	})
}

func TestReadThatIsOnlyPartlyCachedIsWhole(t *testing.T) {
	const half = 64 << 10
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		data := noise(2 * half)
		file, err := os.Create(tempName(t))
		require.NoError(t, err)
		defer file.Close()
		for page := 0; page < len(data); page += 4096 { // one large write may be cached in one piece
			_, err = file.Write(data[page:][:4096])
			require.NoError(t, err)
		}
		require.NoError(t, file.Sync())
		require.NoError(t, unix.Fadvise(int(file.Fd()), half, half, unix.FADV_DONTNEED))

		f, got := must(t, task, fs.Open(file.Name())), make([]byte, len(data))
		defer f.Close()
		assert.Equal(t, len(data), must(t, task, f.ReadAt(got, 0)))
		assert.Equal(t, data, got)
	})
}
