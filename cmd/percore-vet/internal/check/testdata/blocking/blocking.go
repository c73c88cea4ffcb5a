package blocking

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	stdnet "net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/percore/percore/cmd/percore-vet/internal/check/testdata/library"
	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

func direct(t *core.Task, ch chan int, wg *sync.WaitGroup, cond *sync.Cond, g *errgroup.Group, db *sql.DB, rt *core.Runtime) {
	ch <- 1        // want "a channel send blocks the core and all its tasks: await coop.SendTo"
	<-ch           // want "a channel receive"
	for range ch { // want "a channel receive"
	}
	select { // want "a select without a default"
	case <-ch:
	case <-time.After(1):
	}
	<-t.Context().Done()                 // want "a channel receive"
	time.Sleep(1)                        // want "time.Sleep blocks the core and all its tasks: await core.Sleep"
	defer wg.Wait()                      // want "WaitGroup.Wait"
	cond.Wait()                          // want "coop.Notify"
	g.Wait()                             // want "errgroup.Group.Wait"
	db.QueryRow("")                      // want "sql.DB.QueryRow"
	exec.Command("true").Run()           // want "exec.Cmd.Run"
	os.ReadFile("")                      // want "percore's fs"
	stdnet.LookupHost("")                // want "net.LookupHost"
	stdnet.ResolveTCPAddr("tcp", "db:1") // want "net.ResolveTCPAddr"
	core.Blocking(func(context.Context) (int, error) { return <-ch, nil }).Await(t)
	http.ListenAndServe("", nil)               // want "http.ListenAndServe"
	future.BlockOn(t.Context(), core.Sleep(1)) // want "future.BlockOn"
	rt.Shutdown(t.Context())                   // want "Runtime.Shutdown"
	core.Run(t.Context(), core.Config{}, nil)  // want "core.Run"
	go log.Print(<-ch)                         // want "a channel receive"
}

type poller struct{ ch chan int }

func (p poller) Poll(*future.Context) future.Poll[int] { return future.Done(<-p.ch, nil) } // want "a channel receive"

func futures(ch chan int) (a, b, c future.Future[int]) {
	a = future.Async(func(future.Awaiter) (int, error) { return <-ch, nil })                        // want "a channel receive"
	b = future.Func(func(*future.Context, bool) future.Poll[int] { return future.Done(<-ch, nil) }) // want "a channel receive"
	c = future.Map(a, func(int, error) (int, error) { return <-ch, nil })                           // want "a channel receive"
	return a, b, c
}

type store interface{ load() }
type slow struct{}

func (slow) load() { time.Sleep(1) }

type server struct {
	store store
	hook  func()
	jobs  chan int
}

func newServer() *server { return &server{slow{}, library.Backoff, make(chan int, 100)} }

func ping(n int) { pong(n) }
func pong(n int) {
	if n > 0 {
		ping(n - 1)
	}
	time.Sleep(1)
}

func ownReport(t *core.Task) { time.Sleep(1) } // want "time.Sleep"

func indirect(t *core.Task, ch chan int, q *library.Queue[int], s *server, once *sync.Once) {
	library.Backoff() // want `\(library.Backoff -> library.pause -> time.Sleep\): await core.Sleep`
	library.First(ch) // want "library.First -> a channel receive"
	q.Put(1)          // want "library.Queue.Put -> a channel send"
	ping(1)           // want "blocking.ping -> blocking.pong -> time.Sleep"
	s.store.load()    // want "blocking.slow.load"
	s.hook()          // want "library.Backoff"
	s.jobs <- 1       // want "a channel send"
	ownReport(t)
	wait := func() { <-ch }
	wait() // want `the func at blocking.go:\d+ -> a channel receive`
	var again func()
	again = func() { library.Call(again); <-ch }
	again()                       // want "a channel receive"
	library.Call(library.Backoff) // want "library.Backoff"
	put := q.Put
	put(1) // want "library.Queue.Put"
	library.Call(func() {
		time.Sleep(1) // want "time.Sleep"
		<-ch          // want "a channel receive"
	})
	once.Do(func() {
		time.Sleep(1) // want "time.Sleep"
	})
	defer func() {
		<-ch // want "a channel receive"
	}()
	for range slices.Values([]int{1}) {
		time.Sleep(1) // want "time.Sleep"
	}
}

func sockets(t *core.Task, given stdnet.Conn, tcp *stdnet.TCPConn, ln stdnet.Listener) {
	given.Read(nil)                   // want "net.Conn.Read"
	tcp.Write(nil)                    // want "percore's net"
	ln.Accept()                       // want "Listener.Accept"
	conn, _ := stdnet.Dial("tcp", "") // want "net.Dial"
	defer conn.Close()
	conn.SetDeadline(time.Time{})
	lines := bufio.NewScanner(conn)
	lines.Scan()                     // want "bufio.Scanner.Scan"
	io.Copy(io.Discard, conn)        // want "io.Copy"
	fmt.Fprintln(conn)               // want "fmt.Fprintln"
	json.NewEncoder(given).Encode(1) // want "json.Encoder.Encode"
	library.Line(conn)               // want "library.Line -> bufio.Reader.ReadString"
	library.New(conn).Ping()         // want "library.Client.Ping"
	client, _ := library.Dial("")    // want "library.Dial"
	client.Ping()                    // want "library.Client.Ping"
	response, _ := http.Get("")      // want "http.Get"
	io.ReadAll(response.Body)        // want "io.ReadAll"
	dialled, _ := core.Blocking(func(context.Context) (stdnet.Conn, error) { return stdnet.Dial("tcp", "") }).Await(t)
	dialled.Read(nil)      // want "net.Conn.Read"
	library.Line(os.Stdin) // want "library.Line"
}

type session struct {
	conn stdnet.Conn
	in   *bufio.Reader
}

func (s *session) run() { s.in.ReadByte(); s.conn.Write(nil) }

func greet(t *core.Task, conn stdnet.Conn) { conn.Write(nil) }

func std(t *core.Task, conn *net.Conn, w io.Writer) {
	c := conn.Std(t)
	c.Read(nil)
	bufio.NewReader(c).ReadString('\n')
	io.Copy(c, bytes.NewReader(nil))
	library.Line(c)
	library.New(c).Ping()
	greet(t, c)
	(&session{c, bufio.NewReader(c)}).run()
	fmt.Fprintln(w)
	if response, err := http.ReadResponse(bufio.NewReader(c), nil); err == nil {
		io.ReadAll(response.Body)
	}
}

func right(t *core.Task, ch chan int, mu *sync.Mutex, wg *sync.WaitGroup, g *errgroup.Group, c *coop.Chan[int]) {
	select {
	case ch <- 1:
	case v := <-ch:
		log.Print(v)
	default:
	}
	mu.Lock()
	mu.Unlock()
	go func() { time.Sleep(1) }()
	go library.Backoff()
	wg.Go(func() { <-ch })
	g.Go(func() error { <-ch; return nil })
	time.AfterFunc(1, func() { ch <- 1 })
	library.Detach(func() { <-ch })
	library.Notify()
	library.Meant()
	core.SpawnBlocking(t, func(context.Context) (int, error) { return <-ch, nil }).Join().Await(t)
	slog.Info("")
	fmt.Fprintln(os.Stderr)
	os.Stdout.WriteString("")
	stdnet.SplitHostPort("")
	http.StatusText(200)
	stdnet.ResolveTCPAddr("tcp", "127.0.0.1:0")
	c.TrySend(1)
	coop.RecvFrom(ch).Await(t)
	close(ch)
	go feed(t, ch)
	time.Sleep(1) //percore:ok brief
}

func feed(t *core.Task, ch chan int) {
	for range ch {
		t.Go(func(*core.Task) error { return nil })
	}
}

//percore:ok the whole function
func meant(t *core.Task) {
	time.Sleep(1)
}

func onCore(rt *core.Runtime, f func()) { rt.Go(func(*core.Task) error { f(); return nil }) }

func offCore(rt *core.Runtime) {
	time.Sleep(1)
	onCore(rt, func() {
		time.Sleep(1) // want "time.Sleep"
	})
}

func values(ch chan int) func(func(int) bool) {
	return func(yield func(int) bool) { yield(<-ch) }
}

type worker struct{ t *core.Task }

func (w *worker) Step(ch chan int) {
	core.Sleep(1).Await(w.t)
	for range values(ch) { // want "a channel receive"
	}
}

type transport struct {
	stdnet.Conn
	tls *tls.Conn
}

func (*transport) Read([]byte) (int, error) { return 0, io.EOF }

func (c *transport) handshake(t *core.Task, standard *tls.Conn, role func(stdnet.Conn, *tls.Config) *tls.Conn) {
	c.tls = role(c, nil)
	c.tls.Handshake()
	standard.Handshake() // want "tls.Conn.Handshake"
}

type request struct{ reply chan int }

func ask(requests *coop.Chan[request]) int {
	r := request{make(chan int, 1)}
	requests.TrySend(r)
	return <-r.reply
}

func answer(t *core.Task, requests *coop.Chan[request]) {
	for r := range future.Repeat(requests.Recv).All(t) {
		r.reply <- 1
	}
}

func room(rt *core.Runtime, names []string, ok bool) {
	one, each, three, none, full, endless := make(chan int, 1), make(chan int, len(names)), make(chan int, 3), make(chan int), make(chan int, 1), make(chan int, 8)
	rt.Go(func(t *core.Task) error {
		if ok {
			one <- 1
			return nil
		}
		one <- 2
		none <- 1 // want "a channel send"
		full <- 1
		full <- 2 // want "a channel send"
		for i := range 3 {
			three <- i
		}
		for {
			endless <- 1 // want "a channel send"
		}
	})
	for range names {
		rt.Go(func(t *core.Task) error { each <- 1; return nil })
	}
}

func semaphore(t *core.Task, places, queue chan int) {
	for len(queue) > 0 {
		<-queue
	}
	if len(places) < cap(places) {
		places <- 1
	}
	select {
	case places <- 1:
		defer func() { <-places }()
	default:
	}
}
