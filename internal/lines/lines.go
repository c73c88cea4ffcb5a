// Package lines keeps a log's records whole after a write that was cut short.
package lines

import (
	"io"
	"os"
)

// A Writer passes on writes that each hold whole lines. If one is cut short, as
// on a full disk, the next begins on a line of its own.
type Writer struct {
	out  io.Writer
	torn bool // the output ends in the middle of a line
}

// NewWriter returns a Writer for out. If out is a file that an earlier writer
// left in the middle of a line, that line is ended first.
func NewWriter(out io.Writer) *Writer {
	return &Writer{out: out, torn: endsMidLine(out, false)}
}

// Write implements [io.Writer]. It is not safe for concurrent use.
func (w *Writer) Write(p []byte) (int, error) {
	// The file is asked again, since truncating it is one way to make room.
	if w.torn && endsMidLine(w.out, true) {
		if _, err := io.WriteString(w.out, "\n"); err != nil {
			return 0, err
		}
	}
	n, err := w.out.Write(p)
	w.torn = n > 0 && p[n-1] != '\n'
	return n, err
}

// endsMidLine looks at the last byte of out, or returns guess if it cannot.
func endsMidLine(out io.Writer, guess bool) bool {
	file, ok := out.(*os.File)
	if !ok {
		return guess
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return guess
	}
	if info.Size() == 0 {
		return false
	}
	if named, err := os.Stat(file.Name()); err != nil || !os.SameFile(info, named) {
		return guess
	}
	readable, err := os.Open(file.Name())
	if err != nil {
		return guess
	}
	defer readable.Close()
	var last [1]byte
	if _, err := readable.ReadAt(last[:], info.Size()-1); err != nil {
		return guess
	}
	return last[0] != '\n'
}
