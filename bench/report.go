package bench

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/bench/internal/report"
	"github.com/percore/percore/bench/internal/result"
)

func newReportCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{
		Use:     "report FILE",
		Short:   "Make the table, the HTML report or a chart again from a saved result",
		Example: "  percore bench report result.json --html report.html",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := readResult(args[0])
			if err != nil {
				return err
			}
			if err := out.check(args[0]); err != nil {
				return err
			}
			return out.write(cmd.OutOrStdout(), file)
		},
	}
	out.addHTMLFlag(cmd)
	cmd.Flags().StringVar(&out.svg, "svg", "", "write one chart to `FILE`; - prints it in place of the table")
	cmd.Flags().StringVar(&out.chart, "chart", "", "choose the chart for --svg by its `ID` in the HTML report (default: the first)")
	return cmd
}

func readResult(path string) (*result.File, error) {
	saved, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	file, err := result.Read(saved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// An output says where a result goes, beside the terminal table.
type output struct {
	json, html, svg string // paths, or toStdout
	chart           string
}

const toStdout = "-"

func (o *output) addHTMLFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.html, "html", "", "write a report with charts to `FILE`; - prints it in place of the table")
}

// check finds before a long run what would keep its result from being saved,
// and keeps any output from replacing another or one of the inputs.
func (o *output) check(inputs ...string) error {
	taken := map[string]bool{}
	for i, path := range append(inputs, o.json, o.html, o.svg) {
		if path == "" {
			continue
		}
		full, err := filepath.Abs(path)
		if err != nil {
			return err
		}
		if taken[full] {
			return fmt.Errorf("%s is named twice, and one use would overwrite the other", path)
		}
		taken[full] = true
		if path == toStdout || i < len(inputs) {
			continue
		}
		switch info, missing := os.Stat(path); {
		case missing != nil:
			err = unix.Access(filepath.Dir(full), unix.W_OK)
		case info.IsDir():
			err = unix.EISDIR
		default:
			err = unix.Access(path, unix.W_OK)
		}
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
	}
	return nil
}

// write produces every output that it can.
func (o *output) write(stdout io.Writer, file *result.File) error {
	var failures []error
	save := func(path string, render func(io.Writer) error) {
		if path == "" {
			return
		}
		var content bytes.Buffer // so that a failure leaves the old file as it was
		err := render(&content)
		if err == nil && path == toStdout {
			_, err = content.WriteTo(stdout)
		} else if err == nil {
			err = os.WriteFile(path, content.Bytes(), 0o666)
		}
		failures = append(failures, err)
	}
	save(o.json, file.Write)
	summary, err := result.Summarize(file)
	if err != nil {
		return errors.Join(append(failures, err)...)
	}
	save(o.html, func(w io.Writer) error { return report.HTML(w, summary) })
	save(o.svg, func(w io.Writer) error { return report.SVG(w, summary, o.chart) })
	if o.json != toStdout && o.html != toStdout && o.svg != toStdout {
		save(toStdout, func(w io.Writer) error { return report.Text(w, summary) })
	}
	return errors.Join(failures...)
}
