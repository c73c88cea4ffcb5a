package reactor

import (
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

// A FileOp is a file operation that runs on the driver or on a worker. Its owner
// fills in Op, apart from Op.Owner, and submits it. It cannot be cancelled, and
// may be Reset and used again once it is Done.
//
// Only some drivers honour Fixed, so Iov must describe the same memory as Buf.
type FileOp struct {
	poll.Op
	// OnDone is called, on the core, when the operation is Done.
	OnDone func()

	call func(*poll.Op, world.World)
	job  job
}

// Submit starts op on the driver if that can run it, and else on a worker.
func (r *Reactor) Submit(op *FileOp) {
	if !r.Driver.Runs(op.Code) {
		r.SubmitCall(op, (*poll.Op).Perform)
		return
	}
	r.outstanding++
	op.Done = false
	op.job.home, op.Owner = r, (*driverDone)(op)
	r.Driver.Submit(&op.Op)
}

// SubmitCall starts op on a worker, which performs it with call.
func (r *Reactor) SubmitCall(op *FileOp, call func(*poll.Op, world.World)) {
	r.CountCall()
	op.Done = false
	op.call, op.job.owner = call, op
	r.offload(&op.job)
}

func (op *FileOp) perform() { op.call(&op.Op, op.job.home.World) }

func (op *FileOp) done() {
	if p := op.job.panicked; p != nil {
		panic(p) // the runtime's own fault; Op would pass for a success
	}
	op.Done = true
	op.OnDone()
}

// driverDone is how a driver, which knows only wakers, reports a FileOp.
type driverDone FileOp

func (op *driverDone) Completed() {
	op.job.home.outstanding--
	op.OnDone()
}
