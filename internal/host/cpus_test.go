package host_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/host"
)

func machine(files map[string]string) host.Host {
	root := fstest.MapFS{}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return host.Host{Root: root}
}

func ExampleHost_Quota() {
	container := machine(map[string]string{"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "150000 100000"})
	fmt.Println(container.Quota())
	// Output: 1.5
}

func TestQuotaIsTheTightestOfTheProcessesGroups(t *testing.T) {
	const v1 = "5:cpuset:/other\n4:cpuacct,cpu:/docker/a\n0::/"
	for name, c := range map[string]struct {
		groups string
		files  map[string]string
		want   float64
	}{
		"no cgroups":          {},
		"v2":                  {"0::/a/b", map[string]string{"a/b/cpu.max": "50000 100000"}, 0.5},
		"v2, unlimited":       {"0::/a", map[string]string{"a/cpu.max": "max 100000"}, 0},
		"v2, tighter parent":  {"0::/a/b", map[string]string{"a/cpu.max": "200 100", "a/b/cpu.max": "400 100"}, 2},
		"v2, tighter child":   {"0::/a/b", map[string]string{"a/cpu.max": "400 100", "a/b/cpu.max": "300 100"}, 3},
		"v2, colon in a name": {"0::/a:b", map[string]string{"a:b/cpu.max": "200 100"}, 2},
		"v2, above the root":  {"0::/../../a", map[string]string{"cpu.max": "200 100"}, 2},
		"v2, somebody else's": {"0::/a", map[string]string{"b/cpu.max": "200 100"}, 0},
		"v1":                  {v1, map[string]string{"cpu/docker/a/cpu.cfs_quota_us": "250", "cpu/docker/a/cpu.cfs_period_us": "100"}, 2.5},
		"v1, mounted as root": {v1, map[string]string{"cpu/cpu.cfs_quota_us": "100", "cpu/cpu.cfs_period_us": "100"}, 1},
		"v1, unlimited":       {v1, map[string]string{"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 0},
		"v1, cpuset's group":  {v1, map[string]string{"cpu/other/cpu.cfs_quota_us": "100", "cpu/other/cpu.cfs_period_us": "100"}, 0},
		"nonsense":            {"junk\n0::/a", map[string]string{"cpu.max": "100 0", "a/cpu.max": "lots"}, 0},
	} {
		files := map[string]string{"proc/self/cgroup": c.groups}
		for file, text := range c.files {
			files["sys/fs/cgroup/"+file] = text
		}
		assert.Equal(t, c.want, machine(files).Quota(), name)
	}
}

func TestUnknownTopologyKeepsTheOrder(t *testing.T) {
	cpus := []int{1, 4, 6}
	assert.Equal(t, cpus, machine(nil).Spread(cpus))
	assert.Equal(t, cpus, machine(nil).Packed(cpus))
}

func TestAffinityAgreesWithTheGoRuntime(t *testing.T) {
	set, cpus, err := host.Affinity()
	require.NoError(t, err)
	assert.Len(t, cpus, runtime.NumCPU())
	for _, cpu := range cpus {
		assert.True(t, set.IsSet(cpu))
	}
}
