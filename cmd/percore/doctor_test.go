package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/testkit/confine"
)

func TestDoctorWhereIOUringIsRefused(t *testing.T) {
	if !confine.Rerun(t, "docker") {
		return
	}
	status, stdout, stderr := invoke(t, "doctor", "--json", "--backend", "auto")
	require.Zero(t, status, stderr)
	var report map[string]any
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	assert.Equal(t, "epoll", report["backend"])
	assert.Contains(t, report["reason"], "io_uring is")
	assert.Contains(t, report["remedy"], "io_uring")

	status, stdout, stderr = invoke(t, "doctor", "--backend", "io_uring")
	assert.Equal(t, 1, status)
	assert.Regexp(t, `Backend +none\n`, stdout)
	assert.Contains(t, stderr, "percore: backend io_uring cannot start")
	assert.Equal(t, 1, strings.Count(stderr, "percore: "))
}
