package core_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/testkit/confine"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring/ringdriver"
)

func TestRefusedRingMeansEpollOrAnErrorWithTheCause(t *testing.T) {
	for profile, errno := range map[string]unix.Errno{
		"errno=EPERM": unix.EPERM, "errno=ENOSYS": unix.ENOSYS, "errno=EACCES": unix.EACCES, "errno=ENOMEM": unix.ENOMEM,
		"docker": unix.EPERM, "old-kernel": unix.ENOSYS,
	} {
		t.Run(profile, func(t *testing.T) {
			if !confine.Rerun(t, profile) {
				return
			}
			rt, _ := start(t, core.Config{Cores: 2, Backend: core.Auto})
			info := rt.Backend()
			assert.Equal(t, core.Epoll, info.Name)
			assert.Contains(t, info.Reason, errno.Error())
			assert.NotEmpty(t, info.Remedy)
			began := time.Now()
			assert.NoError(t, joinErr(t, core.Spawn(rt, core.Sleep(300*time.Microsecond))))
			assert.GreaterOrEqual(t, time.Since(began), 300*time.Microsecond)

			for _, named := range []core.Backend{core.IOUring, core.IOUringFull, core.IOUringBasic, core.IOUringFiles} {
				_, err := core.Start(core.Config{Backend: named})
				assert.ErrorIs(t, err, errno)
				assert.ErrorContains(t, err, info.Remedy)
			}
		})
	}
}

func TestLittleLockedMemoryShrinksTheRingOrIsExplained(t *testing.T) {
	if !confine.Rerun(t, "memlock") {
		return
	}
	rt, _ := start(t, core.Config{Cores: 2, Backend: core.Auto, Ring: core.RingConfig{Entries: 4096}})
	info := rt.Backend()
	if features := strings.Join(info.Features, ", "); info.Name == core.Epoll {
		assert.NotEmpty(t, info.Remedy)
	} else if !strings.Contains(features, "4096 entries") { // some kernels do not charge for rings
		assert.Contains(t, features, "shrunk")
	}
	for _, c := range rt.Cores() {
		assert.NoError(t, joinErr(t, core.Spawn(c, core.Sleep(time.Millisecond))))
	}
}

func TestLittleLockedMemoryIsSharedEvenly(t *testing.T) {
	if !confine.Rerun(t, "memlock") {
		return
	}
	const cores = 4
	var features [][]string
	defer useLevel(backend.Level{Name: "noted", Open: func(table *poll.Table, o ringdriver.Options) (poll.Driver, error) {
		d, err := backend.Full.Open(table, o)
		if err == nil {
			features = append(features, d.Features())
		}
		return d, err
	}})()
	// The limit is the user's, and other processes give their part back late.
	for range 20 {
		features = nil
		rt, err := core.Start(core.Config{Cores: cores})
		if err == nil {
			require.NoError(t, abort(rt))
			if slices.Equal(features[0], features[cores-1]) {
				t.Log(features[0])
				return
			}
		} else if !errors.Is(err, unix.ENOMEM) {
			t.Skip(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
	if len(features) == 0 {
		t.Skip("this user's other processes have all the locked memory")
	}
	t.Errorf("%d cores got %q", cores, features)
}

// A blindDriver can watch only so many descriptors, as where epoll's limit is reached.
type blindDriver struct {
	poll.Driver
	room    int
	watched []*poll.FD
}

func (d *blindDriver) Watch(fd *poll.FD, dir poll.Dir) {
	if !slices.Contains(d.watched, fd) {
		d.watched = append(d.watched, fd)
		if len(d.watched) > d.room {
			fd.Fail(unix.ENOSPC)
		}
	}
	if fd.Failure() == nil {
		d.Driver.Watch(fd, dir)
	}
}

func TestDescriptorThatCannotBeWatchedGivesAnError(t *testing.T) {
	room, files := 0, false
	defer useLevel(backend.Level{Name: "blind", Open: func(table *poll.Table, o ringdriver.Options) (poll.Driver, error) {
		d, err := backend.Epoll.Open(table, o)
		require.NoError(t, err)
		if !files {
			return &blindDriver{Driver: d, room: room}, nil
		}
		defer d.Close()
		return ringdriver.OpenFiles(table, o, &blindDriver{Driver: d})
	}})()
	before := measure(t)
	_, err := core.Start(core.Config{})
	assert.ErrorIs(t, err, unix.ENOSPC, "the eventfd")
	files = true
	_, err = core.Start(core.Config{})
	assert.Error(t, err, "the file ring")
	assert.LessOrEqual(t, measure(t).descriptors, before.descriptors)

	room, files = 1, false
	rt, _ := start(t, core.Config{})
	on(t, rt.Cores()[0], func(task *core.Task) {
		r, w, err := fs.Pipe(task)
		require.NoError(t, err)
		for range 2 {
			assert.ErrorIs(t, await(task, r.Read(make([]byte, 1))), unix.ENOSPC)
			assert.ErrorIs(t, await(task, w.Write(make([]byte, 2<<20))), unix.ENOSPC)
			_, _ = r.Read(make([]byte, 2<<20)).Await(task)
		}
	})
}

func TestCoresStartTogetherOrNotAtAll(t *testing.T) {
	opened := 0
	defer useLevel(backend.Level{Name: "twice", Open: func(table *poll.Table, o ringdriver.Options) (poll.Driver, error) {
		opened++
		if opened > 2 {
			return nil, unix.EMFILE
		}
		return backend.Epoll.Open(table, o)
	}})()
	before := measure(t)
	_, err := core.Start(core.Config{Cores: 3})
	assert.ErrorContains(t, err, "RLIMIT_NOFILE")
	assert.LessOrEqual(t, measure(t).descriptors, before.descriptors)
}

func TestEnvironmentNamesTheDefaultBackend(t *testing.T) {
	t.Setenv("PERCORE_BACKEND", " EPoll ")
	rt, _ := start(t, core.Config{})
	assert.Equal(t, core.Epoll, rt.Backend().Name)
	assert.Equal(t, "it was asked for in PERCORE_BACKEND", rt.Backend().Reason)

	t.Setenv("PERCORE_BACKEND", "kqueue")
	_, err := core.Start(core.Config{})
	assert.ErrorContains(t, err, `in PERCORE_BACKEND: unknown backend "kqueue"`)
	start(t, core.Config{Backend: core.Epoll})
}

func TestBadConfigNamesTheField(t *testing.T) {
	for want, config := range map[string]core.Config{
		"Cores is -1":          {Cores: -1},
		"Cores is 1025":        {Cores: 1025},
		"Ring.Entries is 4097": {Ring: core.RingConfig{Entries: 4097}},
		"Buffers is 32769":     {Buffers: 32769},
		"BlockingThreads":      {BlockingThreads: -1},
		"DrainTimeout":         {DrainTimeout: -1},
		"only one core":        {Cores: 2, PauseClock: true},
		"CPU -5":               {Placement: core.OnCPUs(-5)},
		"names 0 CPUs":         {Placement: core.OnCPUs()},
	} {
		assert.ErrorContains(t, core.Run(t.Context(), config, succeed), want)
	}
}

func TestPinningConfinesTheCoreAndNothingElse(t *testing.T) {
	allowed, cpus, err := host.Affinity()
	require.NoError(t, err)
	cpu := cpus[len(cpus)-1]
	rt, _ := start(t, core.Config{Placement: core.OnCPUs(cpu)})
	if rt.Stats().Cores[0].CPU == -1 {
		t.Skip("this sandbox forbids pinning")
	}
	affinity := func(context.Context) (set unix.CPUSet, err error) {
		err = unix.SchedGetaffinity(0, &set)
		return set, err
	}
	on(t, rt.Cores()[0], func(task *core.Task) {
		own, _ := affinity(t.Context())
		assert.True(t, own.IsSet(cpu) && own.Count() == 1)
		others, _ := core.SpawnBlocking(task, affinity).Join().Await(task)
		assert.Equal(t, allowed, others)
	})
}

// useLevel gives level to the runtimes that the caller starts, until leave is called.
func useLevel(level backend.Level) (leave func()) { return world.Enter(&oneLevel{world.Real, level}) }

type oneLevel struct {
	world.World
	level backend.Level
}

func (w *oneLevel) Level() backend.Level { return w.level }
