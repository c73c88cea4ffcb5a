// Package payload is the endless byte sequence that the benchmark sends, and
// that its test file holds, so that every reply can be checked by its offset.
package payload

import (
	"bytes"
	"math/rand/v2"
	"sync"
)

const (
	// MaxSpan is the most bytes that At returns at once.
	MaxSpan = 1 << 20
	// FileSize is the length of the file that the file workload reads.
	FileSize = 64 << 20
	// period is prime, so that a lost or repeated buffer cannot go unnoticed.
	period = 65521
)

var sequence = sync.OnceValue(func() []byte {
	once := make([]byte, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(once) // it cannot fail
	return bytes.Repeat(once, MaxSpan/period+2)
})

// At returns the n bytes from offset on. The caller must not change them.
func At(offset int64, n int) []byte { return sequence()[offset%period:][:n] }

// Matches reports whether p holds the bytes from offset on.
func Matches(offset int64, p []byte) bool { return bytes.Equal(p, At(offset, len(p))) }

// An HTTP server answers a GET with its path, so that every reply is unique,
// unless the body is to be longer than MaxPath. Then the path is LargePath, and
// the body is the start of the sequence.
const (
	MaxPath   = 1024
	LargePath = "/large"
)
