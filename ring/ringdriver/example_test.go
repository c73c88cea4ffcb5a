package ringdriver_test

import (
	"fmt"
	"runtime"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/ring/ringdriver"
)

func ExampleOpenFull() {
	runtime.LockOSThread() // the ring has a single issuer
	defer runtime.UnlockOSThread()
	d, err := ringdriver.OpenFull(new(poll.Table), ringdriver.Options{Entries: 8, Buffers: 8})
	if err == nil { // the kernel may be old, or refuse
		defer d.Close()
	}
	fmt.Println(err != nil || d.Runs(poll.Send))
	// Output: true
}
