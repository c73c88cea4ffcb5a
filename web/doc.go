// Package web is HTTP on the core: a [Server], a [Client] and a [ReverseProxy].
//
// A [Handler] takes a task and awaits, as any code on a core does. [Standard]
// runs a handler of net/http instead, on a goroutine. A [Mux] routes to either.
//
// # Lifetimes
//
// A [Request], [Response], [ResponseWriter] or [Header] is a small value that
// refers to memory which is reused. It is valid until its handler returns, or a
// client's Response is closed, and any later use panics. No method returns a
// slice of that memory: strings are copies and may be kept, and the methods
// named Append copy without allocating.
package web
