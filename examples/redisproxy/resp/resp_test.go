package resp_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/examples/redisproxy/resp"
)

const set = "*3\r\n$3\r\nSeT\r\n$0\r\n\r\n$10\r\n*1\r\n$4\r\nab\r\n"

func TestScanWaitsForAWholeCommand(t *testing.T) {
	for n := range len(set) {
		b := resp.Scan([]byte(set[:n]))
		require.True(t, b.Count == 0 && !b.Private && n < b.Need && b.Need <= len(set), "%q: %+v", set[:n], b)
		b = resp.Scan([]byte(set + set + set[:n]))
		require.Equal(t, [2]int{2, 2 * len(set)}, [2]int{b.Count, b.Size})
	}
}

func TestScanSharesNothingStatefulOrDoubtful(t *testing.T) {
	for _, in := range []string{
		"*1\r\n$5\r\nMULTI\r\n", "*1\r\n$7\r\nunknown\r\n", "PING\r\n", "\r\n", "*0\r\n", "*-1\r\n", "*\r\n", "*01\r\n", "*1\n",
		"*1\r\r", "*1\r\n+PING\r\n", "*1\r\n$4\r\nPINGxx", "*2\r\n$3\r\nGET\r\n$2000000\r\n", "*99999999999999999999",
	} {
		b := resp.Scan([]byte(in))
		require.True(t, b.Private && b.Count == 0, "%q: %+v", in, b)
		require.Equal(t, 1, resp.Scan([]byte(set+in)).Count)
	}
}

func TestRepliesEndWhereverTheyAreCut(t *testing.T) {
	const stream = "+OK\r\n-ERR $5\r\n:-3\r\n$-1\r\n$0\r\n\r\n*-1\r\n*0\r\n*2\r\n*2\r\n$3\r\n\r\n+\r\n:1\r\n*0\r\n"
	for n := range len(stream) {
		r := resp.Replies{Owed: 8}
		require.NoError(t, r.Feed([]byte(stream[:n])))
		require.NotZero(t, r.Owed)
		require.NoError(t, r.Feed([]byte(stream[n:])))
		require.Zero(t, r.Owed)
		require.ErrorIs(t, r.Feed([]byte("+")), resp.ErrBadReply)
	}
}

func TestFailAnswersOnlyBetweenReplies(t *testing.T) {
	r, cause := resp.Replies{Owed: 2}, errors.New("two\r\nlines")
	text, err := r.Fail(cause)
	require.NoError(t, err)
	require.Equal(t, "-ERR upstream: two lines\r\n-ERR upstream: two lines\r\n", string(text))
	require.NoError(t, r.Feed([]byte("$1")))
	_, err = r.Fail(cause)
	require.Equal(t, cause, err)
}
