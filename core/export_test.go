package core

import (
	"testing"
	"time"
)

// SetCleanUpTimeout replaces cleanUpTimeout for the length of a test.
func SetCleanUpTimeout(t *testing.T, d time.Duration) {
	old := cleanUpTimeout
	cleanUpTimeout = d
	t.Cleanup(func() { cleanUpTimeout = old })
}
