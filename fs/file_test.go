package fs_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
)

func TestCancelledOpensLeaveNoDescriptor(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		name := tempFile(t, nil)
		for i := range contract.Rounds(t, 10_000) {
			open := fs.Open(name)
			require.False(t, open.Poll(future.ContextOf(task)).Ready)
			for range i % 4 {
				must(t, task, future.Yield())
			}
			open.Cancel()
			require.ErrorIs(t, errorOf(task, open), context.Canceled)
		}
		require.Zero(t, descriptorsOf(t, name))
	})
}

func TestCancelledCreateTellsWhetherItCreated(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		name := tempName(t)
		create := fs.Create(name)
		create.Cancel()
		require.ErrorIs(t, errorOf(task, create), context.Canceled)
		require.False(t, contract.Exists(t, name))

		create = start(t, task, fs.Create(name))
		create.Cancel()
		must(t, task, create).Close()
		require.True(t, contract.Exists(t, name))
	})
}

func TestClosedFileCanBeExecutedAtOnce(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		name := tempName(t)
		for range contract.Rounds(t, 50) {
			f := must(t, task, fs.OpenFile(name, fs.O_WRONLY|fs.O_CREATE, 0o700))
			must(t, task, f.Write([]byte("#!/bin/sh\n")))
			f.Close()
			require.NoError(t, exec.Command(name).Run()) //percore:ok the test has nothing else to run meanwhile
		}
	})
}

func TestClosedFileCanBeLockedAtOnce(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		name := tempFile(t, nil)
		rival, err := os.Open(name)
		require.NoError(t, err)
		defer rival.Close()
		for range contract.Rounds(t, 1000) {
			f := must(t, task, fs.OpenFile(name, fs.O_WRONLY, 0))
			raw, err := f.SyscallConn()
			require.NoError(t, err)
			require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, unix.Flock(int(fd), unix.LOCK_EX|unix.LOCK_NB)) }))
			must(t, task, f.Write([]byte("owner")))
			f.Close()
			require.NoError(t, unix.Flock(int(rival.Fd()), unix.LOCK_EX|unix.LOCK_NB))
			require.NoError(t, unix.Flock(int(rival.Fd()), unix.LOCK_UN))
		}
	})
}

func TestCloseWaitsForOperationsInFlight(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		name := tempName(t)
		f := must(t, task, fs.Create(name))
		disk := insertDisk(task)
		disk.stalled = true
		write := start(t, task, f.Write([]byte("last words")))
		closing := start(t, task, f.Close())
		require.Equal(t, 1, descriptorsOf(t, name))
		require.ErrorIs(t, errorOf(task, f.ReadAt(make([]byte, 1), 0)), fs.ErrClosed)

		disk.resume()
		must(t, task, closing) // though nobody has polled the write
		require.Zero(t, descriptorsOf(t, name))
		write.Cancel()
		require.Equal(t, 10, must(t, task, write))
		requireContents(t, name, []byte("last words"))
	})
}

func TestCloseFromAnotherGoroutineRacesWithReads(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		name := tempFile(t, []byte("x"))
		for range contract.Rounds(t, 100) {
			f := must(t, task, fs.Open(name))
			closer := core.SpawnBlocking(task, func(ctx context.Context) (struct{}, error) { return future.BlockOn(ctx, f.Close()) })
			var err error
			for err == nil {
				_, err = f.ReadAt(make([]byte, 1), 0).Await(task)
			}
			require.ErrorIs(t, err, fs.ErrClosed)
			must(t, task, closer.Join())
		}
		require.Zero(t, descriptorsOf(t, name))
	})
}

func TestControlKeepsTheDescriptorOpen(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		name := tempFile(t, nil)
		f := must(t, task, fs.Open(name))
		raw, err := f.SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(uintptr) {
			f.Close()
			require.Equal(t, 1, descriptorsOf(t, name))
		}))
		require.Zero(t, descriptorsOf(t, name))
		require.ErrorIs(t, raw.Control(func(uintptr) { t.Error("called on a closed file") }), fs.ErrClosed)
	})
}

func TestStoppingCoreClosesItsFiles(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		name, fifo := tempFile(t, nil), tempFIFO(t)
		var files [2]*fs.File
		require.NoError(t, core.Run(t.Context(), core.Config{Cores: 1, Backend: backend}, func(task *core.Task) error {
			files = [...]*fs.File{must(t, task, fs.Open(name)), must(t, task, fs.Open(fifo))}
			start(t, task, files[1].Read(make([]byte, 1)))
			return nil
		}))
		for _, f := range files {
			require.Zero(t, descriptorsOf(t, f.Name()))
			_, err := future.BlockOn(t.Context(), f.Close())
			require.ErrorIs(t, err, fs.ErrClosed)
		}
	})
}

func TestMisuseIsNamed(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.Create(tempName(t)))
		defer f.Close()
		first := start(t, task, f.Write([]byte("one")))
		require.ErrorContains(t, errorOf(task, f.Write([]byte("two"))), "another Read, Write or SeekTo")
		require.ErrorContains(t, errorOf(task, f.SeekTo(0, io.SeekStart)), "another Read, Write or SeekTo")
		must(t, task, first)
		require.Panics(t, func() { first.Poll(future.ContextOf(task)) })

		away := core.Spawn(task.Core().Runtime().Cores()[1], core.Async(func(task *core.Task) (refusal any, _ error) {
			defer func() { refusal = recover() }()
			return f.Write([]byte("three")).Await(task)
		}))
		require.Contains(t, must(t, task, away.Join()), "away from the core")
		requireContents(t, f.Name(), []byte("one"))
	})
}

func TestAppendsFromManyTasksStayWhole(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		name := tempFile(t, nil)
		var files [2]*fs.File
		for i := range files {
			files[i] = must(t, task, fs.OpenFile(name, fs.O_WRONLY|fs.O_APPEND, 0))
			defer files[i].Close()
		}
		var want []string
		var writes []future.Branch
		for i := range 200 {
			want = append(want, fmt.Sprintf("line %03d\n", i))
			writes = append(writes, future.Case(files[i%2].WriteVector([][]byte{[]byte(want[i][:4]), []byte(want[i][4:])})))
		}
		must(t, task, future.TryJoin(writes...))
		require.Equal(t, want, slices.Sorted(strings.Lines(string(must(t, task, fs.ReadFile(name))))))
	})
}

func TestVectorsMayHaveMorePartsThanTheKernelTakes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.Create(tempName(t)))
		defer f.Close()
		want, got := noise(9000), make([]byte, 9000)
		require.Equal(t, 9000, must(t, task, f.WriteVector(slices.Collect(slices.Chunk(want, 3)))))
		require.Equal(t, 9000, must(t, task, f.ReadVectorAt(slices.Collect(slices.Chunk(got, 2)), 0)))
		require.Equal(t, want, got)
	})
}

func TestStandardLibraryRunsOnTheStdView(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		want := bytes.Repeat(noise(1000), 100)
		file := must(t, task, fs.Create(tempName(t))).Std(task)
		zipper := gzip.NewWriter(file)
		_, err := zipper.Write(want)
		require.NoError(t, err)
		require.NoError(t, zipper.Close())
		_, err = file.Seek(0, io.SeekStart)
		require.NoError(t, err)
		unzipper, err := gzip.NewReader(file)
		require.NoError(t, err)
		got, err := io.ReadAll(unzipper)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.NoError(t, file.Close())
	})
}

func TestFilesWithoutASizeAreRead(t *testing.T) {
	want, err := os.ReadFile("/proc/version")
	require.NoError(t, err)
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.Open("/proc/version"))
		defer f.Close()
		got, err := io.ReadAll(f.Std(task))
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Empty(t, must(t, task, fs.ReadFile(os.DevNull)))
	})
}
