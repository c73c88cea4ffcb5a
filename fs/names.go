package fs

import (
	"context"
	"os"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
)

func query[T any](verb string, call func(string) (T, error), name string) future.Awaitable[T] {
	return reactor.Blocking(verb, func(context.Context) (T, error) { return call(name) })
}

func change(verb string, call func() error) future.Awaitable[struct{}] {
	return reactor.Blocking(verb, func(context.Context) (struct{}, error) { return struct{}{}, call() })
}

// Stat is [os.Stat]. Once it has started, cancelling it changes nothing.
func Stat(name string) future.Awaitable[FileInfo] { return query("stat", os.Stat, name) }

// Lstat is [os.Lstat]. Once it has started, cancelling it changes nothing.
func Lstat(name string) future.Awaitable[FileInfo] { return query("lstat", os.Lstat, name) }

// Readlink is [os.Readlink]. Once it has started, cancelling it changes nothing.
func Readlink(name string) future.Awaitable[string] { return query("readlink", os.Readlink, name) }

// ReadDir is [os.ReadDir]. Once it has started, cancelling it changes nothing.
// The Info method of an entry blocks its caller: in a task, await [Lstat].
func ReadDir(name string) future.Awaitable[[]DirEntry] { return query("readdir", os.ReadDir, name) }

// Rename is [os.Rename]. Once it has started, cancelling it changes nothing.
func Rename(oldName, newName string) future.Awaitable[struct{}] {
	return change("rename", func() error { return os.Rename(oldName, newName) })
}

// Remove is [os.Remove]. Once it has started, cancelling it changes nothing.
func Remove(name string) future.Awaitable[struct{}] {
	return change("remove", func() error { return os.Remove(name) })
}

// Mkdir is [os.Mkdir]. Once it has started, cancelling it changes nothing.
func Mkdir(name string, perm FileMode) future.Awaitable[struct{}] {
	return change("mkdir", func() error { return os.Mkdir(name, perm) })
}

// MkdirAll is [os.MkdirAll]. Once it has started, cancelling it changes nothing.
func MkdirAll(name string, perm FileMode) future.Awaitable[struct{}] {
	return change("mkdir", func() error { return os.MkdirAll(name, perm) })
}

// Link is [os.Link]. Once it has started, cancelling it changes nothing.
func Link(oldName, newName string) future.Awaitable[struct{}] {
	return change("link", func() error { return os.Link(oldName, newName) })
}

// Symlink is [os.Symlink]. Once it has started, cancelling it changes nothing.
func Symlink(target, name string) future.Awaitable[struct{}] {
	return change("symlink", func() error { return os.Symlink(target, name) })
}
