package fs_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	err = core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		if _, err := fs.ReplaceFile(dir+"/hosts", []byte("alpha\nbeta\n"), 0o644).Await(t); err != nil {
			return err
		}
		f, err := fs.Open(dir + "/hosts").Await(t)
		if err != nil {
			return err
		}
		defer f.Close()
		lines := bufio.NewScanner(f.Std(t)) // suspends the task, not the core
		for lines.Scan() {
			fmt.Println(lines.Text())
		}
		return lines.Err()
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// alpha
	// beta
}

func ExampleAdopt() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		stdout, err := fs.Adopt(os.Stdout).Await(t)
		if err != nil {
			return err
		}
		defer stdout.Close()
		_, err = stdout.Write([]byte("hello\n")).Await(t)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello
}
