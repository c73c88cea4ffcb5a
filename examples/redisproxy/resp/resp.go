// Package resp finds where the commands and replies of the Redis protocol end.
// It does no I/O, and both forms of the proxy use it.
package resp

import (
	"bytes"
	"errors"
	"strings"
)

// Commands beyond these limits are not gathered, but streamed to a private upstream.
const (
	maxCommand = 1 << 20
	maxArgs    = 1024
)

// shared holds the commands that get one reply, do not block, and leave no trace
// on their connection. Any other, known or not, needs a connection of its own.
var shared = map[string]bool{}

func init() {
	for name := range strings.FieldsSeq(`ping echo command config info dbsize time flushdb flushall publish
		get set setnx setex psetex getset getdel getex mget mset msetnx append strlen getrange setrange
		incr incrby incrbyfloat decr decrby getbit setbit bitcount bitop pfadd pfcount pfmerge
		del unlink exists type rename renamenx keys scan expire pexpire expireat pexpireat persist ttl pttl
		hget hset hsetnx hmget hmset hdel hgetall hexists hincrby hincrbyfloat hkeys hvals hlen hscan
		lpush rpush lpop rpop llen lindex linsert lrange lrem lset ltrim lmove rpoplpush
		sadd srem spop scard smembers sismember srandmember sinter sunion sdiff sscan
		zadd zrem zcard zcount zscore zincrby zrank zrevrank zrange zrevrange zrangebyscore zpopmin zpopmax zscan
		xadd xlen xrange xrevrange xack xdel xtrim eval evalsha`) {
		shared[name] = true
	}
}

// A Batch describes the start of a client's unread bytes.
type Batch struct {
	// Count is the number of whole commands that may share an upstream, and Size their length.
	Count, Size int
	// If there are none, Need is how many bytes to wait for, unless Private says
	// that the client needs an upstream of its own.
	Need    int
	Private bool
}

// Scan finds the batch that in begins with. Whatever is not in the strictest form,
// such as an inline command, is Private: Redis alone then judges where it ends.
func Scan(in []byte) (b Batch) {
	for {
		size, ok := command(in[b.Size:])
		if !ok || b.Size+size > len(in) {
			b.Need, b.Private = b.Size+size, !ok
			return b
		}
		b.Count++
		b.Size += size
	}
}

// command returns the size of the first command or, if that has not all arrived,
// one that is more than len(in). It reports whether the command may be shared.
func command(in []byte) (size int, ok bool) {
	count, size, ok := header(in, 0, '*')
	if !ok || size > len(in) {
		return size, ok
	}
	for i := range min(count, maxArgs) {
		length, start, ok := header(in, size, '$')
		if !ok || start > len(in) {
			return start, ok
		}
		size = start + length + len("\r\n")
		if size > maxCommand || size > len(in) {
			return size, size <= maxCommand
		}
		if string(in[size-2:size]) != "\r\n" || i == 0 && !isShared(in[start:size-2]) {
			return 0, false
		}
	}
	return size, count > 0 && count <= maxArgs
}

// header reads a line such as "$5\r\n" at in[at:]. Its end is past len(in) if it has not all arrived.
func header(in []byte, at int, kind byte) (n, end int, ok bool) {
	for i := at; i < len(in); i++ {
		switch c := in[i]; {
		case i == at:
			ok = c == kind
		case in[i-1] == '\r':
			return n, i + 1, c == '\n'
		case c == '\r':
			ok = i > at+1
		default:
			ok = '0' <= c && c <= '9' && n <= maxCommand && (n > 0 || i == at+1)
			n = n*10 + int(c-'0')
		}
		if !ok {
			return 0, 0, false
		}
	}
	return 0, len(in) + 1, true
}

func isShared(name []byte) bool {
	var lower [16]byte
	if len(name) > len(lower) {
		return false
	}
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		lower[i] = c
	}
	return shared[string(lower[:len(name)])]
}

// ErrBadReply means that an upstream sent something other than the replies it owes.
var ErrBadReply = errors.New("the upstream's answer is not a reply that was asked for")

// Replies follows the replies to a batch, in whatever pieces they come.
type Replies struct {
	// Owed is the number of replies that have not ended.
	Owed int

	values   int  // that the current reply still lacks; zero between replies
	kind     byte // of the line being read, if any
	length   int  // that the line gives
	negative bool
	body     int // bytes of a bulk string that are still to come
}

// Feed passes over the next piece.
func (r *Replies) Feed(p []byte) error {
	for len(p) > 0 {
		n := 1
		switch c := p[0]; {
		case r.body > 0:
			n = min(r.body, len(p))
			r.body -= n
			if r.body == 0 {
				r.endValue()
			}
		case r.kind == 0:
			if r.Owed == 0 || strings.IndexByte("+-:$*", c) < 0 {
				return ErrBadReply
			}
			r.kind, r.length, r.negative, r.values = c, 0, false, max(r.values, 1)
		case c == '\n':
			r.endLine()
		case r.kind != '$' && r.kind != '*', c == '\r':
		case c == '-':
			r.negative = true
		case '0' <= c && c <= '9' && r.length < 1<<40:
			r.length = r.length*10 + int(c-'0')
		default:
			return ErrBadReply
		}
		p = p[n:]
	}
	return nil
}

func (r *Replies) endLine() {
	kind := r.kind
	r.kind = 0
	switch {
	case kind == '$' && !r.negative:
		r.body = r.length + len("\r\n")
		return
	case kind == '*' && !r.negative:
		r.values += r.length
	}
	r.endValue()
}

func (r *Replies) endValue() {
	r.values--
	if r.values == 0 {
		r.Owed--
	}
}

// Fail returns an error reply for each that is owed. If one has been begun, no
// reply can follow it, and Fail returns cause.
func (r *Replies) Fail(cause error) ([]byte, error) {
	if r.values > 0 {
		return nil, cause
	}
	text := strings.Join(strings.Fields(cause.Error()), " ")
	return bytes.Repeat([]byte("-ERR upstream: "+text+"\r\n"), r.Owed), nil
}
