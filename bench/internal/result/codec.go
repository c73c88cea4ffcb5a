package result

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const (
	formatVersion = 2
	maxFileBytes  = 256 << 20
)

// stored is a File as it appears on disk.
type stored struct {
	Version int `json:"format_version"`
	*File
}

// Write writes f as JSON. It does not validate f, so that one bad round
// cannot cost the measurements of a long run.
func (f *File) Write(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(stored{cmp.Or(f.readAs, formatVersion), f})
}

// Read reads a result file of at most 256 MiB. It refuses a damaged file, or
// one in a later format, with an error that names the cause.
func Read(r io.Reader) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read result file: %w", err)
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("result file is larger than %d MiB", maxFileBytes>>20)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))

	// The version comes first: a later format may change any other field.
	var head struct {
		Version int `json:"format_version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, damaged(data, err)
	}
	if head.Version < 1 {
		return nil, errors.New("not a percore bench result: format_version is missing or below 1")
	}
	if head.Version > formatVersion {
		return nil, fmt.Errorf("result file has format version %d, but this percore reads up to version %d: use a newer percore", head.Version, formatVersion)
	}

	f := &File{readAs: head.Version}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields() // a mangled key would otherwise read as zero
	if err := dec.Decode(&stored{File: f}); err != nil {
		return nil, damaged(data, err)
	}
	if err := f.validate(); err != nil {
		return nil, damaged(data, err)
	}
	return f, nil
}

func damaged(data []byte, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	return fmt.Errorf("damaged result file: %w", err)
}
