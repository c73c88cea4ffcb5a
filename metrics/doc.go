// Package metrics shows a running [core.Runtime] from outside.
//
// [NewCollector] gives its counters to Prometheus. [NewInspector] serves its
// cores, queues and tasks as JSON, which "percore top" displays. Both answer
// while a core is stalled, provided that they are served by the standard
// net/http on ordinary goroutines, never from a task.
package metrics
