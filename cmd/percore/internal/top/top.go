// Package top shows a running program's cores, queues and tasks in a terminal, and
// a proxy's listeners, upstreams and connections, from the snapshots that its
// inspector serves.
//
// Everything that the inspector says is untrusted text, and passes through
// printable on its way out.
package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/percore/percore/internal/snapshot"
)

const (
	// interval is the time between two snapshots.
	interval = time.Second
	// printedRows is the most tasks, and the most connections, that Print lists.
	printedRows = 100
)

// Watch shows target on the process's terminal until the user quits. While the
// target cannot be reached, it says so and keeps trying.
func Watch(ctx context.Context, target Target) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fetch := func(order snapshot.Order) (*snapshot.Snapshot, error) { return target.fetch(ctx, order) }
	_, err := tea.NewProgram(newScreen(target.String(), fetch), tea.WithContext(ctx)).Run()
	if errors.Is(err, tea.ErrInterrupted) {
		return nil
	}
	return err
}

// Print writes one view of target to w, as plain text. It takes two snapshots
// a second apart, since rates need both and tasks are timed only after the first.
func Print(ctx context.Context, w io.Writer, target Target) error {
	var f frame
	for _, delay := range []time.Duration{0, interval} {
		select {
		case <-time.After(delay):
		case <-ctx.Done(): // and fetch says so
		}
		s, err := target.fetch(ctx, snapshot.ByBusy)
		if err != nil {
			return fmt.Errorf("cannot inspect %v: %s", target, printable(err.Error()))
		}
		f = frame{f.now, *s}
	}
	lines := []line{f.summary()}
	if l, stalled := f.stalls(); stalled {
		lines = append(lines, l)
	}
	section := func(columns []column, rows []row, total int) {
		lines = append(append(lines, line{}), table(columns, rows, math.MaxInt32)...)
		if total > len(rows) {
			lines = append(lines, more(total-len(rows)))
		}
	}
	if p := f.now.Proxy; p != nil {
		connections := f.connectionRows()
		section(listenerColumns, f.listenerRows(), p.ListenerCount)
		section(upstreamColumns, f.upstreamRows(), p.UpstreamCount)
		section(connectionColumns, connections[:min(len(connections), printedRows)], p.ConnectionCount)
	}
	tasks := f.taskRows(snapshot.ByBusy)
	section(coreColumns, f.coreRows(), len(f.now.Cores))
	section(queueColumns, f.queueRows(), f.now.QueueCount)
	section(taskColumns, tasks[:min(len(tasks), printedRows)], f.now.TaskCount)

	var b strings.Builder
	for _, l := range lines {
		b.WriteString(printable(l.text) + "\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func more(n int) line { return line{fmt.Sprintf("… and %d more", n), faint} }
