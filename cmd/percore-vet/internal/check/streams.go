package check

import (
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// A source is what can be seen of where a reader or writer gets its bytes.
// A net.Conn may be the standard library's, which blocks, or come from
// Conn.Std, which awaits.
type source struct {
	remedy string           // not empty if it may block
	awaits bool             // it may be made from a task
	tasks  []ssa.Value      // those that it is seen to await with
	memory bool             // it may be something else that is known
	conn   bool             // it is held as a net.Conn on the way
	params []*ssa.Parameter // it may be whatever these are
}

// stream emits the effects of reading or writing v.
func (s site) stream(k kind, v ssa.Value, why cause) {
	if v == nil {
		return
	}
	from := s.sourceOf(v)
	from.conn = from.conn || k == streamsConn
	switch {
	case from.awaits:
		why.Remedy = ownStream
		for _, task := range from.tasks {
			s.emitOn(awaits, task, why)
		}
	case from.remedy != "":
		why.Remedy = from.remedy
		s.emit(blocks, nil, why)
	case len(from.params) > 0:
		k = streams
		if from.conn && !from.memory {
			k = streamsConn
		}
		for _, param := range from.params {
			s.emit(k, param, why)
		}
	case from.conn && !from.memory && s.tasks[s.instr.Parent()]:
		why.Remedy = useNet
		s.emit(blocks, nil, why)
	}
}

const ownStream = "call Std in the task that uses the stream, with that task's t"

func (p *program) sourceOf(v ssa.Value) source {
	var from source
	p.trace(v, &from, map[ssa.Value]bool{})
	return from
}

// remedyForParam says whether a stream parameter blocks, going by the callers in
// this package. A net.Conn does unless they show otherwise.
func (p *program) remedyForParam(e effect) string {
	from := source{conn: e.kind == streamsConn}
	seen := map[ssa.Value]bool{}
	p.trace(e.param, &from, seen)
	for i := 0; i < len(from.params); i++ {
		for _, arg := range p.passed(from.params[i]) {
			p.trace(arg, &from, seen)
		}
	}
	switch {
	case from.awaits:
		return ""
	case from.remedy == "" && from.conn && !from.memory:
		return useNet
	}
	return from.remedy
}

// trace adds to from what is known of v.
func (p *program) trace(v ssa.Value, from *source, seen map[ssa.Value]bool) {
	v = p.captured(v)
	if seen[v] {
		return
	}
	seen[v] = true
	from.conn = from.conn || typeKey(v.Type()) == "net.Conn" || typeKey(v.Type()) == "crypto/tls.Conn"
	if remedy := remedyFor(blockingStreams, streamKey(v)); remedy != "" {
		from.remedy = remedy
		return
	}
	earlier := p.copied(v)
	switch v := v.(type) {
	case *ssa.Parameter:
		from.params = append(from.params, v)
	case *ssa.Extract:
		earlier = append(earlier, v.Tuple)
	case *ssa.Alloc:
		from.memory = from.memory || len(p.fields[v]) == 0 && isStruct(deref(v.Type()))
		earlier = slices.Concat(p.fields[v], p.stores[cell{variable: v}])
	case *ssa.MakeInterface:
		from.memory = from.memory || p.isOwnStream(v)
	case *ssa.Slice:
		earlier = []ssa.Value{v.X}
	case *ssa.UnOp:
		if _, local := p.captured(v.X).(*ssa.Alloc); local {
			earlier = []ssa.Value{v.X}
		}
	case *ssa.Call:
		earlier = p.traceCall(v, from, seen)
	}
	if field, of := fieldOf(v); field != nil {
		earlier = p.traceField(field, of, from)
	}
	for _, e := range earlier {
		if _, basic := e.Type().Underlying().(*types.Basic); !basic {
			p.trace(e, from, seen)
		}
	}
}

// streamKey names v for the table of blocking streams.
func streamKey(v ssa.Value) string {
	switch v := v.(type) {
	case *ssa.Call:
		if key := keyOf(staticTarget(v.Common()).obj); remedyFor(blockingStreams, key) != "" {
			return key
		}
	case *ssa.UnOp:
		if global, ok := v.X.(*ssa.Global); ok && keyOf(global.Object()) == "os.Stdin" {
			return "os.Stdin"
		}
	}
	return typeKey(v.Type())
}

// traceCall returns the arguments that the result of call is taken to wrap.
func (p *program) traceCall(call *ssa.Call, from *source, seen map[ssa.Value]bool) []ssa.Value {
	callee := staticTarget(call.Common())
	if callee.obj == nil {
		callee.args = call.Call.Args // of a function value
	}
	if callee.obj != nil && callee.obj.Name() == "Await" {
		return nil // a net.Conn that a future yields is one for goroutines
	}
	if givenAwaiter(call) {
		from.awaits = true
		if callee.obj != nil && callee.obj.Name() == "Std" {
			from.tasks = append(from.tasks, callee.args[len(callee.args)-1])
		}
		return nil
	}
	remedy := p.opens(callee.fn, seen)
	if fact := p.imported[callee.obj]; fact != nil {
		remedy = fact.Opens
	}
	if remedy != "" {
		from.remedy = remedy
	}
	return slices.DeleteFunc(slices.Clone(callee.args), func(arg ssa.Value) bool {
		_, variadic := arg.(*ssa.Slice)
		return !variadic && !isStream(arg.Type())
	})
}

// traceField returns what to follow for a field of a struct. If constructors
// fill it from their parameters, it depends on which struct this is.
func (p *program) traceField(field *types.Var, of ssa.Value, from *source) []ssa.Value {
	stored := p.stores[cell{field: field}]
	given := func(v ssa.Value) bool {
		return slices.ContainsFunc(origins(v, p.unwrapped), func(origin ssa.Value) bool {
			_, ok := origin.(*ssa.Parameter)
			return ok
		})
	}
	if len(stored) > 0 && !slices.ContainsFunc(stored, given) {
		return stored
	}
	for _, v := range stored {
		for _, origin := range origins(v, p.unwrapped) {
			for _, arg := range origins(origin, p.passed) {
				if call, ok := arg.(*ssa.Call); ok && givenAwaiter(call) {
					from.awaits = true
				}
			}
		}
	}
	return []ssa.Value{of}
}

// unwrapped steps back as copied does, and from a call to the streams it was given.
func (p *program) unwrapped(v ssa.Value) []ssa.Value {
	if p.isOwnStream(v) {
		return nil
	}
	if call, ok := v.(*ssa.Call); ok && !givenAwaiter(call) {
		return slices.DeleteFunc(slices.Clone(call.Call.Args), func(arg ssa.Value) bool { return !isStream(arg.Type()) })
	}
	return p.copied(v)
}

// isOwnStream reports whether v is an interface that holds a type whose Read this package wrote.
func (p *program) isOwnStream(v ssa.Value) bool {
	made, ok := v.(*ssa.MakeInterface)
	if !ok {
		return false
	}
	read := method(made.X.Type(), "Read")
	return read != nil && read.Pkg() == p.pkg
}

// opens returns the remedy, if fn's first result is or holds a stream that blocks.
func (p *program) opens(fn *ssa.Function, seen map[ssa.Value]bool) string {
	var from source
	for _, result := range returned(fn, 0) {
		p.trace(result, &from, seen)
	}
	if from.awaits {
		return ""
	}
	return from.remedy
}

func givenAwaiter(call *ssa.Call) bool {
	return slices.ContainsFunc(call.Call.Args, func(arg ssa.Value) bool { return isAwaiter(arg.Type()) })
}
