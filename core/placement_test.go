package core

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/percore/percore/internal/host"
)

func TestPlacementOnTwoPackagesWithSiblingThreads(t *testing.T) {
	// CPUs n and n+4 are siblings; 0, 1, 4 and 5 share a package.
	machine, all := fstest.MapFS{}, []int{0, 1, 2, 3, 4, 5, 6, 7}
	for _, cpu := range all {
		dir := fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/", cpu)
		machine[dir+"physical_package_id"] = &fstest.MapFile{Data: fmt.Appendln(nil, cpu/2%2)}
		machine[dir+"core_id"] = &fstest.MapFile{Data: fmt.Appendln(nil, cpu%2)}
	}
	for name, c := range map[string]struct {
		placement     Placement
		cores         int
		allowed, want []int
		wantErr       string
	}{
		"default, covering": {cores: 2, allowed: []int{2, 5}, want: []int{2, 5}},
		"default, fewer":    {cores: 2, allowed: all, want: []int{noCPU, noCPU}},
		"default, more":     {cores: 2, allowed: []int{3}, want: []int{noCPU, noCPU}},
		"unpinned":          {placement: Unpinned(), cores: 1, allowed: []int{3}, want: []int{noCPU}},
		"spread":            {placement: Scattered(), cores: 5, allowed: all, want: []int{0, 2, 1, 3, 4}},
		"packed":            {placement: Packed(), cores: 5, allowed: all, want: []int{0, 4, 1, 5, 2}},
		"spread in a mask":  {placement: Scattered(), cores: 2, allowed: []int{0, 4, 5}, want: []int{0, 5}},
		"chosen":            {placement: OnCPUs(7, 1), cores: 2, allowed: all, want: []int{7, 1}},
		"too many":          {placement: Packed(), cores: 9, allowed: all, wantErr: "cannot pin 9 cores"},
		"forbidden":         {placement: OnCPUs(8), cores: 1, allowed: all, wantErr: "CPU 8"},
		"miscounted":        {placement: OnCPUs(1), cores: 2, allowed: all, wantErr: "there are 2 cores"},
	} {
		got, err := c.placement.assign(host.Host{Root: machine}, c.cores, c.allowed)
		assert.Equal(t, c.want, got, name)
		if c.wantErr != "" {
			assert.ErrorContains(t, err, c.wantErr, name)
		}
	}
}

func TestDefaultsRespectCPUsAndQuota(t *testing.T) {
	for name, c := range map[string]struct {
		config Config
		quota  float64
		cores  int
		spins  bool
	}{
		"no quota":       {cores: 8, spins: true},
		"ample quota":    {quota: 16, cores: 8, spins: true},
		"quota":          {quota: 2.9, cores: 2},
		"tiny quota":     {quota: 0.1, cores: 1},
		"oversubscribed": {config: Config{Cores: 9}, cores: 9},
		"chosen CPUs":    {config: Config{Placement: OnCPUs(1, 2, 3)}, cores: 3, spins: true},
		"asked to spin":  {config: Config{Spin: 1}, quota: 1, cores: 1, spins: true},
		"paused":         {config: Config{PauseClock: true, Spin: 1}, cores: 1},
	} {
		got := c.config.withDefaults(8, c.quota)
		assert.Equal(t, c.cores, got.Cores, name)
		assert.Equal(t, c.spins, got.Spin > 0, name)
	}
}
