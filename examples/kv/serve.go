package main

import (
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// flushAt keeps a short pipeline of GETs for long values from filling memory.
const flushAt = 64 << 10

// serve answers a client, taking as one pipeline all the requests that have arrived.
func serve(t *core.Task, conn *net.Conn, db *store) error {
	defer conn.Close()
	var out []byte
	for {
		if _, err := conn.Peek(len(conn.Buffered()) + 1).Await(t); err != nil {
			return err
		}
		commands, intact := takeCommands(conn)
		if err := db.execute(t, commands); err != nil {
			return err
		}
		for i, c := range commands {
			out = c.appendReply(out)
			if len(out) >= flushAt || i == len(commands)-1 {
				if _, err := conn.Write(out).Await(t); err != nil {
					return err
				}
				out = out[:0]
			}
		}
		if !intact {
			return hangUp(t, conn)
		}
	}
}

// takeCommands takes the whole requests that conn has buffered. If one is
// malformed, the last command says so, and the stream is no longer intact.
func takeCommands(conn *net.Conn) (commands []command, intact bool) {
	for {
		in := conn.Buffered()
		args, rest, err := parse(in)
		switch {
		case err == errPartial:
			return commands, true
		case err != nil:
			return append(commands, failure("Protocol error: "+err.Error())), false
		case len(args) > 0:
			commands = append(commands, interpret(args))
		}
		conn.Discard(len(in) - len(rest))
	}
}

// hangUp ends the stream and drops what the client still sends, for a second.
// Closing with bytes unread would reset it before it had read the last reply.
func hangUp(t *core.Task, conn *net.Conn) error {
	if err := conn.SetReadDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	_, err := conn.CloseWrite().Await(t)
	for dropped := make([]byte, 16<<10); err == nil; {
		_, err = conn.Read(dropped).Await(t)
	}
	return err
}
