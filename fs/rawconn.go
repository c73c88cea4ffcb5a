package fs

import "syscall"

// SyscallConn gives access to the descriptor, as it does for an [os.File]. Any
// goroutine may use the result, whose methods keep the descriptor open for the
// length of the call. The descriptor's own position is not always the File's,
// so give offsets explicitly.
//
// From then on, a file that is not direct does its work on the blocking pool,
// so that a lock taken on the descriptor is sure to end with Close.
func (f *File) SyscallConn() (syscall.RawConn, error) {
	raw, err := f.desc.OS.SyscallConn()
	if err != nil {
		return nil, err
	}
	if !f.isDirect() {
		f.offRing.Store(true)
	}
	return rawConn{f, raw}, nil
}

type rawConn struct {
	file *File
	raw  syscall.RawConn
}

func (c rawConn) Control(f func(fd uintptr)) error    { return holding(c.file, c.raw.Control, f) }
func (c rawConn) Read(f func(fd uintptr) bool) error  { return holding(c.file, c.raw.Read, f) }
func (c rawConn) Write(f func(fd uintptr) bool) error { return holding(c.file, c.raw.Write, f) }

func holding[F any](file *File, method func(F) error, f F) error {
	if !file.hold() {
		return file.wrap("control", ErrClosed)
	}
	defer file.drop()
	return method(f)
}
