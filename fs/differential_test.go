package fs_test

import (
	"bytes"
	"fmt"
	"io"
	iofs "io/fs"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/internal/testkit/contract"
)

// twins does everything twice: with package os in one directory, and with
// package fs in another.
type twins struct {
	t            *testing.T
	task         *core.Task
	random       *rand.Rand
	osDir, fsDir string
	files        []twinFile
	history      []string
}

type twinFile struct {
	os *os.File
	fs *fs.File
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func outcome[T any](value T, err error) string {
	var text string
	switch v := any(value).(type) {
	case struct{}:
	case fs.FileInfo:
		text = fmt.Sprint(v.Name(), v.Mode())
		if v.Mode().IsRegular() {
			text += fmt.Sprint(" ", v.Size())
		}
	case *os.File, *fs.File:
	default:
		text = fmt.Sprint(v)
	}
	return fmt.Sprintf("%s, %T %[2]v", text, err)
}

func only(err error) string { return outcome(struct{}{}, err) }

func (w *twins) same(what, want, got string) {
	w.t.Helper()
	want, got = strings.ReplaceAll(want, w.osDir, ""), strings.ReplaceAll(got, w.fsDir, "")
	w.history = append(w.history, what)
	require.Equal(w.t, want, got, "after %q", w.history[max(len(w.history)-20, 0):])
}

func (w *twins) name() (name, osName, fsName string) {
	name = pick(w.random, "/a", "/a", "/b", "/b", "/c", "/d", "/d/a", "/d/e", "/d/e/a", "/a/", "/nul\x00", "/"+strings.Repeat("n", 300))
	return name, w.osDir + name, w.fsDir + name
}

func (w *twins) stepOnName() {
	a, r := w.task, w.random
	name, x, y := w.name()
	other, x2, y2 := w.name()
	perm := pick[fs.FileMode](r, 0o600, 0o644, 0o755, 0o400, 0o700|os.ModeSticky)
	if contract.Simulated(w.t) {
		perm |= 0o200 // the simulator enforces no permissions
	}
	switch r.IntN(17) {
	case 0:
		w.same("rename "+name+" "+other, only(os.Rename(x, x2)), outcome(fs.Rename(y, y2).Await(a)))
	case 1, 2:
		w.same("remove "+name, only(os.Remove(x)), outcome(fs.Remove(y).Await(a)))
	case 3:
		w.same("mkdir "+name, only(os.Mkdir(x, 0o750)), outcome(fs.Mkdir(y, 0o750).Await(a)))
	case 4:
		w.same("mkdirall "+name, only(os.MkdirAll(x, 0o700)), outcome(fs.MkdirAll(y, 0o700).Await(a)))
	case 5:
		w.same("link "+name+" "+other, only(os.Link(x, x2)), outcome(fs.Link(y, y2).Await(a)))
	case 6:
		w.same("symlink "+name+" "+other, only(os.Symlink(name[1:], x2)), outcome(fs.Symlink(name[1:], y2).Await(a)))
	case 7:
		w.same("readlink "+name, outcome(os.Readlink(x)), outcome(fs.Readlink(y).Await(a)))
		w.same("readdir "+name, outcome(os.ReadDir(x)), outcome(fs.ReadDir(y).Await(a)))
	case 8:
		w.same("stat "+name, outcome(os.Stat(x)), outcome(fs.Stat(y).Await(a)))
		w.same("lstat "+name, outcome(os.Lstat(x)), outcome(fs.Lstat(y).Await(a)))
	case 9:
		w.same("readfile "+name, outcome(os.ReadFile(x)), outcome(fs.ReadFile(y).Await(a)))
	case 10:
		data := noise(r.IntN(300))
		w.same("writefile "+name, only(os.WriteFile(x, data, perm)), outcome(fs.WriteFile(y, data, perm).Await(a)))
	default:
		flag := pick(r, fs.O_RDONLY, fs.O_WRONLY, fs.O_RDWR, fs.O_RDWR) | pick(r, 0, fs.O_CREATE, fs.O_CREATE, fs.O_CREATE|fs.O_EXCL) |
			pick(r, 0, 0, 0, fs.O_TRUNC, fs.O_APPEND)
		osFile, osErr := os.OpenFile(x, flag, perm)
		fsFile, fsErr := fs.OpenFile(y, flag, perm).Await(a)
		w.same(fmt.Sprintf("open %s %#o", name, flag), only(osErr), only(fsErr))
		if osErr == nil {
			w.files = append(w.files, twinFile{osFile, fsFile})
		}
	}
}

// split cuts p into a few parts, some of them empty.
func split(r *rand.Rand, p []byte) (parts [][]byte) {
	for range r.IntN(4) {
		n := r.IntN(len(p) + 1)
		parts, p = append(parts, p[:n], nil), p[n:]
	}
	return append(parts, p)
}

func (w *twins) stepOnFile() {
	a, r := w.task, w.random
	i := max(len(w.files)-1-r.IntN(4), 0)
	x, y := w.files[i].os, w.files[i].fs
	size := pick(r, 0, 1, r.IntN(100), r.IntN(9000))
	offset := pick(r, 0, -1, r.Int64N(100), r.Int64N(100), r.Int64N(9000))
	p, q := noise(size), noise(size)
	what := func(verb string) string { return fmt.Sprintf("%s #%d %d@%d", verb, i, size, offset) }
	switch r.IntN(26) {
	case 0, 1, 2:
		w.same(what("read"), outcome(x.Read(p)), outcome(y.Read(q).Await(a)))
	case 3, 4:
		w.same(what("readv"), outcome(x.Read(p)), outcome(y.ReadVector(split(r, q)).Await(a)))
	case 5, 6:
		w.same(what("write"), outcome(x.Write(p)), outcome(y.Write(q).Await(a)))
	case 7, 8:
		w.same(what("writev"), outcome(x.Write(p)), outcome(y.WriteVector(split(r, q)).Await(a)))
	case 9, 10:
		offset = pick(r, offset, offset, offset, math.MaxInt64)
		w.same(what("readat"), outcome(x.ReadAt(p, offset)), outcome(y.ReadAt(q, offset).Await(a)))
	case 11, 12:
		w.same(what("readvat"), outcome(x.ReadAt(p, offset)), outcome(y.ReadVectorAt(split(r, q), offset).Await(a)))
	case 13, 14:
		w.same(what("writeat"), outcome(x.WriteAt(p, offset)), outcome(y.WriteAt(q, offset).Await(a)))
	case 15, 16:
		w.same(what("writevat"), outcome(x.WriteAt(p, offset)), outcome(y.WriteVectorAt(split(r, q), offset).Await(a)))
	case 17, 18, 19:
		whence := pick(r, io.SeekStart, io.SeekCurrent, io.SeekCurrent, io.SeekEnd, 99)
		if info, err := x.Stat(); err == nil && info.IsDir() {
			return // its positions are the file system's own
		}
		w.same(what(fmt.Sprint("seek ", whence)), outcome(x.Seek(offset, whence)), outcome(y.SeekTo(offset, whence).Await(a)))
	case 20:
		w.same(what("truncate"), only(x.Truncate(offset)), outcome(y.Truncate(offset).Await(a)))
	case 21, 22:
		w.same(what("stat"), outcome(x.Stat()), outcome(y.Stat().Await(a)))
	case 23:
		err := os.ErrClosed
		if _, statErr := x.Stat(); statErr == nil {
			err = unix.Fallocate(int(x.Fd()), 0, offset, int64(size))
		}
		if err != nil {
			err = &fs.PathError{Op: "allocate", Path: x.Name(), Err: err}
		}
		w.same(what("allocate"), only(err), outcome(y.Allocate(offset, int64(size)).Await(a)))
	case 24:
		if r.IntN(8) == 0 {
			w.same(what("sync"), only(x.Sync()), outcome(pick(r, y.Sync, y.SyncData)().Await(a)))
		}
	case 25:
		w.same(what("close"), only(x.Close()), outcome(y.Close().Await(a)))
	}
	require.True(w.t, bytes.Equal(p, q), "the buffers differ after %s", what("the last step"))
}

func tree(t *testing.T, root iofs.FS) (lines []string) {
	require.NoError(t, iofs.WalkDir(root, ".", func(name string, entry fs.DirEntry, _ error) error {
		if name != "." {
			lines = append(lines, name+outcome(entry.Info())+outcome(iofs.ReadFile(root, name)))
		}
		return nil
	}))
	return lines
}

func TestRandomProgramsBehaveAsWithPackageOS(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for seed := range uint64(contract.Rounds(t, 20)) {
			w := &twins{t: t, task: task, random: rand.New(rand.NewPCG(seed, 0)), osDir: t.TempDir(), fsDir: contract.TempDir(t)}
			w.history = []string{fmt.Sprint("seed ", seed)}
			for range 300 {
				if len(w.files) > 0 && w.random.IntN(4) > 0 {
					w.stepOnFile()
				} else {
					w.stepOnName()
				}
			}
			for _, f := range w.files {
				w.same("close", only(f.os.Close()), outcome(f.fs.Close().Await(task)))
			}
			w.same("tree", fmt.Sprint(tree(t, os.DirFS(w.osDir))), fmt.Sprint(tree(t, fs.DirFS(task, w.fsDir))))
		}
	})
}

func TestDirFSIsAFileSystem(t *testing.T) {
	reference := t.TempDir()
	require.NoError(t, os.WriteFile(reference+"/empty", nil, 0o644))
	contract.Run(t, func(t *testing.T, task *core.Task) {
		w, dir := contract.World(t), contract.TempDir(t)
		for _, name := range []string{"a/b", "hollow"} {
			require.NoError(t, w.MkdirAll(dir+"/"+name, 0o755))
		}
		for name, data := range map[string][]byte{"empty": nil, "a/b/c.txt": []byte("hello"), "a/noise": noise(100)} {
			require.NoError(t, w.WriteFile(dir+"/"+name, data, 0o644))
		}
		require.NoError(t, w.Symlink("a/noise", dir+"/link"))
		view := fs.DirFS(task, dir)
		require.NoError(t, fstest.TestFS(view, "empty", "a/b/c.txt", "a/noise", "hollow", "link"))
		for _, name := range []string{"missing", "../x", "/a", "empty/x"} {
			_, want := os.DirFS(reference).Open(name)
			_, got := view.Open(name)
			require.Equal(t, want, got)
		}
	})
}
