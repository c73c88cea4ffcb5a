package fs_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/internal/testkit/contract"
)

func TestReadersNeverSeeHalfAReplacement(t *testing.T) {
	versions := [][]byte{noise(200_000), noise(100_001)}
	contract.Run(t, func(t *testing.T, task *core.Task) {
		name := tempFile(t, versions[0])
		old, err := contract.World(t).OpenFile(name, os.O_RDONLY, 0)
		require.NoError(t, err)
		require.NoError(t, errors.Join(old.Chmod(0o666), old.Close()))
		replacer := task.Go(func(task *core.Task) error {
			for i := range contract.Rounds(t, 20) {
				must(t, task, fs.ReplaceFile(name, versions[i%2], 0o600))
			}
			return nil
		})
		for !replacer.Finished() {
			got := must(t, task, fs.ReadFile(name))
			require.True(t, bytes.Equal(got, versions[0]) || bytes.Equal(got, versions[1]))
		}
		requireContents(t, name, versions[1])
		require.Equal(t, fs.FileMode(0o666), must(t, task, fs.Stat(name)).Mode())
		require.Len(t, must(t, task, fs.ReadDir(filepath.Dir(name))), 1)
	})
}

func TestUnfinishedReplacementLeavesNothing(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		name, want := tempName(t), []byte("old")
		must(t, task, fs.ReplaceFile(name, want, 0o600))
		replace := start(t, task, fs.ReplaceFile(name, []byte("new"), 0o600))
		replace.Cancel()
		if err := errorOf(task, replace); err == nil {
			want = []byte("new")
		} else {
			require.ErrorIs(t, err, context.Canceled)
		}
		requireContents(t, name, want)

		must(t, task, fs.Mkdir(name+".d", 0o700))
		require.ErrorContains(t, errorOf(task, fs.ReplaceFile(name+".d", nil, 0o600)), "replace "+name+".d")
		require.ErrorIs(t, errorOf(task, fs.ReplaceFile(name+".missing/x", nil, 0o600)), fs.ErrNotExist)
		require.Len(t, must(t, task, fs.ReadDir(filepath.Dir(name))), 2)
	})
}
