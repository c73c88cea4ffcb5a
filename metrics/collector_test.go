package metrics_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/metrics"
)

func start(t *testing.T, config core.Config) *core.Runtime {
	config.Logger, config.AbortTimeout = slog.New(slog.DiscardHandler), time.Minute
	rt, err := core.Start(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, rt.Shutdown(t.Context())) })
	return rt
}

// on runs body on c and waits for it.
func on(t *testing.T, c *core.Core, body func(task *core.Task)) {
	_, err := future.BlockOn(context.Background(), c.Go(func(task *core.Task) error {
		body(task)
		return nil
	}).Join())
	require.NoError(t, err)
}

func sleep(task *core.Task) error {
	_, err := core.Sleep(time.Hour).Await(task)
	return err
}

// stall holds c with a task called "hog" until the test ends.
func stall(t *testing.T, c *core.Core) {
	holding := make(chan struct{})
	c.Go(func(task *core.Task) error {
		task.SetName("hog")
		close(holding)
		<-t.Context().Done() //percore:ok the test means to hold the core
		return nil
	})
	<-holding
}

func eventually(t *testing.T, check func(t *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Minute, 10*time.Millisecond)
}

func scrape(rt *core.Runtime) string {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.NewCollector(rt))
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest("GET", "/", nil))
	return response.Body.String()
}

func expectSeries(t *testing.T, rt *core.Runtime, series ...string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) { assert.Subset(t, strings.Split(scrape(rt), "\n"), series) })
}

func TestNamesFollowPrometheusConventions(t *testing.T) {
	problems, err := testutil.CollectAndLint(metrics.NewCollector(start(t, core.Config{Cores: 2})))
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestScrapeReportsEachCore(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt := start(t, core.Config{Cores: 2, Backend: backend})
		on(t, rt.Cores()[1], func(task *core.Task) {
			for range 3 {
				task.Go(sleep)
			}
			core.SpawnBlocking(task, func(ctx context.Context) (int, error) {
				<-ctx.Done()
				return 0, nil
			})
		})
		expectSeries(t, rt,
			fmt.Sprintf(`percore_backend_info{backend="%s"} 1`, backend),
			`percore_cores 2`,
			`percore_blocking_jobs_running 1`,
			`percore_blocking_jobs_queued 0`,
			`percore_core_tasks{core="0"} 0`,
			`percore_core_tasks{core="1"} 4`,
			`percore_core_runnable_tasks{core="1"} 0`,
			`percore_core_tasks_spawned_total{core="1"} 5`,
			`percore_core_wakes_total{core="1",source="timer"} 0`,
			`percore_queue_tasks{core="1",queue="default"} 4`)
	})
}

func TestQueuesOfOneNameAreAddedUpWhateverTheName(t *testing.T) {
	rt := start(t, core.Config{Cores: 1})
	long := strings.Repeat("x", 200)
	on(t, rt.Cores()[0], func(task *core.Task) {
		for _, name := range []string{"twin", "twin", "default", "", "bad\xff", "bad\xfe", "a\"\nb", long + "1", long + "2"} {
			task.Core().NewQueue(core.QueueConfig{Name: name, Shares: 7}).Go(sleep)
		}
	})
	expectSeries(t, rt,
		`percore_queue_tasks{core="0",queue="twin"} 2`,
		`percore_queue_shares{core="0",queue="default"} 107`,
		`percore_queue_tasks{core="0",queue=""} 1`,
		`percore_queue_tasks{core="0",queue="bad`+"\uFFFD"+`"} 2`,
		`percore_queue_tasks{core="0",queue="a\"\nb"} 1`,
		`percore_queue_polls_total{core="0",queue="`+long+`…"} 2`)
}

func TestScrapeCountsAStallWhileItLasts(t *testing.T) {
	rt := start(t, core.Config{Cores: 1})
	stall(t, rt.Cores()[0])
	expectSeries(t, rt, `percore_core_stalls_total{core="0"} 1`)
}

func TestManualListsEveryMetric(t *testing.T) {
	if testing.Short() {
		t.Skip("reads a file of the repository")
	}
	manual, err := os.ReadFile("../docs/observability.md")
	require.NoError(t, err)
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(start(t, core.Config{Cores: 1})))
	eventually(t, func(t *assert.CollectT) {
		families, err := registry.Gather()
		require.NoError(t, err)
		assert.Equal(t, strings.Count(string(manual), "`percore_"), len(families))
		for _, family := range families {
			assert.Contains(t, string(manual), "`"+family.GetName()+"`")
		}
	})
}
