package fs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/confine"
	"github.com/percore/percore/internal/testkit/contract"
)

func tempFIFO(t *testing.T) string {
	name := tempName(t)
	require.NoError(t, unix.Mkfifo(name, 0o600))
	return name
}

// adoptBlocking adopts a blocking descriptor, such as a shell hands down, and
// checks that it stays so.
func adoptBlocking(t *testing.T, task *core.Task, sys int) *fs.File {
	original := os.NewFile(uintptr(sys), "inherited")
	defer original.Close()
	f := must(t, task, fs.Adopt(original))
	flags, err := unix.FcntlInt(uintptr(sys), unix.F_GETFL, 0)
	require.NoError(t, err)
	require.Zero(t, flags&unix.O_NONBLOCK)
	return f
}

func blockingPipe(t *testing.T) (ends [2]int) {
	require.NoError(t, unix.Pipe2(ends[:], unix.O_CLOEXEC))
	return ends
}

type pipeMaker func(t *testing.T, task *core.Task) (r, w *fs.File)

var pipeMakers = map[string]pipeMaker{
	"pipe": func(t *testing.T, task *core.Task) (r, w *fs.File) {
		r, w, err := fs.Pipe(task)
		require.NoError(t, err)
		return r, w
	},
	"fifo": func(t *testing.T, task *core.Task) (r, w *fs.File) {
		name := tempFIFO(t)
		return must(t, task, fs.Open(name)), must(t, task, fs.OpenFile(name, fs.O_WRONLY, 0))
	},
	"inherited pipe": func(t *testing.T, task *core.Task) (r, w *fs.File) {
		ends := blockingPipe(t)
		return adoptBlocking(t, task, ends[0]), adoptBlocking(t, task, ends[1])
	},
	"inherited socket": func(t *testing.T, task *core.Task) (r, w *fs.File) {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		return adoptBlocking(t, task, ends[0]), adoptBlocking(t, task, ends[1])
	},
}

func eachPipe(t *testing.T, test func(t *testing.T, task *core.Task, r, w *fs.File)) {
	for kind, maker := range pipeMakers {
		run := coretest.Run
		if kind == "pipe" { // the only kind that a simulated host has
			run = contract.Run
		}
		t.Run(kind, func(t *testing.T) { run(t, onPipe(maker, test)) })
	}
}

func onPipe(maker pipeMaker, test func(t *testing.T, task *core.Task, r, w *fs.File)) func(*testing.T, *core.Task) {
	return func(t *testing.T, task *core.Task) {
		r, w := maker(t, task)
		defer r.Close()
		defer w.Close()
		test(t, task, r, w)
	}
}

func streamUnderTimeouts(t *testing.T, task *core.Task, r, w *fs.File) {
	want := noise(1 << 20)
	idle := start(t, task, r.Read(make([]byte, 1)))
	idle.Cancel()
	require.ErrorIs(t, errorOf(task, idle), context.Canceled)

	writer := task.Go(func(task *core.Task) error {
		defer w.Close()
		for rest := want; len(rest) > 0; {
			half := len(rest) / 2
			n, err := core.Timeout(20*time.Microsecond, w.WriteVector([][]byte{rest[:half], rest[half:]})).Await(task)
			rest = rest[n:]
			if err != nil {
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			}
		}
		return nil
	})
	var got []byte
	for p := make([]byte, 3000); ; {
		n, err := core.Timeout(time.Nanosecond, r.Read(p)).Await(task)
		got = append(got, p[:n]...)
		if err == io.EOF {
			break
		} else if err != nil {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
	}
	must(t, task, writer.Join())
	require.True(t, bytes.Equal(want, got))
}

func TestPipeLosesNothingToCancellation(t *testing.T) { eachPipe(t, streamUnderTimeouts) }

func TestPipeOfAnotherUserWorks(t *testing.T) {
	if !confine.Rerun(t, "memlock") { // for not being root
		return
	}
	coretest.Run(t, onPipe(func(t *testing.T, task *core.Task) (r, w *fs.File) {
		ends := blockingPipe(t)
		require.NoError(t, unix.Fchmod(ends[0], 0)) // it cannot be opened again
		return adoptBlocking(t, task, ends[0]), adoptBlocking(t, task, ends[1])
	}, streamUnderTimeouts))
}

func TestClosingAPipeEndsItsOperations(t *testing.T) {
	eachPipe(t, func(t *testing.T, task *core.Task, r, w *fs.File) {
		read := start(t, task, r.Read(make([]byte, 1)))
		require.ErrorContains(t, errorOf(task, r.Read(make([]byte, 1))), "in progress")
		require.ErrorIs(t, errorOf(task, r.ReadAt(make([]byte, 1), 0)), unix.ESPIPE)
		require.ErrorIs(t, errorOf(task, r.SeekTo(0, io.SeekStart)), unix.ESPIPE)
		require.ErrorIs(t, errorOf(task, w.Sync()), unix.EINVAL)
		go r.Close()
		require.ErrorIs(t, errorOf(task, read), fs.ErrClosed)
		// A socket that is closed with bytes unread resets its peer.
		require.Contains(t, []error{unix.EPIPE, unix.ECONNRESET}, errors.Unwrap(errorOf(task, w.Write(noise(4<<20)))))
		must(t, task, w.Close())
	})
}

func TestFIFOWaitsForItsOtherEnd(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		name := tempFIFO(t)
		require.ErrorIs(t, errorOf(task, core.Timeout(2*time.Millisecond, fs.ReadFile(name))), os.ErrDeadlineExceeded)
		require.ErrorIs(t, errorOf(task, core.Timeout(2*time.Millisecond, fs.WriteFile(name, nil, 0))), os.ErrDeadlineExceeded)
		require.ErrorIs(t, errorOf(task, fs.OpenFile(name, fs.O_WRONLY|unix.O_NONBLOCK, 0)), unix.ENXIO)

		for _, want := range [][]byte{noise(200_000), {}} {
			writer := core.Spawn(task, fs.WriteFile(name, want, 0))
			require.True(t, bytes.Equal(want, must(t, task, fs.ReadFile(name))))
			must(t, task, writer.Join())
		}
	})
}

func TestOpenThatWaitsForAReaderKeepsNoThreadFromOtherFiles(t *testing.T) {
	coretest.RunConfig(t, core.Config{BlockingThreads: 1}, func(t *testing.T, task *core.Task) {
		name := tempFIFO(t)
		writer := core.Spawn(task, fs.OpenFile(name, fs.O_WRONLY, 0))
		must(t, task, core.Sleep(time.Millisecond))
		reader := must(t, task, core.Timeout(time.Minute, fs.Open(name)))
		defer reader.Close()
		must(t, task, writer.Join()).Close()
	})
}

func TestInheritedFIFOWhoseWriterHasLeftEnds(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		name := tempFIFO(t)
		sys, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		require.NoError(t, err)
		require.NoError(t, unix.SetNonblock(sys, false))
		require.NoError(t, os.WriteFile(name, nil, 0))
		f := adoptBlocking(t, task, sys)
		defer f.Close()
		require.Equal(t, io.EOF, errorOf(task, f.Read(make([]byte, 1))))
	})
}

func TestTerminalIsReadWithoutBlocking(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			t.Skip("no pseudo-terminals:", err)
		}
		require.NoError(t, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
		number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
		require.NoError(t, err)
		slave, err := unix.Open(fmt.Sprint("/dev/pts/", number), unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		require.NoError(t, err)
		keyboard, terminal := adoptBlocking(t, task, master), adoptBlocking(t, task, slave)
		defer keyboard.Close()
		defer terminal.Close()

		line := make([]byte, 10)
		read := start(t, task, terminal.Read(line))
		must(t, task, keyboard.Write([]byte("ls\n")))
		require.Equal(t, "ls\n", string(line[:must(t, task, read)]))
	})
}

func TestAdoptedFileSharesItsPosition(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		original, err := os.Create(tempName(t))
		require.NoError(t, err)
		f := must(t, task, fs.Adopt(original))
		defer f.Close()
		must(t, task, f.Write([]byte("one ")))
		child := exec.Command("echo", "two")
		child.Stdout = original
		require.NoError(t, child.Run()) //percore:ok the test has nothing else to run meanwhile
		require.NoError(t, original.Close())
		must(t, task, f.Write([]byte("three")))
		requireContents(t, f.Name(), []byte("one two\nthree"))
		require.ErrorIs(t, errorOf(task, fs.Adopt(original)), fs.ErrClosed)
		require.ErrorIs(t, errorOf(task, fs.Adopt(nil)), fs.ErrInvalid)
	})
}

func TestPipeTransfersAllocateNothing(t *testing.T) {
	coretest.Run(t, onPipe(pipeMakers["pipe"], func(t *testing.T, task *core.Task, r, w *fs.File) {
		p := make([]byte, 10)
		requireNoAllocations(t, task, func(a future.Awaiter) error {
			if _, err := w.Write(p).Await(a); err != nil {
				return err
			}
			_, err := r.Read(p).Await(a)
			return err
		})
	}))
}
