// Package sim runs percore programs, unchanged, on simulated hosts inside a test.
//
// A scenario names its hosts and starts a main function on each:
//
//	sim.Run(t, sim.Config{Faults: sim.AllFaults}, func(s *sim.Sim) {
//		s.Host("db", 2).Serve(func(ctx context.Context) error {
//			return core.Run(ctx, core.Config{}, serve)
//		})
//		s.Host("app", 1).Start(func(ctx context.Context) error {
//			return core.Run(ctx, core.Config{}, client) // dials "db:5432"
//		})
//	})
//
// The network, the disks, the name service and the clock are simulated, and one
// core or thread runs at a time. A seed chooses their order and the faults, so a
// run can be repeated. [Run] tries many seeds, and shrinks the first that fails to
// the fewest faults that it can.
//
// Each run is a [testing/synctest] bubble, so packages time and context keep the
// simulated time, which starts at midnight UTC on 2000-01-01. What does not go
// through percore is not simulated: the sockets and files of packages net and os,
// signals, other sources of chance, and the order in which the program's own
// goroutines run. docs/sim.md has the details.
package sim
