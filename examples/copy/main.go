// Copy copies a file, with reads running ahead and writes behind.
//
//	copy [--direct] SOURCE DESTINATION
//
// With --direct the data bypasses the page cache.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
)

func main() {
	direct := flag.Bool("direct", false, "bypass the page cache (O_DIRECT)")
	flag.Parse()
	if flag.NArg() != 2 {
		fmt.Fprintln(os.Stderr, "usage: copy [--direct] SOURCE DESTINATION")
		os.Exit(2)
	}
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		return copyFile(t, flag.Arg(0), flag.Arg(1), *direct)
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "copy:", err)
		os.Exit(1)
	}
}

func copyFile(t *core.Task, from, to string, direct bool) error {
	flags := 0
	if direct {
		flags = fs.O_DIRECT
	}
	// Refuse what cannot work before the destination is truncated.
	info, err := fs.Stat(from).Await(t)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not a regular file", from)
	}
	if existing, err := fs.Stat(to).Await(t); err == nil && os.SameFile(info, existing) {
		return fmt.Errorf("%q and %q are the same file", from, to)
	}

	source, err := fs.OpenFile(from, fs.O_RDONLY|flags, 0).Await(t)
	if err != nil {
		return err
	}
	defer source.Close()
	destination, err := fs.OpenFile(to, fs.O_WRONLY|fs.O_CREATE|fs.O_TRUNC|flags, info.Mode().Perm()).Await(t)
	if err != nil {
		return err
	}
	defer destination.Close()

	r, err := source.NewReader(fs.StreamConfig{})
	if err != nil {
		return err
	}
	defer r.Release()
	w, err := destination.NewWriter(fs.StreamConfig{})
	if err != nil {
		return err
	}
	defer w.Release()

	if _, err := io.Copy(w.Std(t), r.Std(t)); err != nil {
		return err
	}
	if _, err := w.Flush().Await(t); err != nil {
		return err
	}
	if _, err := destination.Sync().Await(t); err != nil {
		return err
	}
	_, err = destination.Close().Await(t)
	return err
}
