package doctor

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/internal/testkit/confine"
)

func TestBackendThatWasAskedForSaysSo(t *testing.T) {
	report, err := Examine(core.Epoll)
	require.NoError(t, err)
	assert.Equal(t, core.Epoll, report.Backend)
	assert.Equal(t, "it was asked for", report.Reason)
}

func byName(limits []Limit) map[string]Limit {
	named := map[string]Limit{}
	for _, l := range limits {
		named[l.Name] = l
	}
	return named
}

func TestReportAgreesWithARealRuntime(t *testing.T) {
	report, err := Examine(core.Auto)
	require.NoError(t, err)
	rt, err := core.Start(core.Config{Backend: core.Auto})
	require.NoError(t, err)
	require.NoError(t, rt.Shutdown(t.Context()))

	assert.Equal(t, rt.Backend().Name, report.Backend)
	assert.Equal(t, rt.Backend().Reason, report.Reason)
	assert.Len(t, rt.Cores(), report.Cores)
	assert.NotEmpty(t, report.Features)
	assert.Contains(t, report.Kernel, host.This.Read("proc/sys/kernel/osrelease"))
	assert.Contains(t, report.Backends, Trial{Name: core.Epoll, Starts: true})
}

func TestRefusalIsExplainedWithItsRemedy(t *testing.T) {
	for _, c := range []struct{ profile, reason, remedy string }{
		{"docker", "seccomp", "io_uring_setup"},
		{"old-kernel", "not implemented", "io_uring_setup"},
		{"errno=EACCES", "security policy", "SELinux"},
		{"errno=ENOMEM", "locked memory", "RLIMIT_MEMLOCK"},
	} {
		t.Run(c.profile, func(t *testing.T) {
			if host.This.Read("proc/sys/kernel/io_uring_disabled") == "2" {
				t.Skip("the sysctl is reported in place of the filter")
			}
			if !confine.Rerun(t, c.profile) {
				return
			}
			report, err := Examine(core.Auto)
			require.NoError(t, err)
			assert.Equal(t, core.Epoll, report.Backend)
			assert.Contains(t, report.Reason, c.reason)
			assert.Contains(t, report.Remedy, c.remedy)
			assert.Equal(t, "filter", byName(report.Limits)["seccomp"].Value)
			require.Len(t, report.Backends, 4)
			for _, trial := range report.Backends[:3] {
				assert.Equal(t, Trial{trial.Name, false, report.Reason, report.Remedy}, trial)
			}
			assert.Equal(t, 1, strings.Count(report.String(), report.Remedy))

			named, err := Examine(core.IOUring)
			assert.ErrorContains(t, err, "cannot start")
			assert.Empty(t, named.Backend)
			assert.Equal(t, report.Reason, named.Reason)
			assert.Equal(t, report.Backends, named.Backends)

			// The remedy is shown also to one who asked for epoll.
			named, err = Examine(core.Epoll)
			require.NoError(t, err)
			assert.Equal(t, 1, strings.Count(named.String(), report.Remedy))
		})
	}
}

func TestLittleLockedMemoryGetsAdvice(t *testing.T) {
	if !confine.Rerun(t, "memlock") {
		return
	}
	report, err := Examine(core.Auto)
	require.NoError(t, err)
	assert.Equal(t, "64 KiB", byName(report.Limits)["memlock"].Value)
	assert.Contains(t, report.String(), "ulimit -l")
}

func TestOnlyLowLimitsGetAdvice(t *testing.T) {
	machine := func(quota, backlog, disabled string) host.Host {
		return host.Host{Root: fstest.MapFS{
			"proc/self/cgroup":                  {Data: []byte("0::/\n")},
			"sys/fs/cgroup/cpu.max":             {Data: []byte(quota + " 100000\n")},
			"proc/sys/net/core/somaxconn":       {Data: []byte(backlog + "\n")},
			"proc/sys/kernel/io_uring_disabled": {Data: []byte(disabled + "\n")},
			"proc/thread-self/status":           {Data: []byte("Seccomp:\t0\n")},
		}}
	}
	assert.Equal(t, []Limit{
		{"nofile", "1048576", ""}, {"memlock", "unlimited", ""}, {"cpu_quota", "2.5 CPUs", ""}, {"affinity", "0-2,5,8-9", ""},
		{"somaxconn", "4096", ""}, {"io_uring_disabled", "0", ""}, {"seccomp", "off", ""},
	}, limits(machine("250000", "4096", "0"), allowance{1 << 20, unix.RLIM_INFINITY, []int{0, 1, 2, 5, 8, 9}}, 2))

	low := byName(limits(machine("50000", "128", "2"), allowance{1024, 64 << 10, []int{3}}, 4))
	for name, advice := range map[string]string{
		"nofile": "512 connections", "memlock": "640 KiB", "cpu_quota": "throttled", "affinity": "one CPU",
		"somaxconn": "net.core.somaxconn", "io_uring_disabled": "off for everyone",
	} {
		assert.Contains(t, low[name].Advice, advice)
	}
}

func TestUnreadableLimitsAreNotGuessed(t *testing.T) {
	got := byName(limits(host.Host{Root: fstest.MapFS{}}, allowance{}, 1))
	assert.Equal(t, Limit{Name: "somaxconn", Value: "unknown"}, got["somaxconn"])
	assert.Equal(t, Limit{Name: "seccomp", Value: "unknown"}, got["seccomp"])
}
