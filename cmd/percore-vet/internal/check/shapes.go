package check

import (
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

const module = "github.com/percore/percore/"

// keyOf names an object as the tables do: "net/http.Client.Do", "percore/core.Run".
func keyOf(obj types.Object) string {
	if obj == nil || obj.Pkg() == nil {
		return ""
	}
	if fn, ok := obj.(*types.Func); ok && fn.Signature().Recv() != nil {
		if receiver := typeKey(fn.Signature().Recv().Type()); receiver != "" {
			return receiver + "." + fn.Name()
		}
	}
	return pathOf(obj) + "." + obj.Name()
}

// typeKey is keyOf for a named type, or a pointer to one.
func typeKey(t types.Type) string {
	if named, ok := deref(t).(*types.Named); ok {
		return keyOf(named.Obj())
	}
	return ""
}

func deref(t types.Type) types.Type {
	if pointer, ok := types.Unalias(t).(*types.Pointer); ok {
		t = pointer.Elem()
	}
	return types.Unalias(t)
}

// nameOf names an object for people: "http.Client.Do".
func nameOf(obj types.Object) string {
	if obj.Pkg() == nil {
		return obj.Name()
	}
	if method, ok := strings.CutPrefix(keyOf(obj), "net.conn."); ok {
		return "net.Conn." + method // promoted to the exported types
	}
	return obj.Pkg().Name() + strings.TrimPrefix(keyOf(obj), pathOf(obj))
}

// pathOf returns the path of obj's package, as the tables write it.
func pathOf(obj types.Object) string {
	if obj == nil || obj.Pkg() == nil {
		return ""
	}
	if rest, ok := strings.CutPrefix(obj.Pkg().Path(), module); ok {
		return "percore/" + rest
	}
	return obj.Pkg().Path()
}

func method(t types.Type, name string) *types.Func {
	obj, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
	fn, _ := obj.(*types.Func)
	return fn
}

// isFuture reports whether t has the methods of a future, or is a branch of a Select.
func isFuture(t types.Type) bool {
	if key := typeKey(t); key == "percore/future.Outcome" || key == "percore/future.Branch" {
		return true
	}
	poll := method(t, "Poll")
	if poll == nil || method(t, "Cancel") == nil {
		return false
	}
	params, results := poll.Signature().Params(), poll.Signature().Results()
	return params.Len() == 1 && typeKey(params.At(0).Type()) == "percore/future.Context" &&
		results.Len() == 1 && typeKey(results.At(0).Type()) == "percore/future.Poll"
}

// isAwaiter reports whether one can await with a t: it is a task or an Awaiter,
// or embeds one.
func isAwaiter(t types.Type) bool {
	if _, basic := t.Underlying().(*types.Basic); basic {
		return false
	}
	for m := range types.NewMethodSet(t).Methods() {
		if m.Obj().Name() == "held" && m.Obj().Pkg().Path() == module+"internal/coro" {
			return true
		}
	}
	return false
}

func isFunc(t types.Type) bool {
	_, ok := t.Underlying().(*types.Signature)
	return ok
}

// takes reports whether fn has a parameter of the named type.
func takes(fn *ssa.Function, key string) bool {
	return slices.ContainsFunc(fn.Params, func(param *ssa.Parameter) bool { return typeKey(param.Type()) == key })
}

func takesAwaiter(fn *ssa.Function) bool {
	return slices.ContainsFunc(fn.Params, func(param *ssa.Parameter) bool { return isAwaiter(param.Type()) })
}

// paramTypes lists the types of fn's receiver and parameters.
func paramTypes(fn *types.Func) []types.Type {
	var list []types.Type
	if receiver := fn.Signature().Recv(); receiver != nil {
		list = append(list, receiver.Type())
	}
	for param := range fn.Signature().Params().Variables() {
		list = append(list, param.Type())
	}
	return list
}
