package fs

import (
	"context"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

func query[T any](verb string, call func(world.World, string) (T, error), name string) future.Awaitable[T] {
	return reactor.Blocking(verb, func(_ context.Context, w world.World) (T, error) { return call(w, name) })
}

func change(verb string, call func(world.World) error) future.Awaitable[struct{}] {
	return reactor.Blocking(verb, func(_ context.Context, w world.World) (struct{}, error) { return struct{}{}, call(w) })
}

// Stat is [os.Stat]. Once it has started, cancelling it changes nothing.
func Stat(name string) future.Awaitable[FileInfo] { return query("stat", world.World.Stat, name) }

// Lstat is [os.Lstat]. Once it has started, cancelling it changes nothing.
func Lstat(name string) future.Awaitable[FileInfo] { return query("lstat", world.World.Lstat, name) }

// Readlink is [os.Readlink]. Once it has started, cancelling it changes nothing.
func Readlink(name string) future.Awaitable[string] {
	return query("readlink", world.World.Readlink, name)
}

// ReadDir is [os.ReadDir]. Once it has started, cancelling it changes nothing.
// The Info method of an entry blocks its caller: in a task, await [Lstat].
func ReadDir(name string) future.Awaitable[[]DirEntry] {
	return query("readdir", world.World.ReadDir, name)
}

// Rename is [os.Rename]. Once it has started, cancelling it changes nothing.
func Rename(oldName, newName string) future.Awaitable[struct{}] {
	return change("rename", func(w world.World) error { return w.Rename(oldName, newName) })
}

// Remove is [os.Remove]. Once it has started, cancelling it changes nothing.
func Remove(name string) future.Awaitable[struct{}] {
	return change("remove", func(w world.World) error { return w.Remove(name) })
}

// Mkdir is [os.Mkdir]. Once it has started, cancelling it changes nothing.
func Mkdir(name string, perm FileMode) future.Awaitable[struct{}] {
	return change("mkdir", func(w world.World) error { return w.Mkdir(name, perm) })
}

// MkdirAll is [os.MkdirAll]. Once it has started, cancelling it changes nothing.
func MkdirAll(name string, perm FileMode) future.Awaitable[struct{}] {
	return change("mkdir", func(w world.World) error { return w.MkdirAll(name, perm) })
}

// Link is [os.Link]. Once it has started, cancelling it changes nothing.
func Link(oldName, newName string) future.Awaitable[struct{}] {
	return change("link", func(w world.World) error { return w.Link(oldName, newName) })
}

// Symlink is [os.Symlink]. Once it has started, cancelling it changes nothing.
func Symlink(target, name string) future.Awaitable[struct{}] {
	return change("symlink", func(w world.World) error { return w.Symlink(target, name) })
}
