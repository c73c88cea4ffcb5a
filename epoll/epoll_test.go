package epoll

import (
	"math"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// everyPoller runs test with and without epoll_pwait2, giving it an eventfd
// that the Poller watches for edges.
func everyPoller(t *testing.T, test func(t *testing.T, p *Poller, fd int)) {
	for name, coarse := range map[string]bool{"as found": false, "without epoll_pwait2": true} {
		t.Run(name, func(t *testing.T) {
			p, err := New()
			require.NoError(t, err)
			defer p.Close()
			p.coarse = coarse
			fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
			require.NoError(t, err)
			defer unix.Close(fd)
			require.NoError(t, p.Add(fd, unix.EPOLLIN|unix.EPOLLET))
			test(t, p, fd)
		})
	}
}

func post(t *testing.T, fd int) {
	_, err := unix.Write(fd, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	assert.NoError(t, err)
}

func wait(t *testing.T, p *Poller, timeout time.Duration) []unix.EpollEvent {
	t.Helper()
	events, err := p.Wait(make([]unix.EpollEvent, 4), timeout)
	require.NoError(t, err)
	return events
}

func TestEdgeIsReportedOnceWhateverTheTimeout(t *testing.T) {
	everyPoller(t, func(t *testing.T, p *Poller, fd int) {
		for _, timeout := range []time.Duration{-1, 0, time.Microsecond, time.Hour} {
			post(t, fd)
			assert.Equal(t, []unix.EpollEvent{{Events: unix.EPOLLIN, Fd: int32(fd)}}, wait(t, p, timeout))
			assert.Empty(t, wait(t, p, 0))
		}
	})
}

func TestWaitSleepsUntilItsTimeout(t *testing.T) {
	everyPoller(t, func(t *testing.T, p *Poller, _ int) {
		for _, timeout := range []time.Duration{900 * time.Microsecond, 5900 * time.Microsecond} {
			waits := 0
			for end := time.Now().Add(timeout); time.Now().Before(end); waits++ {
				require.Empty(t, wait(t, p, max(time.Until(end), 0)))
			}
			assert.Less(t, waits, 10, "a wait of %v spins", timeout)
		}
	})
}

func TestWaitSleepsUntilAnEvent(t *testing.T) {
	everyPoller(t, func(t *testing.T, p *Poller, fd int) {
		for _, timeout := range []time.Duration{-1, 1 << 32 * time.Millisecond, math.MaxInt64} {
			posted := make(chan struct{})
			time.AfterFunc(10*time.Millisecond, func() { post(t, fd); close(posted) })
			waits := 0
			for len(wait(t, p, timeout)) == 0 {
				waits++
			}
			<-posted
			assert.Less(t, waits, 10, "a wait of %v spins", timeout)
		}
	})
}

func TestSignalEndsAWaitWithoutError(t *testing.T) {
	everyPoller(t, func(t *testing.T, p *Poller, _ int) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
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
		assert.Empty(t, wait(t, p, time.Minute))
		assert.Less(t, time.Since(start), time.Minute)
	})
}

func TestEventsBeyondTheBufferWaitForTheNextCall(t *testing.T) {
	everyPoller(t, func(t *testing.T, p *Poller, _ int) {
		for range 6 {
			fd, err := unix.Eventfd(1, unix.EFD_CLOEXEC)
			require.NoError(t, err)
			defer unix.Close(fd)
			require.NoError(t, p.Add(fd, unix.EPOLLIN|unix.EPOLLET))
		}
		assert.Len(t, wait(t, p, 0), 4)
		assert.Len(t, wait(t, p, 0), 2)
	})
}

func TestRemovedDescriptorIsSilent(t *testing.T) {
	everyPoller(t, func(t *testing.T, p *Poller, fd int) {
		post(t, fd)
		require.NoError(t, p.Remove(fd))
		assert.Empty(t, wait(t, p, 0))
		assert.ErrorIs(t, p.Remove(fd), unix.ENOENT)
	})
}

func TestMisuseWrapsTheErrno(t *testing.T) {
	everyPoller(t, func(t *testing.T, p *Poller, fd int) {
		assert.ErrorIs(t, p.Add(fd, unix.EPOLLIN), unix.EEXIST)
		timeouts := []time.Duration{-1, 0, time.Microsecond, time.Second}
		for _, timeout := range timeouts {
			_, err := p.Wait(nil, timeout)
			assert.ErrorIs(t, err, unix.EINVAL, timeout)
		}
		require.NoError(t, p.Close())
		for _, timeout := range timeouts {
			_, err := p.Wait(make([]unix.EpollEvent, 1), timeout)
			assert.ErrorIs(t, err, unix.EBADF, timeout)
		}
		assert.ErrorIs(t, p.Close(), os.ErrClosed)
	})
}
