package world

import (
	"log/slog"
	"time"
)

// A Stepper is a World that turns the cores of its runtimes itself. They then have
// no thread, do not spin or sleep, are not watched for stalls and leave GOMAXPROCS
// alone. It must also be a backend.Provider, and must let only one of its threads
// and cores run at a time.
type Stepper interface {
	World

	// CPUs returns the number of cores of a runtime that does not say.
	CPUs() int

	// AddCore is given each core as its runtime starts, in order of index, just
	// after the core's driver was opened.
	AddCore(c Core)

	// Pick returns the index of the task to poll next. There is at least one, and
	// the first is what a real core would take. It must not keep the slice.
	Pick(runnable []Task) int

	// Rouse says that a core has been given work between two of its turns. Any
	// goroutine may call it.
	Rouse()

	// Logger returns the logger of a runtime that does not name one.
	Logger() *slog.Logger

	// Leak is told, during a turn, of the tasks that a program left running when its
	// mains returned, or else of the descriptors that its core is about to close for it.
	Leak(tasks []Task, descriptors int)
}

// A Core is a core as its Stepper sees it. Its methods must be called between
// turns, on goroutines that are not locked to a thread.
type Core interface {
	// Turn takes wake-ups, fires timers, polls tasks, and polls the driver without
	// waiting. It reports false once the core has stopped and released all it had.
	Turn() (alive bool)

	// Due says when Turn has work, other than what the driver has to deliver: now,
	// after a wait for the next timer, or never if the wait is Forever. Any other
	// core or thread that runs may change the answer.
	Due() (wait time.Duration)

	// Current reports whether the caller, who may be any goroutine, is the core.
	Current() bool

	// Tasks returns the tasks that have not ended, oldest first.
	Tasks() []Task

	// Abandon stops the core at once. Its tasks' deferred calls run, and its
	// descriptors are closed, so a World that feigns a crash first goes deaf.
	Abandon()
}

// A Task is a task as its Stepper sees it.
type Task interface {
	// ID counts up from one on each core.
	ID() uint64
	// String gives its name, and the file and line that spawned it.
	String() string
	// Awaiting says what it waits for, and is empty if it is runnable.
	Awaiting() string
	// Background reports whether a drain would not wait for it.
	Background() bool
}
