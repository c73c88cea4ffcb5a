package fs

import (
	"errors"
	iofs "io/fs"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/world"
)

// A StdFile is a File with the blocking methods that the standard library
// expects: it is an [io.ReadWriteSeeker], [io.ReaderAt], [io.WriterAt] and
// [io/fs.ReadDirFile]. Each method awaits the File's, so it suspends its task
// and not the core, and fails unless it is called by the code that owns the Awaiter.
type StdFile struct {
	file *File
	a    future.Awaiter
}

// Std returns a view of the file for a's own code.
func (f *File) Std(a future.Awaiter) *StdFile { return &StdFile{f, a} }

var errStdAway = errors.New("percore: a file from Std or DirFS was used outside the function that made it: " +
	"a library that starts goroutines needs package os, and another task its own view")

// awaitStd awaits f if the caller may. A library's goroutine gets an error, since
// nobody could recover its panic.
func awaitStd[T any](a future.Awaiter, f future.Future[T]) (value T, err error) {
	if !coro.Valid(a) {
		return value, errStdAway
	}
	return future.Await(a, f)
}

// Read awaits [File.Read].
func (s *StdFile) Read(p []byte) (int, error) {
	if !coro.Valid(s.a) {
		return 0, errStdAway
	}
	return s.file.Read(p).Await(s.a)
}

// Write awaits [File.Write].
func (s *StdFile) Write(p []byte) (int, error) {
	if !coro.Valid(s.a) {
		return 0, errStdAway
	}
	return s.file.Write(p).Await(s.a)
}

// ReadAt awaits [File.ReadAt].
func (s *StdFile) ReadAt(p []byte, offset int64) (int, error) {
	if !coro.Valid(s.a) {
		return 0, errStdAway
	}
	return s.file.ReadAt(p, offset).Await(s.a)
}

// WriteAt awaits [File.WriteAt].
func (s *StdFile) WriteAt(p []byte, offset int64) (int, error) {
	if !coro.Valid(s.a) {
		return 0, errStdAway
	}
	return s.file.WriteAt(p, offset).Await(s.a)
}

// Seek awaits [File.SeekTo].
func (s *StdFile) Seek(offset int64, whence int) (int64, error) {
	return awaitStd(s.a, s.file.SeekTo(offset, whence))
}

// Stat awaits [File.Stat].
func (s *StdFile) Stat() (FileInfo, error) { return awaitStd(s.a, s.file.Stat()) }

// ReadDir awaits [File.ReadDir]. The Info method of its entries awaits too.
func (s *StdFile) ReadDir(n int) ([]DirEntry, error) {
	entries, err := awaitStd(s.a, s.file.ReadDir(n))
	return awaitingEntries(s.a, entries), err
}

// Close awaits [File.Close]. Other code may call it too, but does not wait.
func (s *StdFile) Close() error {
	closing := s.file.Close()
	if !coro.Valid(s.a) {
		return nil
	}
	_, err := closing.Await(s.a)
	return err
}

type awaitingEntry struct {
	DirEntry
	a future.Awaiter
}

func awaitingEntries(a future.Awaiter, entries []DirEntry) []DirEntry {
	for i, e := range entries {
		entries[i] = awaitingEntry{e, a}
	}
	return entries
}

func (e awaitingEntry) Info() (FileInfo, error) {
	return awaitStd(e.a, query("lstat", func(world.World, string) (FileInfo, error) { return e.DirEntry.Info() }, ""))
}

func (e awaitingEntry) String() string { return iofs.FormatDirEntry(e) }

// DirFS is [os.DirFS] for a's own code: its methods, and those of its files and
// entries, suspend the task and not the core. Like os.DirFS, it follows symbolic
// links that lead out of dir.
func DirFS(a future.Awaiter, dir string) iofs.FS { return dirFS{a, dir} }

var _ interface {
	iofs.StatFS
	iofs.ReadDirFS
	iofs.ReadFileFS
	iofs.ReadLinkFS
} = dirFS{}

type dirFS struct {
	a   future.Awaiter
	dir string
}

// within awaits an operation on the file that name stands for.
func within[T any](d dirFS, verb, name string, op func(string) future.Awaitable[T]) (value T, err error) {
	if d.dir == "" || !iofs.ValidPath(name) {
		return value, &PathError{Op: verb, Path: name, Err: ErrInvalid}
	}
	value, err = awaitStd(d.a, op(d.dir+"/"+name))
	if pathErr, ok := errors.AsType[*PathError](err); ok {
		pathErr.Path = name
	}
	return value, err
}

func (d dirFS) Open(name string) (iofs.File, error) {
	f, err := within(d, "open", name, Open)
	if err != nil {
		return nil, err
	}
	return f.Std(d.a), nil
}

func (d dirFS) ReadFile(name string) ([]byte, error) { return within(d, "open", name, ReadFile) }

func (d dirFS) Stat(name string) (FileInfo, error) {
	return within(d, "stat", name, Stat)
}

func (d dirFS) Lstat(name string) (FileInfo, error) {
	return within(d, "lstat", name, Lstat)
}

func (d dirFS) ReadLink(name string) (string, error) {
	return within(d, "readlink", name, Readlink)
}

func (d dirFS) ReadDir(name string) ([]DirEntry, error) {
	entries, err := within(d, "readdir", name, ReadDir)
	return awaitingEntries(d.a, entries), err
}
