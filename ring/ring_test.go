package ring

import (
	"errors"
	"math"
	"os"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// patience bounds what should happen at once, even under emulation.
const patience = 30 * time.Second

// open returns a ring on the test's own thread, or skips the test.
func open(t *testing.T, c Config, needs ...Opcode) *Ring {
	t.Helper()
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	r, err := New(c)
	// Older kernels give locked memory back some time after a ring is closed.
	for start := time.Now(); errors.Is(err, unix.ENOMEM) && time.Since(start) < 200*time.Millisecond; {
		time.Sleep(10 * time.Millisecond)
		r, err = New(c)
	}
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.EPERM, unix.EACCES, unix.ENOSYS, unix.ENOMEM:
		t.Skipf("io_uring is refused: %v", err)
	case unix.EINVAL:
		if c.Flags != 0 || c.Completions != 0 {
			t.Skipf("the kernel is too old for %+v", c)
		}
	}
	require.NoError(t, err)
	t.Cleanup(func() {
		if r.FD() >= 0 {
			assert.NoError(t, r.Close())
		}
	})
	for _, op := range needs {
		if !r.Supports(op) {
			t.Skipf("the kernel is not known to have opcode %d", op)
		}
	}
	return r
}

// everySetup runs test on each kind of ring that the kernel offers.
func everySetup(t *testing.T, entries uint32, test func(*testing.T, *Ring)) {
	for name, flags := range map[string]SetupFlags{
		"plain":       0,
		"cooperative": CoopTaskRun | SubmitAll,
		"deferred":    SingleIssuer | DeferTaskRun | SubmitAll,
		"no array":    SingleIssuer | DeferTaskRun | SubmitAll | NoSQArray,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t, Config{Entries: entries, Flags: flags})) })
	}
}

// everyTimeout runs test with each way to bound a Wait.
func everyTimeout(t *testing.T, test func(*testing.T, *Ring)) {
	t.Run("argument", func(t *testing.T) {
		r := open(t, Config{Entries: 4})
		if !r.Has(FeatureWaitTimeout) {
			t.Skip("the kernel's wait takes no timeout")
		}
		test(t, r)
	})
	t.Run("entry", func(t *testing.T) {
		r := open(t, Config{Entries: 4, Without: FeatureWaitTimeout}, opTimeout)
		require.False(t, r.Has(FeatureWaitTimeout))
		test(t, r)
	})
}

// collect submits what is queued and returns the next n completions.
func collect(t *testing.T, r *Ring, n int) []CQE {
	t.Helper()
	done := make([]CQE, n)
	for got, start := 0, time.Now(); got < n; got += len(r.Reap(done[got:])) {
		require.Less(t, time.Since(start), patience, "%d of %d completions", got, n)
		require.NoError(t, r.Wait(time.Second))
	}
	return done
}

func result(t *testing.T, r *Ring) int {
	t.Helper()
	return int(collect(t, r, 1)[0].Result)
}

func socketPair(t *testing.T) (a, b int) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(unix.Close(fds[0]), unix.Close(fds[1]))) })
	return fds[0], fds[1]
}

func write(t *testing.T, fd int, s string) {
	n, err := unix.Write(fd, []byte(s))
	assert.NoError(t, err)
	assert.Equal(t, len(s), n)
}

func TestStructsMatchTheKernelABI(t *testing.T) {
	var (
		s SQE
		c CQE
		p params
		w waitArg
		b providedBuffer
		a bufferRingArg
		u resourceUpdate
	)
	// Each row is a struct's size followed by the offsets of its fields.
	assert.Equal(t, []uintptr{64, 0, 1, 2, 4, 8, 16, 24, 28, 32, 40}, []uintptr{
		unsafe.Sizeof(s), unsafe.Offsetof(s.opcode), unsafe.Offsetof(s.flags), unsafe.Offsetof(s.modifier),
		unsafe.Offsetof(s.fd), unsafe.Offsetof(s.offset), unsafe.Offsetof(s.addr), unsafe.Offsetof(s.length),
		unsafe.Offsetof(s.opFlags), unsafe.Offsetof(s.tag), unsafe.Offsetof(s.buffer),
	}, "io_uring_sqe")
	assert.Equal(t, []uintptr{16, 8, 12}, []uintptr{unsafe.Sizeof(c), unsafe.Offsetof(c.Result), unsafe.Offsetof(c.flags)}, "io_uring_cqe")
	assert.Equal(t, []uintptr{120, 8, 20, 40, 80}, []uintptr{
		unsafe.Sizeof(p), unsafe.Offsetof(p.flags), unsafe.Offsetof(p.features), unsafe.Offsetof(p.sq), unsafe.Offsetof(p.cq),
	}, "io_uring_params")
	assert.Equal(t, []uintptr{40, 16, 24}, []uintptr{unsafe.Sizeof(p.sq), unsafe.Offsetof(p.sq.flags), unsafe.Offsetof(p.sq.array)}, "io_sqring_offsets")
	assert.Equal(t, []uintptr{40, 20}, []uintptr{unsafe.Sizeof(p.cq), unsafe.Offsetof(p.cq.cqes)}, "io_cqring_offsets")
	assert.Equal(t, []uintptr{24, 16}, []uintptr{unsafe.Sizeof(w), unsafe.Offsetof(w.timespec)}, "io_uring_getevents_arg")
	assert.Equal(t, []uintptr{16, 8, 12}, []uintptr{unsafe.Sizeof(b), unsafe.Offsetof(b.length), unsafe.Offsetof(b.idAndTail)}, "io_uring_buf")
	assert.Equal(t, []uintptr{40, 8, 12}, []uintptr{unsafe.Sizeof(a), unsafe.Offsetof(a.entries), unsafe.Offsetof(a.group)}, "io_uring_buf_reg")
	assert.Equal(t, []uintptr{16, 8}, []uintptr{unsafe.Sizeof(u), unsafe.Offsetof(u.data)}, "io_uring_rsrc_update")
}

func TestSizesRoundUpToPowersOfTwo(t *testing.T) {
	entries, completions := open(t, Config{Entries: 3, Completions: 17}).Size()
	assert.Equal(t, []int{4, 32}, []int{entries, completions})
}

func TestNewWrapsTheErrno(t *testing.T) {
	open(t, Config{Entries: 1})
	_, err := New(Config{})
	assert.ErrorIs(t, err, unix.EINVAL)
	assert.ErrorContains(t, err, "io_uring_setup")
}

func TestSecondCloseIsAnError(t *testing.T) {
	r := open(t, Config{Entries: 1})
	require.NoError(t, r.Close())
	assert.ErrorIs(t, r.Close(), os.ErrClosed)
}

func TestQueuesFillAndWrapInOrder(t *testing.T) {
	everySetup(t, 4, func(t *testing.T, r *Ring) {
		var queued, reaped uint64
		for round := range 50 {
			n := 1 + round%4
			for range n {
				r.Next().Nop(queued)
				queued++
			}
			require.Equal(t, n, r.Queued())
			require.True(t, r.NeedsSubmit())
			if n == 4 {
				require.Nil(t, r.Next())
			}
			for _, c := range collect(t, r, n) {
				require.Equal(t, CQE{Tag: reaped}, c)
				reaped++
			}
			require.Zero(t, r.Queued())
		}
	})
}

func TestOverflowedCompletionsAreAllDelivered(t *testing.T) {
	everySetup(t, 4, func(t *testing.T, r *Ring) {
		if !r.Has(FeatureNoDrop) {
			t.Skip("the kernel drops completions")
		}
		// Older kernels refuse entries during an overflow, so stop at the first.
		const total = 12
		for tag := range uint64(total) {
			r.Next().Nop(tag)
			if r.Queued() == 4 {
				require.NoError(t, r.Submit())
			}
		}
		done := r.Reap(make([]CQE, total))
		require.Len(t, done, 8)
		require.Zero(t, r.Queued())
		require.True(t, r.NeedsSubmit(), "the kernel holds completions back")
		require.NoError(t, r.Submit())
		done = append(done, r.Reap(make([]CQE, total))...)
		require.Len(t, done, total)
		for i, c := range done {
			assert.EqualValues(t, i, c.Tag)
		}
	})
}

func TestNeedsSubmitAnnouncesDeferredCompletions(t *testing.T) {
	r := open(t, Config{Entries: 4, Flags: SingleIssuer | DeferTaskRun})
	a, b := socketPair(t)
	r.Next().Poll(1, a, unix.POLLIN)
	require.NoError(t, r.Submit())
	require.False(t, r.NeedsSubmit())
	write(t, b, "x")
	var buf [1]CQE
	require.Empty(t, r.Reap(buf[:]))
	require.True(t, r.NeedsSubmit())
	require.NoError(t, r.Submit())
	assert.Len(t, r.Reap(buf[:]), 1)
}

func TestBadEntryDoesNotLoseItsBatch(t *testing.T) {
	everySetup(t, 4, func(t *testing.T, r *Ring) {
		*r.Next() = SQE{opcode: math.MaxUint8, tag: 1, fd: -1}
		r.Next().Nop(2)
		done := collect(t, r, 2)
		assert.NotZero(t, done[0].Errno())
		assert.Equal(t, CQE{Tag: 2}, done[1])
	})
}

func TestWaitSleepsUntilItsTimeout(t *testing.T) {
	everyTimeout(t, func(t *testing.T, r *Ring) {
		require.NoError(t, r.Wait(0))
		const timeout = 20 * time.Millisecond
		waits := 0
		for start := time.Now(); time.Since(start) < timeout; waits++ {
			require.NoError(t, r.Wait(timeout))
			require.Empty(t, r.Reap(make([]CQE, 4)), "the timeout's own completion is hidden")
		}
		assert.Less(t, waits, 10, "Wait spins")
	})
}

func TestWaitSleepsUntilACompletion(t *testing.T) {
	for _, timeout := range []time.Duration{-1, time.Hour, math.MaxInt64} {
		t.Run(timeout.String(), func(t *testing.T) {
			everyTimeout(t, func(t *testing.T, r *Ring) {
				a, b := socketPair(t)
				r.Next().Poll(1, a, unix.POLLIN)
				written := make(chan struct{})
				time.AfterFunc(20*time.Millisecond, func() { write(t, b, "x"); close(written) })
				waits := 0
				for ; len(r.Reap(make([]CQE, 4))) == 0; waits++ {
					require.NoError(t, r.Wait(timeout))
				}
				<-written
				assert.Less(t, waits, 10, "Wait spins")
			})
		})
	}
}

func TestWaitWithAFullQueueSubmitsIt(t *testing.T) {
	everyTimeout(t, func(t *testing.T, r *Ring) {
		for s := r.Next(); s != nil; s = r.Next() {
			s.Nop(1)
		}
		require.NoError(t, r.Wait(time.Hour))
		assert.Len(t, r.Reap(make([]CQE, 8)), 4)
	})
}

func TestSignalEndsAWaitAndLosesNothing(t *testing.T) {
	everyTimeout(t, func(t *testing.T, r *Ring) {
		a, b := socketPair(t)
		r.Next().Poll(1, a, unix.POLLIN)
		thread := unix.Gettid()
		stop := make(chan struct{})
		defer func() { stop <- struct{}{} }()
		go func() {
			for {
				select {
				case <-stop:
					return
				case <-time.After(time.Millisecond):
					assert.NoError(t, unix.Tgkill(unix.Getpid(), thread, unix.SIGURG))
				}
			}
		}()
		start := time.Now()
		for range 3 {
			require.NoError(t, r.Wait(patience))
			require.Less(t, time.Since(start), patience)
			require.Empty(t, r.Reap(make([]CQE, 4)))
		}
		write(t, b, "x")
		assert.EqualValues(t, 1, collect(t, r, 1)[0].Tag)
	})
}

func TestDescriptorIsReadableWhileCompletionsWait(t *testing.T) {
	r := open(t, Config{Entries: 1})
	readable := func() bool {
		fds := []unix.PollFd{{Fd: int32(r.FD()), Events: unix.POLLIN}}
		for {
			if n, err := unix.Poll(fds, 0); err != unix.EINTR {
				require.NoError(t, err)
				return n == 1
			}
		}
	}
	require.False(t, readable())
	r.Next().Nop(1)
	require.NoError(t, r.Submit())
	require.True(t, readable())
	collect(t, r, 1)
	assert.False(t, readable())
}

func TestCloseFreesTheRegisteredSlot(t *testing.T) {
	// A thread has 16 slots.
	for range 20 {
		r := open(t, Config{Entries: 1, Flags: CoopTaskRun})
		require.NoError(t, r.RegisterSelf())
		require.NoError(t, r.RegisterSelf(), "a second call takes no second slot")
		r.Next().Nop(7)
		require.EqualValues(t, 7, collect(t, r, 1)[0].Tag)
		require.NoError(t, r.Close())
	}
}

func TestSetWorkerCPUsTakesTheAllowedMask(t *testing.T) {
	r := open(t, Config{Entries: 1, Flags: CoopTaskRun})
	var cpus unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &cpus))
	assert.NoError(t, r.SetWorkerCPUs(&cpus))
}

func TestWrongThreadIsAnError(t *testing.T) {
	r := open(t, Config{Entries: 1, Flags: SingleIssuer | DeferTaskRun})
	r.Next().Nop(1)
	failed := make(chan error)
	go func() { failed <- r.Submit() }()
	assert.ErrorIs(t, <-failed, unix.EEXIST)
}
