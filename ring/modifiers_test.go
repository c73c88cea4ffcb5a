package ring_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/ring"
)

func TestSkipSuccessPostsOnlyFailures(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r, err := ring.New(ring.Config{Entries: 4, Flags: ring.SingleIssuer})
	if err != nil {
		t.Skip("needs io_uring of Linux 6.0:", err)
	}
	defer r.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])

	const sent, received, refused = 1, 2, 3
	out, in := []byte("ping"), make([]byte, 8)
	entry := r.Next()
	entry.Send(sent, pair[0], out, 0)
	entry.SkipSuccess()
	entry = r.Next()
	entry.Recv(received, pair[1], in, 0)
	entry.ExpectEmpty()
	entry = r.Next()
	entry.Send(refused, -1, out, 0)
	entry.SkipSuccess()

	results := map[uint64]int32{}
	for len(results) < 2 {
		require.NoError(t, r.Wait(-1))
		for _, c := range r.Reap(make([]ring.CQE, 4)) {
			results[c.Tag] = c.Result
		}
	}
	assert.Equal(t, map[uint64]int32{received: 4, refused: -int32(unix.EBADF)}, results)
	assert.Equal(t, out, in[:4])
}
