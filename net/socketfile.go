package net

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// A socketFile is the file that binding a Unix socket has made.
type socketFile struct {
	world world.World
	at    endpoint
	path  string // absolute, since the program may change its directory
	info  os.FileInfo
}

// socketFileOf returns the file of a socket just bound to at, or nil if it has none.
func socketFileOf(w world.World, at endpoint) *socketFile {
	if at.path == "" || isAbstract(at.path) {
		return nil
	}
	info, err := w.Lstat(at.path)
	if err != nil {
		return nil
	}
	f := &socketFile{world: w, at: at, path: at.path, info: info}
	if dir, err := w.Getwd(); err == nil && !filepath.IsAbs(at.path) {
		f.path = dir + "/" + at.path // Join would misread ".." behind a symbolic link
	}
	return f
}

// remove removes f, unless another file has taken its place.
func (f *socketFile) remove() {
	if info, err := f.world.Lstat(f.path); err == nil && f.world.SameFile(info, f.info) {
		_ = f.world.Remove(f.path) // somebody else may have
	}
}

// abandoned reports whether no socket is bound to f any more. It asks with a socket
// of the wrong type, which a live one turns away without hearing of it.
func (f *socketFile) abandoned() bool {
	probe := endpoint{network: networks["unix"], path: f.path}
	if f.at.network.kind == unix.SOCK_STREAM {
		probe.network = networks["unixgram"]
	}
	if checkPath(probe.path) != nil {
		probe.path = f.at.path
	}
	sys, err := probe.newSocket(f.world, func(sys int) error { return probe.connect(f.world, sys) })
	if err == nil {
		f.world.Close(sys)
	}
	return err == unix.ECONNREFUSED
}
