package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/percore/percore/internal/lines"
)

const (
	// A pipe keeps writes of up to 4096 bytes whole, and a record is a few hundred.
	pipeBatchBytes = 3072
	fileBatchBytes = 64 << 10
	accessQueueLen = 8192
	// logNap lets records gather, so that a core does not wake the writer for each.
	logNap = time.Millisecond
)

var errBehind = errors.New("its output is too slow, so records are being dropped")

// An accessLog takes records from the cores, and formats and writes them on a
// goroutine of its own.
type accessLog struct {
	queue[accessRecord]
	enabled atomic.Bool
	clock   clock
	custom  slog.Handler // Options.AccessLog
	log     *slog.Logger
	warning throttle

	// next is the output that the writer is to change to.
	next atomic.Pointer[logOutput]
	// newest is the output that was opened last. It is guarded by Proxy.mu.
	newest *logOutput

	_       cacheLine // the cores read what precedes, and what follows is the writer's
	output  *logOutput
	batch   bytes.Buffer
	batched int64 // records
}

type logOutput struct {
	file       *os.File      // nil for a custom handler, and for none
	borrowed   *borrowedFile // nil if file is the log's own
	lines      *lines.Writer // on file; made by the writer, after its last write to the old file
	handler    slog.Handler
	form       *lineForm // a quicker way to what handler writes; nil if file is
	batchBytes int
}

// retire keeps a stalled reader of o from holding the writer for ever.
func (o *logOutput) retire() {
	switch {
	case o == nil || o.file == nil:
	case o.borrowed != nil:
		time.AfterFunc(flushTimeout, o.borrowed.giveUp)
	default:
		_ = o.file.SetWriteDeadline(time.Now().Add(flushTimeout)) // a regular file has none, and needs none
	}
}

// A borrowedFile is standard output or error. Other processes share its flags, so
// it cannot be given a deadline: a write that is stuck can only be left behind.
type borrowedFile struct {
	givenUp context.Context
	giveUp  context.CancelFunc
}

func borrow() *borrowedFile {
	ctx, cancel := context.WithCancel(context.Background())
	return &borrowedFile{ctx, cancel}
}

func (o *logOutput) write(p []byte) (int, error) {
	b := o.borrowed
	if b == nil {
		return o.lines.Write(p)
	}
	if b.givenUp.Err() != nil {
		return 0, os.ErrDeadlineExceeded
	}
	var n int
	done, own := make(chan error, 1), bytes.Clone(p)
	go func() {
		var err error
		n, err = o.lines.Write(own)
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-b.givenUp.Done():
		return 0, os.ErrDeadlineExceeded
	}
}

// openLogFile opens path for appending, and does not wait for a FIFO's reader.
func openLogFile(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o640)
	if errors.Is(err, syscall.ENXIO) {
		// As a reader too, we let the FIFO hold records until the real one comes.
		return os.OpenFile(path, os.O_RDWR|syscall.O_NONBLOCK, 0)
	}
	return file, err
}

func (o *logOutput) close() {
	if o != nil && o.file != nil && o.borrowed == nil {
		o.file.Close()
	}
}

func newAccessLog(custom slog.Handler, log *slog.Logger, clock clock) *accessLog {
	a := &accessLog{clock: clock, custom: custom, log: log, output: &logOutput{handler: slog.DiscardHandler}}
	if custom != nil {
		a.output.handler = custom
		a.enabled.Store(true)
	}
	a.start(accessQueueLen, a.write, func() {
		a.flush()
		a.output.close()
		a.next.Swap(nil).close()
	})
	return a
}

// open sends later records where config says, without waiting for the writer.
func (a *accessLog) open(config AccessLog) (err error) {
	if a.custom != nil {
		return nil
	}
	output := &logOutput{handler: slog.NewJSONHandler(&a.batch, nil)}
	if config.Format == "text" {
		output.handler = slog.NewTextHandler(&a.batch, nil)
	}
	switch config.Output {
	case "":
		output.handler = slog.DiscardHandler
	case "stdout":
		output.file, output.borrowed = os.Stdout, borrow()
	case "stderr":
		output.file, output.borrowed = os.Stderr, borrow()
	default:
		output.file, err = openLogFile(config.Output)
		if err != nil {
			return fmt.Errorf("access log: %w", err)
		}
	}
	if output.file != nil {
		output.form, output.batchBytes = &lineForm{json: config.Format != "text"}, pipeBatchBytes
		if info, err := output.file.Stat(); err == nil && info.Mode().IsRegular() {
			output.batchBytes = fileBatchBytes
		}
	}
	if a.newest != nil && a.newest.file == output.file {
		output.borrowed = a.newest.borrowed // the log stays where it is, however slow that is
	} else {
		a.newest.retire()
	}
	a.next.Swap(output).close()
	a.newest = output
	a.enabled.Store(output.file != nil)
	a.offer(accessRecord{}) // wakes an idle writer, so that the old file is closed
	return nil
}

// add logs c, or counts it as dropped.
func (a *accessLog) add(c *connection, reason closeReason, err error) {
	if a.enabled.Load() && !a.offer(accessRecord{connection: c, ended: a.clock.world.Now(), reason: reason, err: err}) {
		a.lose(1, errBehind)
	}
}

func (a *accessLog) write(r accessRecord) {
	if a.next.Load() != nil { // a Swap for each record would take the line from the cores
		next := a.next.Swap(nil)
		a.flush()
		a.output.close()
		a.output = next
		if next.file != nil {
			next.lines = lines.NewWriter(next.file)
		}
	}
	if r.connection != nil {
		a.format(&r)
	}
	if r.request != nil {
		r.request.free()
	}
	if len(a.items) == 0 || a.batch.Len() >= a.output.batchBytes {
		a.flush()
	}
	if r.connection != nil && len(a.items) == 0 {
		time.Sleep(logNap)
	}
}

// format adds r to the batch, or gives it to a custom handler.
func (a *accessLog) format(r *accessRecord) {
	if form := a.output.form; form != nil {
		if line := form.spell(r); line != nil {
			a.batch.Write(line)
			a.batched++
			return
		}
	}
	ctx, handler := context.Background(), a.output.handler
	if !handler.Enabled(ctx, slog.LevelInfo) {
		return
	}
	if err := handler.Handle(ctx, r.record()); err != nil {
		a.lose(1, err)
	} else if a.output.file != nil {
		a.batched++
	}
}

func (a *accessLog) flush() {
	if a.batched == 0 {
		return
	}
	if n, err := a.output.write(a.batch.Bytes()); err != nil {
		written := bytes.Count(a.batch.Bytes()[:n], []byte("\n"))
		a.lose(a.batched-int64(written), err)
	}
	a.batch.Reset()
	a.batched = 0
}

func (a *accessLog) lose(records int64, err error) {
	a.dropped.Add(records)
	if a.warning.allow(realClock) {
		a.log.Warn("cannot write the access log", "error", err)
	}
}
