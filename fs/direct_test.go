package fs_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/testkit/confine"
	"github.com/percore/percore/internal/testkit/contract"
)

// requireNoAllocations allows for a few by other goroutines.
func requireNoAllocations(t *testing.T, task *core.Task, step func(future.Awaiter) error) {
	const steps = 500
	var before, after runtime.MemStats
	for i := -10; i < steps; i++ {
		if i == 0 {
			runtime.ReadMemStats(&before)
		}
		if err := step(task); err != nil {
			t.Fatal(err)
		}
	}
	runtime.ReadMemStats(&after)
	require.Less(t, after.Mallocs-before.Mallocs, uint64(steps/2))
}

func TestDirectReadsAllocateNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, the buffer that wakes a core is moved to the heap")
	}
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		f := openDirect(t, task, tempFile(t, noise(1<<16)))
		defer f.Close()
		p := f.NewBuffer(4096).Bytes()
		requireNoAllocations(t, task, func(a future.Awaiter) error {
			_, err := f.ReadAt(p, 0).Await(a)
			return err
		})
	})
}

// manyInFlight has more requests than the ring holds, and more buffers than can
// be registered.
func manyInFlight(t *testing.T) {
	contract.RunConfig(t, core.Config{Ring: core.RingConfig{Entries: 8}}, func(t *testing.T, task *core.Task) {
		f := openDirect(t, task, tempName(t))
		defer f.Close()
		const count, size = 48, 64 << 10
		want := noise(count * size)
		var buffers [count][]byte
		var writes, reads []future.Branch
		for i := range buffers {
			buffers[i] = f.NewBuffer(size).Bytes()
			copy(buffers[i], want[i*size:])
			writes = append(writes, future.Case(f.WriteAt(buffers[i], int64(i*size))))
			reads = append(reads, future.Case(f.ReadAt(buffers[i], int64((count-1-i)*size))))
		}
		must(t, task, future.TryJoin(writes...))
		must(t, task, f.SyncData())
		must(t, task, future.TryJoin(reads...))
		for i, p := range buffers {
			require.True(t, bytes.Equal(want[(count-1-i)*size:][:size], p))
		}
		requireContents(t, f.Name(), want)
	})
}

func TestManyDirectRequestsInFlight(t *testing.T) { manyInFlight(t) }

func TestDirectIOWithLittleLockedMemory(t *testing.T) {
	if confine.Rerun(t, "memlock") {
		manyInFlight(t)
	}
}

func TestDirectIOWithoutStatx(t *testing.T) {
	if !confine.Rerun(t, "old-kernel") {
		return
	}
	manyInFlight(t)
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		f := openDirect(t, task, tempName(t))
		defer f.Close()
		memory, block := f.Alignment()
		require.Equal(t, []int{os.Getpagesize(), os.Getpagesize()}, []int{memory, block})
	})
}

func TestMisalignedRequestsNameTheirFault(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := openDirect(t, task, tempFile(t, []byte("abc")))
		defer f.Close()
		_, block := f.Alignment()
		p := f.NewBuffer(2 * block).Bytes()
		appended := must(t, task, fs.OpenFile(f.Name(), fs.O_WRONLY|fs.O_APPEND|fs.O_DIRECT, 0))
		defer appended.Close()
		for fault, transfer := range map[string]*fs.TransferFuture{
			"offset 1 ": f.ReadAt(p, 1),
			"length 3 ": f.Write(p[:3]),
			"address":   f.WriteAt(p[1:][:block], 0),
			"length 5 ": f.ReadVector([][]byte{p[:block], p[block:][:5]}),
		} {
			err := errorOf(task, transfer)
			require.ErrorIs(t, err, fs.ErrMisaligned)
			require.ErrorContains(t, err, fault)
		}
		_, err := f.NewWriter(fs.StreamConfig{Offset: 1})
		require.ErrorIs(t, err, fs.ErrMisaligned)
		requireContents(t, f.Name(), []byte("abc"))
		if err := errorOf(task, appended.Write(p)); err != nil { // some file systems use their cache instead
			require.ErrorIs(t, err, fs.ErrMisaligned)
		}
	})
}

func TestDirectReadsEndWithinABlock(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := openDirect(t, task, tempFile(t, []byte("abc")))
		defer f.Close()
		p := f.NewBuffer(1).Bytes()
		n, err := f.ReadAt(p, 0).Await(task)
		require.Equal(t, io.EOF, err)
		require.Equal(t, "abc", string(p[:n]))
		for range 2 {
			require.Equal(t, 3, must(t, task, f.Read(p)))
			require.Equal(t, io.EOF, errorOf(task, f.Read(p)))
			must(t, task, f.SeekTo(0, io.SeekStart))
		}
	})
}

func TestFileSystemWithoutDirectIOSaysSo(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		err := errorOf(task, fs.OpenFile("/proc/version", fs.O_DIRECT, 0))
		require.ErrorIs(t, err, fs.ErrNoDirect)
		require.ErrorIs(t, err, unix.EINVAL)
	})
}

// registering is a disk that accepts any memory.
type registering struct{ *disk }

func (registering) RegisterMemory([]byte) bool { return true }

func TestRegisteredMemoryIsReusedOnlyWhenFree(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := openDirect(t, task, tempFile(t, noise(4<<20)))
		defer f.Close()
		disk := insertDisk(task)
		disk.home.Driver = registering{disk}
		isRegistered := func() (fixed bool) {
			b := f.NewBuffer(2 << 20)
			defer b.Release()
			require.Equal(t, len(b.Bytes()), bytes.Count(b.Bytes(), []byte{0}))
			disk.fault = func(op *poll.Op) unix.Errno { fixed = op.Fixed; return 0 }
			must(t, task, f.ReadAt(b.Bytes(), 0))
			return fixed
		}
		require.True(t, isRegistered())

		r, err := f.NewReader(fs.StreamConfig{})
		require.NoError(t, err)
		disk.stalled = true
		read := start(t, task, r.Read(make([]byte, 1)))
		r.Release()
		require.ErrorIs(t, errorOf(task, read), fs.ErrClosed)
		disk.stalled = false
		require.False(t, isRegistered(), "the kernel still has the Reader's buffers")
		disk.resume()
		must(t, task, f.Sync()) // completes after them
		require.True(t, isRegistered())
	})
}

func TestStreamsCarryAnyLengthAtAnyOffset(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for seed := range uint64(contract.Rounds(t, 30)) {
			r := rand.New(rand.NewPCG(seed, 0))
			want := noise(pick(r, 0, 1<<16, 1<<16+r.IntN(1<<16))) // what is not overwritten must stay
			name := tempFile(t, want)
			f := openDirect(t, task, name)
			if seed%3 == 2 {
				f.Close()
				f = must(t, task, fs.OpenFile(name, fs.O_RDWR, 0))
			}
			config := fs.StreamConfig{Offset: pick(r, 0, int64(min(len(want), 1<<16))), BufferSize: pick(r, 0, 3000, 8192), Depth: r.IntN(4)}
			w, err := f.NewWriter(config)
			require.NoError(t, err)
			end := int(config.Offset)
			for range r.IntN(20) {
				p := noise(pick(r, 0, 1, 4096, r.IntN(20_000)))
				require.Equal(t, len(p), must(t, task, w.Write(p)))
				want = append(want, p[copy(want[end:], p):]...)
				end += len(p)
				if r.IntN(5) == 0 {
					must(t, task, w.Flush())
					requireContents(t, name, want)
				}
			}
			must(t, task, w.Flush())
			w.Release()
			requireContents(t, name, want)

			config.Offset = pick(r, 0, r.Int64N(int64(len(want)+1)), int64(len(want)+5))
			reader, err := f.NewReader(config)
			require.NoError(t, err)
			got, err := io.ReadAll(reader.Std(task))
			require.NoError(t, err)
			require.True(t, bytes.Equal(want[min(int(config.Offset), len(want)):], got), "seed %d", seed)
			reader.Release()
			must(t, task, f.Close())
		}
	})
}

func TestBadStreamsAreRefused(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.OpenFile(tempName(t), fs.O_RDWR|fs.O_CREATE|fs.O_APPEND, 0o600))
		defer f.Close()
		for field, config := range map[string]fs.StreamConfig{"Offset": {Offset: -1}, "BufferSize": {BufferSize: 1 << 30}, "Depth": {Depth: -1}} {
			_, err := f.NewReader(config)
			require.ErrorContains(t, err, field)
		}
		_, err := f.NewWriter(fs.StreamConfig{})
		require.ErrorContains(t, err, "O_APPEND")
	})
}

func TestStoppingCoreWaitsForReadAhead(t *testing.T) {
	name := tempFile(t, noise(8<<20))
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		config := core.Config{Cores: 1, Backend: backend, AbortTimeout: time.Minute}
		require.NoError(t, core.Run(t.Context(), config, func(task *core.Task) error {
			f, err := fs.OpenFile(name, fs.O_DIRECT, 0).Await(task)
			if err != nil {
				f = must(t, task, fs.Open(name))
			}
			r, err := f.NewReader(fs.StreamConfig{Depth: 64})
			require.NoError(t, err)
			read := start(t, task, r.Read(make([]byte, 1)))
			read.Cancel()
			require.ErrorIs(t, errorOf(task, read), context.Canceled)
			return nil
		}))
		require.Zero(t, descriptorsOf(t, name))
	})
}
