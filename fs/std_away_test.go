package fs_test

import (
	"context"
	iofs "io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/fs"
)

func TestStdOnAGoroutineFailsAndNamesTheRemedy(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a"), []byte("text"), 0o600))
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		file, err := fs.Open(filepath.Join(dir, "a")).Await(task)
		require.NoError(t, err)
		std, tree := file.Std(task), fs.DirFS(task, dir)
		second := func(_ any, err error) error { return err }
		_, err = core.Blocking(func(context.Context) (struct{}, error) {
			p := make([]byte, 1)
			for _, err := range []error{
				second(std.Read(p)), second(std.Write(p)), second(std.ReadAt(p, 0)), second(std.WriteAt(p, 0)),
				second(std.Seek(0, 0)), second(std.Stat()), second(std.ReadDir(0)),
				second(tree.Open("a")), second(iofs.Stat(tree, "a")), second(iofs.ReadDir(tree, ".")),
			} {
				assert.ErrorContains(t, err, "needs package os")
			}
			return struct{}{}, std.Close()
		}).Await(task)
		require.NoError(t, err)
	})
}
