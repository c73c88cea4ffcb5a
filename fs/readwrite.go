package fs

import "github.com/percore/percore/internal/poll"

// Read reads up to len(p) bytes at the file's position. At the end it returns
// [io.EOF]. Cancelled, it returns what it read or has consumed nothing.
func (f *File) Read(p []byte) *TransferFuture {
	return &TransferFuture{file: f, one: p, sequential: true}
}

// Write writes all of p at the file's position, or returns an error. Cancelling
// it stops a write to a pipe, which returns its count; one to a file goes on.
func (f *File) Write(p []byte) *TransferFuture {
	return &TransferFuture{file: f, one: p, sequential: true, write: true}
}

// ReadAt fills p from offset, or returns an error, which at the end of the file
// is [io.EOF]. Once it has started, cancelling it changes nothing.
func (f *File) ReadAt(p []byte, offset int64) *TransferFuture {
	return &TransferFuture{file: f, one: p, offset: offset}
}

// WriteAt writes all of p at offset, or returns an error. It is refused on a file
// opened with O_APPEND. Once it has started, cancelling it changes nothing.
func (f *File) WriteAt(p []byte, offset int64) *TransferFuture {
	return &TransferFuture{file: f, one: p, offset: offset, write: true}
}

// ReadVector is [File.Read] into several buffers in turn.
func (f *File) ReadVector(buffers [][]byte) *TransferFuture {
	return &TransferFuture{file: f, many: buffers, sequential: true}
}

// WriteVector is [File.Write] from several buffers in turn.
func (f *File) WriteVector(buffers [][]byte) *TransferFuture {
	return &TransferFuture{file: f, many: buffers, sequential: true, write: true}
}

// ReadVectorAt is [File.ReadAt] into several buffers in turn.
func (f *File) ReadVectorAt(buffers [][]byte, offset int64) *TransferFuture {
	return &TransferFuture{file: f, many: buffers, offset: offset}
}

// WriteVectorAt is [File.WriteAt] from several buffers in turn.
func (f *File) WriteVectorAt(buffers [][]byte, offset int64) *TransferFuture {
	return &TransferFuture{file: f, many: buffers, offset: offset, write: true}
}

func (t *TransferFuture) verb() string {
	if t.write {
		return "write"
	}
	return "read"
}

func (t *TransferFuture) code() poll.Code {
	if t.write {
		return poll.WriteAt
	}
	return poll.ReadAt
}

func (t *TransferFuture) dir() poll.Dir {
	if t.write {
		return poll.Out
	}
	return poll.In
}

func (t *TransferFuture) wrap(err error) error { return t.file.wrap(t.verb(), err) }
