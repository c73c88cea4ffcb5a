package check

import (
	"go/token"
	"go/types"
	"iter"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// A cell is somewhere to store: a variable, or one field of every struct of a type.
type cell struct {
	variable ssa.Value
	field    *types.Var
}

func instructions(fn *ssa.Function) iter.Seq[ssa.Instruction] {
	return func(yield func(ssa.Instruction) bool) {
		for _, block := range fn.Blocks {
			for _, instr := range block.Instrs {
				if !yield(instr) {
					return
				}
			}
		}
	}
}

// index records where functions are mentioned and what is stored where.
// A function comes before its literals, so their bindings are known in time.
func (p *program) index() {
	for _, fn := range p.funcs {
		for instr := range instructions(fn) {
			for _, operand := range instr.Operands(nil) {
				if mentioned, ok := (*operand).(*ssa.Function); ok {
					mentioned = generic(mentioned)
					p.sites[mentioned] = append(p.sites[mentioned], instr)
				}
			}
			switch instr := instr.(type) {
			case *ssa.MakeClosure:
				for i, free := range instr.Fn.(*ssa.Function).FreeVars {
					p.bindings[free] = instr.Bindings[i]
				}
			case *ssa.Store:
				to := p.cellAt(instr.Addr)
				p.stores[to] = append(p.stores[to], instr.Val)
				if whole := p.container(instr.Addr); whole != p.captured(instr.Addr) {
					p.fields[whole] = append(p.fields[whole], instr.Val)
				}
			}
		}
	}
}

// generic returns the function of which fn is an instance, or else fn.
func generic(fn *ssa.Function) *ssa.Function {
	if origin := fn.Origin(); origin != nil {
		return origin
	}
	return fn
}

// captured returns the outer variable that v stands for in a closure, or else v.
func (p *program) captured(v ssa.Value) ssa.Value {
	for {
		free, ok := v.(*ssa.FreeVar)
		if !ok || p.bindings[free] == nil {
			return v
		}
		v = p.bindings[free]
	}
}

// container returns the struct, array or slice that addr points into, or else addr.
func (p *program) container(addr ssa.Value) ssa.Value {
	switch addr := addr.(type) {
	case *ssa.FieldAddr:
		return p.container(addr.X)
	case *ssa.IndexAddr:
		return p.container(addr.X)
	}
	return p.captured(addr)
}

func (p *program) cellAt(addr ssa.Value) cell {
	if field, _ := fieldOf(addr); field != nil {
		return cell{field: field}
	}
	return cell{variable: p.captured(addr)}
}

// fieldOf returns the field that v reads or points to, and the struct that has it.
func fieldOf(v ssa.Value) (field *types.Var, of ssa.Value) {
	var index int
	switch v := v.(type) {
	case *ssa.UnOp:
		if addr, ok := v.X.(*ssa.FieldAddr); ok {
			return fieldOf(addr)
		}
		return nil, nil
	case *ssa.FieldAddr:
		of, index = v.X, v.Field
	case *ssa.Field:
		of, index = v.X, v.Field
	default:
		return nil, nil
	}
	if fields, ok := deref(of.Type().Underlying()).Underlying().(*types.Struct); ok {
		return fields.Field(index).Origin(), of
	}
	return nil, nil
}

// A step returns the values of which v is a copy, if it knows any.
type step func(v ssa.Value) []ssa.Value

// copied steps back through conversions, branches and variables.
func (p *program) copied(v ssa.Value) []ssa.Value {
	switch v := v.(type) {
	case *ssa.Phi:
		return v.Edges
	case *ssa.MakeInterface:
		return []ssa.Value{v.X}
	case *ssa.ChangeInterface:
		return []ssa.Value{v.X}
	case *ssa.ChangeType:
		return []ssa.Value{v.X}
	case *ssa.TypeAssert:
		return []ssa.Value{v.X}
	case *ssa.Extract:
		if assert, ok := v.Tuple.(*ssa.TypeAssert); ok {
			return []ssa.Value{assert.X}
		}
	case *ssa.UnOp:
		if from := p.cellAt(v.X); v.Op == token.MUL && from.field == nil {
			return p.stores[from]
		}
	}
	return nil
}

// stored also steps back through fields, and out of functions that return a function.
func (p *program) stored(v ssa.Value) []ssa.Value {
	if field, _ := fieldOf(v); field != nil {
		return p.stores[cell{field: field}]
	}
	if call, ok := v.(*ssa.Call); ok && isFunc(v.Type()) {
		switch callee := staticTarget(call.Common()); keyOf(callee.obj) {
		case "sync.OnceFunc", "sync.OnceValue", "sync.OnceValues":
			return call.Call.Args
		default:
			return returned(callee.fn, 0)
		}
	}
	return p.copied(v)
}

// passed also steps back from a parameter to the arguments that this package gives it.
func (p *program) passed(v ssa.Value) []ssa.Value {
	param, ok := v.(*ssa.Parameter)
	if !ok {
		return p.stored(v)
	}
	var args []ssa.Value
	fn := param.Parent()
	for _, site := range p.sites[fn] {
		for _, call := range callsAt(site, fn) {
			args = append(args, call.Common().Args[slices.Index(fn.Params, param)])
		}
	}
	return args
}

// callsAt returns the direct calls of fn that come of its mention at site.
func callsAt(site ssa.Instruction, fn *ssa.Function) []ssa.CallInstruction {
	users := []ssa.Instruction{site}
	if closure, ok := site.(*ssa.MakeClosure); ok {
		users = *closure.Referrers()
	}
	var calls []ssa.CallInstruction
	for _, user := range users {
		if call, ok := user.(ssa.CallInstruction); ok && staticTarget(call.Common()).fn == fn {
			calls = append(calls, call)
		}
	}
	return calls
}

// origins steps back from v as far as it can. It leaves out nil.
func origins(v ssa.Value, back step) []ssa.Value {
	var found []ssa.Value
	seen := map[ssa.Value]bool{}
	var visit func(ssa.Value)
	visit = func(v ssa.Value) {
		if _, constant := v.(*ssa.Const); v == nil || seen[v] || constant && !isStruct(v.Type()) {
			return
		}
		seen[v] = true
		earlier := back(v)
		if len(earlier) == 0 {
			found = append(found, v)
		}
		for _, e := range earlier {
			visit(e)
		}
	}
	visit(v)
	return found
}

func isStruct(t types.Type) bool {
	_, ok := t.Underlying().(*types.Struct)
	return ok
}

// returned lists the values that fn gives as its result i.
func returned(fn *ssa.Function, i int) []ssa.Value {
	if fn == nil {
		return nil
	}
	var values []ssa.Value
	for instr := range instructions(fn) {
		if ret, ok := instr.(*ssa.Return); ok && i < len(ret.Results) {
			values = append(values, ret.Results[i])
		}
	}
	return values
}

// A target is what a call runs. Its arguments begin with the receiver.
type target struct {
	fn   *ssa.Function // if its body is in this package
	obj  types.Object  // unless it is a literal
	args []ssa.Value
}

func (t target) arg(i int) ssa.Value {
	if i < 0 || i >= len(t.args) {
		return nil
	}
	return t.args[i]
}

// staticTarget returns the function or interface method that call names.
func staticTarget(call *ssa.CallCommon) target {
	if call.IsInvoke() {
		return target{obj: call.Method.Origin(), args: slices.Concat([]ssa.Value{call.Value}, call.Args)}
	}
	return targetOf(call.Value, call.Args)
}

// targetOf returns the target of calling v, which is zero unless v is a function or closure.
func targetOf(v ssa.Value, args []ssa.Value) target {
	closure, _ := v.(*ssa.MakeClosure)
	if closure != nil {
		v = closure.Fn
	}
	fn, ok := v.(*ssa.Function)
	if !ok {
		return target{}
	}
	obj, ok := fn.Object().(*types.Func)
	if !ok {
		return target{fn: generic(fn), args: args}
	}
	if closure != nil { // a method value
		args = slices.Concat(closure.Bindings, args)
	}
	return declared(fn.Prog, obj, args)
}

func declared(prog *ssa.Program, obj *types.Func, args []ssa.Value) target {
	t := target{obj: obj.Origin(), args: args}
	if fn := prog.FuncValue(obj.Origin()); fn != nil && len(fn.Blocks) > 0 {
		t.fn = fn
	}
	return t
}

// reaches reports whether b can run after a, without passing through avoid.
func reaches(a, b, avoid *ssa.BasicBlock) bool {
	seen := map[*ssa.BasicBlock]bool{avoid: true}
	var visit func(*ssa.BasicBlock) bool
	visit = func(block *ssa.BasicBlock) bool {
		if seen[block] {
			return false
		}
		seen[block] = true
		return block == b || slices.ContainsFunc(block.Succs, visit)
	}
	return slices.ContainsFunc(a.Succs, visit)
}

// precedes reports whether a runs before b on every path of their function.
func precedes(a, b ssa.Instruction) bool {
	if a.Block() == b.Block() {
		return slices.Index(a.Block().Instrs, a) < slices.Index(a.Block().Instrs, b)
	}
	return a.Parent() == b.Parent() && a.Block().Dominates(b.Block())
}

// encloses reports whether inner is outer, or is written inside it.
func encloses(outer, inner *ssa.Function) bool {
	for inner != nil && inner != outer {
		inner = inner.Parent()
	}
	return inner != nil
}

// same reports whether a and b are visibly one variable or object.
func (p *program) same(a, b ssa.Value) bool {
	fieldA, ofA := fieldOf(a)
	fieldB, ofB := fieldOf(b)
	if fieldA != nil || fieldB != nil {
		return fieldA == fieldB && p.same(ofA, ofB)
	}
	a, b = p.captured(a), p.captured(b)
	return a == b || slices.Equal(origins(a, p.copied), origins(b, p.copied))
}
