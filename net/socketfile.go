package net

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A socketFile is the file that binding a Unix socket has made.
type socketFile struct {
	at   endpoint
	path string // absolute, since the program may change its directory
	info os.FileInfo
}

// socketFileOf returns the file of a socket just bound to at, or nil if it has none.
func socketFileOf(at endpoint) *socketFile {
	if at.path == "" || isAbstract(at.path) {
		return nil
	}
	info, err := os.Lstat(at.path)
	if err != nil {
		return nil
	}
	f := &socketFile{at: at, path: at.path, info: info}
	if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(at.path) {
		f.path = dir + "/" + at.path // Join would misread ".." behind a symbolic link
	}
	return f
}

// remove removes f, unless another file has taken its place.
func (f *socketFile) remove() {
	if info, err := os.Lstat(f.path); err == nil && os.SameFile(info, f.info) {
		_ = os.Remove(f.path) // somebody else may have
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
	sys, err := probe.newSocket(probe.connect)
	if err == nil {
		closeSocket(sys)
	}
	return err == unix.ECONNREFUSED
}
