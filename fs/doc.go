// Package fs gives tasks files, directories and pipes. Its operations are
// futures, and their results and errors are those of package os.
//
// Reads, writes and syncs go to the core's io_uring if it has one, and to the
// runtime's blocking pool otherwise, except for small reads that the page cache
// can fill. Opening a file and working on names always use the pool. Pipes and
// terminals are watched for readiness, as sockets are; [Adopt] makes a File of
// standard input or output.
//
// # Cancellation
//
// A disk cannot be interrupted. An operation on a file or a name that is
// cancelled before it starts does nothing and returns [context.Canceled]; once
// started it runs to its end and returns its own result. On a pipe, a cancelled
// read returns at once and has consumed nothing, and a cancelled write returns
// its count.
//
// # Direct I/O
//
// A file opened with [O_DIRECT] bypasses the page cache, and takes only requests
// that fit its [File.Alignment]. [File.NewBuffer] makes memory for them. Any
// number of ReadAt and WriteAt calls may be in flight on one file. A [Reader]
// and a [Writer] keep several in flight for one sequential stream, and take
// slices of any size.
package fs

import (
	"errors"
	iofs "io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/fs/internal/sysfile"
)

// Flags for [OpenFile]. All but O_DIRECT are those of package os.
const (
	O_RDONLY = os.O_RDONLY
	O_WRONLY = os.O_WRONLY
	O_RDWR   = os.O_RDWR
	O_APPEND = os.O_APPEND
	O_CREATE = os.O_CREATE
	O_EXCL   = os.O_EXCL
	O_SYNC   = os.O_SYNC
	O_TRUNC  = os.O_TRUNC
	O_DIRECT = unix.O_DIRECT
)

// These are the types of package io/fs, whose name this package shadows.
type (
	// DirEntry is [io/fs.DirEntry].
	DirEntry = iofs.DirEntry
	// FileInfo is [io/fs.FileInfo].
	FileInfo = iofs.FileInfo
	// FileMode is [io/fs.FileMode].
	FileMode = iofs.FileMode
	// PathError is [io/fs.PathError].
	PathError = iofs.PathError
)

// These are the errors of package io/fs.
var (
	ErrInvalid    = iofs.ErrInvalid
	ErrPermission = iofs.ErrPermission
	ErrExist      = iofs.ErrExist
	ErrNotExist   = iofs.ErrNotExist
	ErrClosed     = iofs.ErrClosed
)

var (
	// ErrNoDirect is matched by the error of opening, with O_DIRECT, a file
	// that does not support it.
	ErrNoDirect = sysfile.ErrNoDirect
	// ErrMisaligned is matched by the error of a direct request that does not
	// fit the file's [File.Alignment].
	ErrMisaligned = errors.New("misaligned direct I/O")
)

var (
	errPositionBusy = errors.New("another Read, Write or SeekTo is in progress on this file; ReadAt and WriteAt may overlap")
	errStreamBusy   = errors.New("another one is in progress on the same stream")
)
