package proxy

import "testing"

// ShrinkAccessQueue lets t fill the access log's queue with n records.
func ShrinkAccessQueue(t *testing.T, n int) {
	old := accessQueueLen
	accessQueueLen = n
	t.Cleanup(func() { accessQueueLen = old })
}
