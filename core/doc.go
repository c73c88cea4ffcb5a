// Package core is percore's runtime: cores, tasks and timers.
//
// A core is one OS thread with its own kernel queue, run queue, timers and
// buffers. A task is a future that a core polls. It never leaves the core on
// which it started, so tasks of one core share data without locks, and sockets
// and files belong to the core that opened them.
//
// [Run] starts a runtime and runs a function once on every core. That function
// gets a [Task], with which it awaits futures and starts more tasks.
//
// # Never block a core
//
// A task keeps its core until it awaits. One that blocks on a Go channel, a
// mutex, time.Sleep or the standard net and os packages stops every task of
// that core. The runtime logs a long block, and short ones that add up. Give
// such calls to [Blocking], and call [Task.YieldIfNeeded] in long computations.
// Holding [runtime.LockOSThread] across an Await is fatal.
//
// # Stopping
//
// A runtime stops in two phases. While it is [Draining], tasks run as before
// and should finish what they have in hand; background tasks are not waited for.
// Then it is [Aborting]: every Await returns an error matching
// [context.Canceled], so tasks unwind through their ordinary error paths and
// their defers run.
package core
