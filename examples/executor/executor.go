package main

import (
	"errors"
	"sync/atomic"

	"github.com/percore/percore/future"
)

// An executor polls its tasks on one goroutine, each only when it has been woken.
type executor struct{ tasks []*task }

// A task is a future together with its waker.
type task struct {
	future future.Future[struct{}] // nil once ready
	queue  chan<- *task
	queued atomic.Bool
}

// Wake implements future.Waker. It never blocks, since the queue has room for
// every task and holds none twice.
func (t *task) Wake() {
	if !t.queued.Swap(true) {
		t.queue <- t
	}
}

// spawn adds a task. It must be called before run.
func (e *executor) spawn(f future.Future[struct{}]) { e.tasks = append(e.tasks, &task{future: f}) }

// run polls the tasks until all are ready, and returns their errors.
func (e *executor) run() (err error) {
	queue := make(chan *task, len(e.tasks))
	for _, t := range e.tasks {
		t.queue = queue
		t.Wake()
	}
	for left := len(e.tasks); left > 0; {
		t := <-queue
		if t.future == nil {
			continue // a waker may outlive its future
		}
		t.queued.Store(false) // before the poll, so that a wake during it leads to another
		if p := t.future.Poll(future.NewContext(t, nil)); p.Ready {
			t.future, err = nil, errors.Join(err, p.Err)
			left--
		}
	}
	return err
}
