package main

import (
	"fmt"
	"strings"
)

// A command is a request that has been understood.
type command struct {
	ops   []op
	reply string // if it does not depend on ops
}

// settings are those that redis-benchmark asks for: nothing is kept on disk.
var settings = map[string]string{"save": "", "appendonly": "no"}

// interpret makes a command of args, which it does not keep.
func interpret(args [][]byte) command {
	name, args := strings.ToUpper(string(args[0])), args[1:]
	switch n := len(args); {
	case name == "GET" && n == 1:
		return command{ops: []op{{verb: get, key: string(args[0])}}}
	case name == "SET" && n == 2:
		return command{ops: []op{{verb: set, key: string(args[0]), value: string(args[1])}}, reply: "+OK\r\n"}
	case name == "DEL" && n > 0:
		ops := make([]op, n)
		for i, key := range args {
			ops[i] = op{verb: del, key: string(key)}
		}
		return command{ops: ops}
	case name == "PING" && n == 0:
		return command{reply: "+PONG\r\n"}
	case (name == "PING" || name == "ECHO") && n == 1:
		return command{reply: string(appendBulk(nil, string(args[0])))}
	case name == "CONFIG" && n == 2 && strings.EqualFold(string(args[0]), "GET"):
		key := strings.ToLower(string(args[1]))
		if value, ok := settings[key]; ok {
			return command{reply: string(appendBulk(appendBulk([]byte("*2\r\n"), key), value))}
		}
		return command{reply: "*0\r\n"}
	case name == "COMMAND": // redis-cli asks, for its hints
		return command{reply: "*0\r\n"}
	}
	if form, ok := forms[name]; ok {
		return failure("usage: " + name + " " + form)
	}
	return failure(fmt.Sprintf("unknown command %.32q", name))
}

var forms = map[string]string{
	"GET": "key", "SET": "key value", "DEL": "key [key ...]",
	"PING": "[message]", "ECHO": "message", "CONFIG": "GET name",
}

// failure returns a command that replies with why, which must be one line.
func failure(why string) command { return command{reply: "-ERR " + why + "\r\n"} }

// appendReply may be called once c's ops have been executed.
func (c command) appendReply(out []byte) []byte {
	switch {
	case c.reply != "":
		return append(out, c.reply...)
	case c.ops[0].verb == del:
		deleted := 0
		for _, o := range c.ops {
			if o.found {
				deleted++
			}
		}
		return fmt.Appendf(out, ":%d\r\n", deleted)
	case c.ops[0].found:
		return appendBulk(out, c.ops[0].value)
	default:
		return append(out, "$-1\r\n"...)
	}
}
