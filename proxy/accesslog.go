package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/percore/percore/internal/lines"
	"github.com/percore/percore/net"
)

const (
	// A pipe keeps writes of up to 4096 bytes whole, and a record is a few hundred.
	batchBytes     = 3072
	accessQueueLen = 8192
	// logNap lets requests gather, so that a core does not wake the writer for each.
	logNap = time.Millisecond
)

var errBehind = errors.New("its output is too slow, so records are being dropped")

// An accessRecord is a connection that has ended, and that no core touches again.
type accessRecord struct {
	*connection
	ended  time.Time
	reason closeReason
	err    error
	// request, if set, is what has ended. Its connection may live on.
	request *requestRecord
}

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

	// These are the writer's.
	output  *logOutput
	batch   bytes.Buffer
	batched int64 // records
}

type logOutput struct {
	file     *os.File      // nil for a custom handler, and for none
	borrowed *borrowedFile // nil if file is the log's own
	lines    *lines.Writer // on file; made by the writer, after its last write to the old file
	handler  slog.Handler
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
	if next := a.next.Swap(nil); next != nil {
		a.flush()
		a.output.close()
		a.output = next
		if next.file != nil {
			next.lines = lines.NewWriter(next.file)
		}
	}
	ctx, handler := context.Background(), a.output.handler
	if r.connection != nil && handler.Enabled(ctx, slog.LevelInfo) {
		if err := handler.Handle(ctx, r.record()); err != nil {
			a.lose(1, err)
		} else if a.output.file != nil {
			a.batched++
		}
	}
	if len(a.items) == 0 || a.batch.Len() >= batchBytes {
		a.flush()
	}
	if r.request != nil && len(a.items) == 0 {
		time.Sleep(logNap)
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

func (r accessRecord) record() slog.Record {
	record := slog.NewRecord(r.ended, slog.LevelInfo, "connection", 0)
	var server *server
	if r.request != nil {
		server = r.request.server // the connection's is its core's to change
	} else {
		server = r.server
	}
	text := func(key, value string) {
		if value != "" {
			record.AddAttrs(slog.String(key, value))
		}
	}
	text("listener", r.front.name)
	text("client", r.clientName())
	if r.Conn == nil {
		record.Message = "session"
		text("local", r.Destination.String())
	} else {
		text("local", describe(r.Destination, r.Conn.LocalAddr()))
	}
	if peer := r.peer(); peer != r.Source {
		text("via", describe(peer, r.Conn.RemoteAddr()))
	}
	text("server_name", r.serverName)
	if r.request != nil {
		record.Message = "request"
		text("route", r.request.route)
	} else if server != nil {
		text("route", server.upstream.route)
	}
	if server != nil {
		text("upstream", server.upstream.label)
		if server.resolved().IsValid() {
			text("upstream_address", server.address)
		}
	}
	if r.request != nil {
		r.request.addTo(&record)
		return record
	}
	record.AddAttrs(
		slog.Int64("bytes_in", r.relayed.AToB),
		slog.Int64("bytes_out", r.relayed.BToA),
		slog.Float64("duration_ms", float64((r.ended.Sub(r.front.proxy.started)-r.began).Microseconds())/1000),
	)
	text("reason", reasonNames[r.reason])
	if r.err != nil && r.reason != idle && r.reason != shutDown {
		text("error", r.err.Error())
	}
	return record
}

// describe spells an IP address, or else the Unix address of the socket.
func describe(ip netip.AddrPort, socket net.Addr) string {
	if unix, ok := socket.(*net.UnixAddr); ok && !ip.IsValid() {
		return unixPrefix + unix.Name
	}
	return ip.String()
}
