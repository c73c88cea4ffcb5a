package metrics_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/snapshot"
	"github.com/percore/percore/metrics"
)

func ask(inspector http.Handler, method, query string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	inspector.ServeHTTP(response, httptest.NewRequest(method, "/?"+query, nil))
	return response
}

func inspect(t require.TestingT, rt *core.Runtime, query string) (s snapshot.Snapshot) {
	response := ask(metrics.NewInspector(rt, metrics.Anyone), "GET", query)
	require.Equal(t, http.StatusOK, response.Code)
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &s))
	return s
}

func names(s snapshot.Snapshot) (names []string) {
	for _, task := range s.Tasks {
		names = append(names, task.Name)
	}
	return names
}

// work keeps its core for a millisecond at a time.
func work(task *core.Task) error {
	for {
		time.Sleep(time.Millisecond) //percore:ok the test means to hold the core
		if _, err := core.Sleep(5 * time.Millisecond).Await(task); err != nil {
			return err
		}
	}
}

func TestInspectorAnswersDuringAStallWithTheCulpritFirst(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt := start(t, core.Config{Cores: 2, Backend: backend})
		rt.Cores()[0].Go(sleep).SetName("sleeper")
		rt.Cores()[0].Go(work).SetName("worker")
		stall(t, rt.Cores()[1])
		eventually(t, func(t *assert.CollectT) {
			s := inspect(t, rt, "")
			require.Equal(t, []string{"hog", "worker", "sleeper"}, names(s))
			assert.EqualValues(t, backend, s.Backend)
			assert.False(t, s.Cores[0].Stalled)
			assert.True(t, s.Cores[1].Stalled)
			assert.Equal(t, core.Stalled, s.Tasks[0].State)
			assert.Contains(t, s.Tasks[0].Spawned, "collector_test.go:")
			assert.Positive(t, s.Tasks[1].Busy)
			assert.Equal(t, "timer", s.Tasks[1].WokenBy)
			assert.Equal(t, "a timer", s.Tasks[2].Awaiting)
		})
	})
}

func TestSortChoosesAmongAllTasks(t *testing.T) {
	rt := start(t, core.Config{Cores: 1})
	on(t, rt.Cores()[0], func(task *core.Task) {
		task.Go(sleep).SetName("oldest")
		task.Go(work).SetName("worker")
		task.Go(sleep).SetName("aardvark")
	})
	for order, first := range map[string]string{"id": "oldest", "polls": "worker", "busy": "worker", "name": "aardvark"} {
		eventually(t, func(t *assert.CollectT) {
			s := inspect(t, rt, "limit=1&sort="+order)
			assert.Equal(t, []string{first}, names(s), order)
			assert.Equal(t, 3, s.TaskCount)
		})
	}
}

func TestSnapshotStaysSmallWithManyTasksAndQueues(t *testing.T) {
	tasks := 100_000
	if testing.Short() {
		tasks = 3000
	}
	const queues = 1200
	rt := start(t, core.Config{Cores: 2})
	long := strings.Repeat("é", 5000)
	on(t, rt.Cores()[0], func(task *core.Task) {
		for range tasks {
			core.Spawn(task, core.Sleep(time.Hour)).SetName("x" + long[:400])
		}
		task.Go(work).SetName(long)
	})
	on(t, rt.Cores()[1], func(task *core.Task) {
		for i := range queues {
			task.Core().NewQueue(core.QueueConfig{Name: time.Duration(i).String() + long})
		}
	})
	eventually(t, func(t *assert.CollectT) {
		response := ask(metrics.NewInspector(rt, metrics.Anyone), "GET", "limit=1000&sort=polls")
		assert.Less(t, response.Body.Len(), 1<<20)
		var s snapshot.Snapshot
		require.NoError(t, json.Unmarshal(response.Body.Bytes(), &s))
		require.Equal(t, []int{1000, tasks + 1, 1000, queues + 2}, []int{len(s.Tasks), s.TaskCount, len(s.Queues), s.QueueCount})
		assert.Equal(t, long[:200]+"…", s.Tasks[0].Name)
	})
}

func TestInspectorRefusesBadRequestsWithTheCause(t *testing.T) {
	inspector := metrics.NewInspector(start(t, core.Config{Cores: 1}), metrics.Anyone)
	for query, cause := range map[string]string{
		"limit=0": "1 to 1000", "limit=1001": "1 to 1000", "limit=many": "1 to 1000", "sort=size": "busy, polls, name or id",
	} {
		response := ask(inspector, "GET", query)
		assert.Equal(t, http.StatusBadRequest, response.Code, query)
		assert.Contains(t, response.Body.String(), cause, query)
	}
	assert.Equal(t, http.StatusMethodNotAllowed, ask(inspector, "POST", "").Code)
}

func TestInspectorRefusesACrowdAndRecovers(t *testing.T) {
	rt := start(t, core.Config{Cores: 1})
	stall(t, rt.Cores()[0]) // so that every look takes a while
	inspector := metrics.NewInspector(rt, metrics.Anyone)
	eventually(t, func(t *assert.CollectT) {
		var (
			crowd   sync.WaitGroup
			refused atomic.Int32
		)
		for range 10 {
			crowd.Go(func() {
				if ask(inspector, "GET", "").Code == http.StatusTooManyRequests {
					refused.Add(1)
				}
			})
		}
		crowd.Wait()
		assert.EqualValues(t, 6, refused.Load())
	})
	assert.Equal(t, http.StatusOK, ask(inspector, "GET", "").Code)
}

func TestStoppedRuntimeCanStillBeLookedAt(t *testing.T) {
	rt := start(t, core.Config{Cores: 1})
	require.NoError(t, rt.Shutdown(t.Context()))
	s := inspect(t, rt, "")
	assert.Len(t, s.Cores, 1)
	assert.Empty(t, s.Tasks)
	assert.Contains(t, scrape(rt), "percore_cores 1\n")
}
