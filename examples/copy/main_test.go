package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/fs"
)

func TestCopyIsExact(t *testing.T) {
	data := make([]byte, 1<<20+123)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, direct := range []bool{false, true} {
		t.Run(fmt.Sprint("direct=", direct), func(t *testing.T) {
			coretest.Run(t, func(t *testing.T, task *core.Task) {
				dir := t.TempDir()
				for _, size := range []int{len(data), 1 << 20, 1, 0} {
					require.NoError(t, os.WriteFile(dir+"/from", data[:size], 0o600))
					err := copyFile(task, dir+"/from", dir+"/to", direct)
					if errors.Is(err, fs.ErrNoDirect) {
						t.Skip(err)
					}
					require.NoError(t, err)
					got, err := os.ReadFile(dir + "/to")
					require.NoError(t, err)
					require.True(t, bytes.Equal(data[:size], got), "%d bytes", size)
				}
			})
		})
	}
}

func TestRefusedCopyLeavesTheDestination(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(dir+"/to", []byte("precious"), 0o600))
		require.ErrorContains(t, copyFile(task, dir+"/./to", dir+"/to", false), "same file")
		require.ErrorContains(t, copyFile(task, dir, dir+"/to", false), "not a regular file")
		require.ErrorIs(t, copyFile(task, dir+"/missing", dir+"/to", false), fs.ErrNotExist)
		got, err := os.ReadFile(dir + "/to")
		require.NoError(t, err)
		require.Equal(t, "precious", string(got))
	})
}
