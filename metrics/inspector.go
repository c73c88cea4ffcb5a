package metrics

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/snapshot"
)

const (
	// patience is how long a core has to list its tasks before it counts as stalled.
	patience     = 250 * time.Millisecond
	defaultLimit = 200
	// maxLooks bounds the snapshots in the making, each a copy of every task.
	maxLooks = 4
)

// NewInspector returns a handler that answers GET with a JSON snapshot of rt's
// cores, queues and tasks, for the clients that access admits. "percore top"
// expects it at /debug/percore.
//
// The parameter limit is the number of tasks listed: 200 by default, and at most
// 1000. The parameter sort chooses them: busy (the default), polls, name or id.
// Stalled tasks always come first. Of a core that does not answer in 250 ms,
// only the task that holds it is listed.
//
// Each request pauses the cores while they copy their tasks, and has them time
// polls for the next ten seconds. A fifth request at once gets 429.
func NewInspector(rt *core.Runtime, access Access) http.Handler {
	return Guard(access, inspector{rt, make(chan struct{}, maxLooks)})
}

type inspector struct {
	runtime *core.Runtime
	looks   chan struct{}
}

func (in inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the inspector answers only GET", http.StatusMethodNotAllowed)
		return
	}
	order, limit, err := parseQuery(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	select {
	case in.looks <- struct{}{}:
	default:
		w.Header().Set("Retry-After", "1")
		http.Error(w, fmt.Sprintf("%d snapshots are being taken already", maxLooks), http.StatusTooManyRequests)
		return
	}
	s := in.look(r.Context(), order, limit)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(s) // it fails only if the client has gone
}

func parseQuery(query url.Values) (snapshot.Order, int, error) {
	order := cmp.Or(snapshot.Order(query.Get("sort")), snapshot.ByBusy)
	if !slices.Contains([]snapshot.Order{snapshot.ByBusy, snapshot.ByPolls, snapshot.ByName, snapshot.ByID}, order) {
		return "", 0, errors.New("sort must be busy, polls, name or id")
	}
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultLimit)))
	if err != nil || limit < 1 || limit > snapshot.MaxRows {
		return "", 0, fmt.Errorf("limit must be a number from 1 to %d", snapshot.MaxRows)
	}
	return order, limit, nil
}

// look takes a snapshot and gives back the caller's place in in.looks, so that
// a client that reads slowly holds none.
func (in inspector) look(ctx context.Context, order snapshot.Order, limit int) snapshot.Snapshot {
	defer func() { <-in.looks }()
	// Counters first: Tasks waits for stalled cores, and the others run on meanwhile.
	now, stats := time.Now(), in.runtime.Stats()
	proxy := lookAtProxy(ctx, limit)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	tasks := in.runtime.Tasks(ctx)

	s := snapshot.Snapshot{
		Time: now, Backend: string(in.runtime.Backend().Name),
		BlockingRunning: stats.BlockingRunning, BlockingQueued: stats.BlockingQueued,
		Queues: []snapshot.Queue{}, Tasks: firstTasks(tasks, order, limit), Proxy: proxy,
	}
	for i, c := range stats.Cores {
		s.Cores = append(s.Cores, snapshot.Core{
			Index: i, CPU: c.CPU, Tasks: c.Tasks, Runnable: c.Runnable,
			Descriptors: c.Descriptors, BuffersInUse: c.BuffersInUse,
			Polls: c.Polls, Stalls: c.Stalls, KernelEntries: c.KernelEntries, Operations: c.Operations,
			Busy: c.Busy, Spinning: c.Spinning, Blocked: c.Blocked,
		})
		s.Queues = append(s.Queues, queuesByName(i, c.Queues)...)
	}
	s.TaskCount, s.QueueCount = len(tasks), len(s.Queues)
	for _, t := range tasks {
		if c := &s.Cores[t.Core]; t.State == core.Stalled {
			c.Stalled = true
			s.TaskCount += max(c.Tasks-1, 0) // those that it hides
		}
	}
	slices.SortStableFunc(s.Queues, func(a, b snapshot.Queue) int { return cmp.Compare(b.Busy, a.Busy) })
	s.Queues = s.Queues[:min(len(s.Queues), snapshot.MaxRows)]
	return s
}

// lookAtProxy returns nil unless the request has come to a proxy.
func lookAtProxy(ctx context.Context, limit int) *snapshot.Proxy {
	look := snapshot.ProxyFrom(ctx)
	if look == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p := look(ctx, limit)
	for i := range p.Listeners {
		l := &p.Listeners[i]
		l.Name = clip(l.Name)
	}
	for i := range p.Upstreams {
		u := &p.Upstreams[i]
		u.Listener, u.Route = clip(u.Listener), clip(u.Route)
	}
	for i := range p.Connections {
		c := &p.Connections[i]
		c.Listener, c.ServerName = clip(c.Listener), clip(c.ServerName)
	}
	return p
}

// firstTasks returns the first limit of tasks in the given order.
func firstTasks(tasks []core.TaskStats, order snapshot.Order, limit int) []snapshot.Task {
	all := make([]*snapshot.Task, len(tasks))
	for i, t := range tasks {
		all[i] = &snapshot.Task{
			Core: t.Core, ID: t.ID, Name: t.Name, Spawned: t.Spawned, Queue: t.Queue,
			State: t.State, Awaiting: t.Awaiting, Polls: t.Polls, Busy: t.Busy,
			WokenBy: t.WokenBy.String(), WokenByTask: t.WokenByTask,
		}
	}
	slices.SortFunc(all, order.Compare)
	first := make([]snapshot.Task, min(limit, len(all)))
	for i := range first {
		t := all[i]
		t.Name, t.Spawned, t.Queue, t.Awaiting = clip(t.Name), clip(t.Spawned), clip(t.Queue), clip(t.Awaiting)
		first[i] = *t
	}
	return first
}
