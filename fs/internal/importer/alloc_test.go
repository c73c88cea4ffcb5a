// These tests stand alone because the compiler knows that AwaitFunc keeps no
// pointer only in packages that instantiate it themselves. Most programs do not,
// so nothing here may use package future.
package importer_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/fs"
)

func TestAwaitAllocatesNothingInAnImportingPackage(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		r, w, err := fs.Pipe(task)
		require.NoError(t, err)
		defer r.Close()
		defer w.Close()
		var mu coop.Mutex
		var notify coop.Notify
		p := make([]byte, 1)
		for name, step := range map[string]func(){
			"pipe":   func() { _, _ = w.Write(p).Await(task); _, err = r.Read(p).Await(task) },
			"mutex":  func() { _, err = mu.Lock().Await(task); mu.Unlock() },
			"notify": func() { notify.NotifyOne(); _, err = notify.Wait().Await(task) },
		} {
			assert.Zero(t, testing.AllocsPerRun(100, step), name)
			assert.NoError(t, err, name)
		}
	})
}
