// Package pattern is an endless stream of bytes for tests, in which a byte that
// is lost, repeated or out of place shows at once.
package pattern

import (
	"bytes"
	"fmt"
	"math/rand/v2"
)

// Longest is the most bytes that At returns and Check takes.
const Longest = 1 << 20

// period is a prime, so that no whole number of buffers is likely to hide in it.
const period = 1048583

var stream = func() []byte {
	p := make([]byte, period, period+Longest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return append(p, p[:Longest]...)
}()

// At returns the n bytes that begin at offset. The caller must not modify them.
func At(offset, n int) []byte { return stream[offset%period:][:n:n] }

// Check returns an error unless p is what the stream holds at offset.
func Check(offset int, p []byte) error {
	want := At(offset, len(p))
	if bytes.Equal(p, want) {
		return nil
	}
	i := 0
	for p[i] == want[i] {
		i++
	}
	return fmt.Errorf("the stream is wrong at byte %d, within %d bytes from %d", offset+i, len(p), offset)
}
