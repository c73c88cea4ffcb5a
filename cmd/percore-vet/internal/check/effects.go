package check

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// A kind is a thing that calling a function does. All but the first three are
// done to a parameter.
type kind uint8

const (
	blocks      kind = iota // it waits, and keeps its thread
	unlocks                 // it releases a mutex that it did not take
	strays                  // it gives a task to a goroutine that awaits with it
	streams                 // it reads or writes the parameter
	streamsConn             // the same, as a net.Conn
	calls                   // it calls the parameter before it returns
	spawns                  // it has a goroutine call the parameter
	polls                   // it has a future call the parameter
	needs                   // it panics unless the parameter is the caller's own task
	awaits                  // the same, and it suspends that task
)

// A cause says why a function has an effect.
type cause struct {
	Chain  []string // the calls that lead to the operation, and last the operation
	Remedy string
}

func because(operation, remedy string) cause { return cause{[]string{operation}, remedy} }

// An effect is one thing that a function of this package does, and where.
type effect struct {
	kind  kind
	param *ssa.Parameter // of the function or one around it; nil if none, or unknown
	pos   token.Pos
	at    ssa.Instruction
	cause
}

// A summary is what callers need to know of a function. It is the fact that
// passes between packages.
type summary struct {
	Effects []paramEffect
	Opens   string // the remedy, if it returns a stream whose reads and writes block
	Result  resultKind
}

type paramEffect struct {
	Kind  kind
	Param int // counting the receiver
	Cause cause
}

// AFact implements analysis.Fact.
func (*summary) AFact() {}

// summary returns the fact to export for fn.
func (p *program) summary(fn *ssa.Function) *summary {
	s := &summary{Opens: p.opens(fn, map[ssa.Value]bool{}), Result: p.resultOf(target{fn: fn}, 0)}
	for _, e := range p.seenByCallers(fn) {
		if e.kind == blocks && isRuntime(p.pkg.Path()) && e.Remedy != awaitInstead {
			continue
		}
		s.Effects = append(s.Effects, paramEffect{e.kind, slices.Index(fn.Params, e.param), e.cause})
	}
	for i, param := range fn.Params {
		// Calls such as Conn.Std keep the awaiter, to await with it later.
		if isRuntime(p.pkg.Path()) && typeKey(param.Type()) == "percore/future.Awaiter" {
			s.Effects = append(s.Effects, paramEffect{Kind: needs, Param: i})
		}
	}
	return s
}

// seenByCallers returns the effects of fn that spread. A function that is known
// to run on a task answers for its own blocking.
func (p *program) seenByCallers(fn *ssa.Function) []effect {
	var seen []effect
	onTask := p.tasks[fn]
	for _, e := range p.effects[fn] {
		if e.kind == strays || onTask && (e.kind == blocks || e.kind == streams || e.kind == streamsConn) {
			continue
		}
		repeated := slices.ContainsFunc(seen, func(o effect) bool { return o.kind == e.kind && o.param == e.param })
		if !repeated || p.inline[fn.Syntax()] {
			seen = append(seen, e)
		}
	}
	return seen
}

// propagate finds the effects of every function. They only grow, so it ends.
func (p *program) propagate() {
	for changed := true; changed; {
		changed = false
		for _, fn := range slices.Backward(p.funcs) {
			before := len(p.effects[fn])
			for instr := range instructions(fn) {
				site{program: p, instr: instr, pos: instr.Pos()}.scan()
			}
			changed = changed || len(p.effects[fn]) > before
		}
	}
}

// A site is an instruction whose effects are being found.
type site struct {
	*program
	instr     ssa.Instruction
	pos       token.Pos
	following []ssa.Value // the function values being called, since they may call themselves
}

func (s site) emit(k kind, param *ssa.Parameter, why cause) {
	fn := s.instr.Parent()
	if param != nil && !encloses(param.Parent(), fn) {
		return
	}
	if k != calls && k != spawns && k != polls && k != unlocks && s.marks.cover(s.pos) {
		return
	}
	if k == blocks && why.Remedy == useFS && s.inTest(s.pos) {
		return // tests set up and inspect their files with package os
	}
	known := slices.ContainsFunc(s.effects[fn], func(e effect) bool {
		return e.kind == k && e.param == param && e.pos == s.pos && e.at == s.instr
	})
	if !known {
		s.effects[fn] = append(s.effects[fn], effect{k, param, s.pos, s.instr, why})
	}
}

func (p *program) inTest(pos token.Pos) bool {
	return strings.HasSuffix(p.fset.Position(pos).Filename, "_test.go")
}

func (s site) scan() {
	switch instr := s.instr.(type) {
	case *ssa.Send:
		if !s.hasRoom(instr) {
			s.emit(blocks, nil, because("a channel send", "await coop.SendTo, or use a coop.Chan"))
		}
	case *ssa.UnOp:
		if instr.Op == token.ARROW && !s.hasValue(instr) {
			s.emit(blocks, nil, because("a channel receive", "await coop.RecvFrom or coop.Done, or use a coop.Chan"))
		}
	case *ssa.Select:
		if instr.Blocking {
			s.emit(blocks, nil, because("a select without a default", "await future.Select, with coop.RecvFrom for each channel"))
		}
	case *ssa.MakeClosure:
		// What the body of a new task calls runs on a task too.
		if body := instr.Fn.(*ssa.Function); s.tasks[body] {
			for _, e := range s.effects[body] {
				if e.kind == calls {
					s.emit(polls, e.param, cause{})
				}
			}
		}
	case *ssa.Go:
		s.spawn(instr.Call.Value, instr.Call.Args)
		if instr.Call.IsInvoke() {
			s.spawnTarget(staticTarget(&instr.Call))
		}
	case ssa.CallInstruction:
		s.scanCall(instr.Common())
	}
}

func (s site) scanCall(call *ssa.CallCommon) {
	for _, arg := range call.Args {
		if body := targetOf(arg, nil); body.fn != nil {
			if loop, ok := body.fn.Syntax().(*ast.RangeStmt); ok {
				s.pos = loop.For // the call of an iterator has no position of its own
				s.apply(body)
			}
		}
	}
	if !call.IsInvoke() {
		s.call(call.Value, call.Args)
		return
	}
	abstract := staticTarget(call)
	s.apply(abstract)
	if len(s.lookUp(abstract.obj)) > 0 {
		return
	}
	// The method is known if the interface is only ever given one type.
	var only types.Type
	for _, v := range origins(call.Value, s.passed) {
		if types.IsInterface(v.Type()) || only != nil && !types.Identical(only, v.Type()) {
			return
		}
		only = v.Type()
	}
	if only != nil {
		obj, _, _ := types.LookupFieldOrMethod(only, true, call.Method.Pkg(), call.Method.Name())
		if concrete, ok := obj.(*types.Func); ok {
			s.apply(declared(s.instr.Parent().Prog, concrete, abstract.args))
		}
	}
}

// call emits the effects of calling the function value v.
func (s site) call(v ssa.Value, args []ssa.Value) {
	if slices.Contains(s.following, v) {
		return
	}
	s.following = append(slices.Clip(s.following), v)
	for _, origin := range origins(v, s.stored) {
		if param, ok := origin.(*ssa.Parameter); ok {
			s.emit(calls, param, cause{})
			if !encloses(param.Parent(), s.instr.Parent()) { // it came by way of a field
				for _, given := range origins(param, s.passed) {
					s.apply(targetOf(given, args))
				}
			}
		}
		s.apply(targetOf(origin, args))
	}
}

// each calls visit for every effect of t. The argument is the value to which it
// is done, as the caller knows it.
func (p *program) each(t target, visit func(e effect, arg ssa.Value)) {
	known := p.lookUp(t.obj)
	listed := len(known) > 0
	if !listed && t.fn != nil {
		for _, e := range p.seenByCallers(t.fn) {
			switch {
			case e.param == nil:
				visit(e, nil)
			case e.param.Parent() == t.fn:
				visit(e, t.arg(slices.Index(t.fn.Params, e.param)))
			default:
				visit(e, e.param)
			}
		}
		return
	}
	if fact := p.imported[t.obj]; !listed && fact != nil {
		known = fact.Effects
	}
	for _, e := range known {
		visit(effect{kind: e.Kind, cause: e.Cause}, t.arg(e.Param))
	}
}

// apply emits the effects of calling t.
func (s site) apply(t target) {
	if resolvesLiteral(t) {
		return
	}
	if t.fn != nil {
		s.borrowed[t.fn] = true
	}
	if isUnlock(t.obj) && !s.tookLock(t.arg(0)) {
		s.emit(unlocks, nil, cause{})
	}
	s.each(t, func(e effect, arg ssa.Value) {
		at, why := s, e.cause
		if t.fn != nil && s.inline[t.fn.Syntax()] && encloses(s.instr.Parent(), t.fn) {
			at.pos = e.pos // the line in the literal is the one to mend
		} else {
			why.Chain = slices.Concat([]string{s.describe(t)}, why.Chain)
		}
		at.emitOn(e.kind, arg, why)
	})
}

func (p *program) describe(t target) string {
	if t.obj != nil {
		return nameOf(t.obj)
	}
	at := p.fset.Position(t.fn.Pos())
	return fmt.Sprintf("the func at %s:%d", filepath.Base(at.Filename), at.Line)
}

// emitOn emits what it means for this function that a callee does k to arg.
func (s site) emitOn(k kind, arg ssa.Value, why cause) {
	switch k {
	case blocks, unlocks:
		s.emit(k, nil, why)
	case streams, streamsConn:
		s.stream(k, arg, why)
	case calls:
		s.call(arg, nil)
	case spawns:
		s.spawn(arg, nil)
	case polls:
		for _, origin := range origins(arg, s.stored) {
			if fn := targetOf(origin, nil).fn; fn != nil {
				s.polled[fn] = true
			} else if param, ok := origin.(*ssa.Parameter); ok {
				s.emit(polls, param, why)
			}
		}
	case needs, awaits:
		if arg == nil {
			s.emit(k, nil, why)
		}
		for _, origin := range origins(arg, s.task) {
			param, _ := origin.(*ssa.Parameter)
			s.emit(k, param, why)
		}
	}
}

// task steps back from an awaiter, also out of a struct that keeps one.
func (p *program) task(v ssa.Value) []ssa.Value {
	if field, of := fieldOf(v); field != nil {
		return []ssa.Value{of}
	}
	kept := slices.DeleteFunc(slices.Clone(p.fields[p.captured(v)]), func(v ssa.Value) bool { return !isAwaiter(v.Type()) })
	return append(kept, p.copied(v)...)
}

// spawn emits the effects of having a goroutine call the function value v.
func (s site) spawn(v ssa.Value, args []ssa.Value) {
	if slices.Contains(s.following, v) {
		return
	}
	s.following = append(slices.Clip(s.following), v)
	for _, origin := range origins(v, s.stored) {
		if param, ok := origin.(*ssa.Parameter); ok {
			s.emit(spawns, param, cause{})
		}
		s.spawnTarget(targetOf(origin, args))
	}
}

func (s site) spawnTarget(t target) {
	if t.fn != nil {
		s.elsewhere[t.fn] = true
	}
	s.each(t, func(e effect, arg ssa.Value) {
		switch e.kind {
		case calls, spawns:
			s.spawn(arg, nil)
		case streams, streamsConn:
			if arg != nil && (e.param == nil || e.param.Parent() == t.fn) && len(s.sourceOf(arg).tasks) > 0 {
				s.emit(strays, nil, because(s.describe(t), ownStream))
			}
		case needs, awaits:
			if e.param != nil && e.param.Parent() != t.fn {
				return // captured, and so found in the literal itself
			}
			for _, origin := range origins(arg, s.task) {
				if isAwaiter(origin.Type()) {
					s.emit(strays, nil, because(s.describe(t), ""))
				}
			}
		}
	})
}
