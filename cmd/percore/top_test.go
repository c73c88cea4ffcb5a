package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/metrics"
)

func TestTopOnceShowsARunningProgram(t *testing.T) {
	rt, err := core.Start(core.Config{Cores: 1, AbortTimeout: time.Minute})
	require.NoError(t, err)
	defer func() { assert.NoError(t, rt.Shutdown(t.Context())) }()
	sleeper := core.Spawn(rt, core.Sleep(time.Hour))
	defer sleeper.Abort()
	sleeper.SetName("sleeper")
	mux := http.NewServeMux()
	mux.Handle("/debug/percore", metrics.NewInspector(rt, metrics.LoopbackOnly))
	server := httptest.NewServer(mux)
	defer server.Close()

	require.EventuallyWithT(t, func(c *assert.CollectT) {
		status, stdout, stderr := invoke(t, "top", "--once", server.Listener.Addr().String())
		assert.Zero(c, status, stderr)
		assert.Regexp(c, `sleeper +waiting .* a timer .* top_test.go:\d+\n`, stdout)
	}, time.Minute, 10*time.Millisecond)
}
