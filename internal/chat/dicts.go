package chat

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ardanlabs/jinja"
)

// Jinja2 reads d.name as a method before a key, and d["name"] as a key before a method. The engine knows only
// keys first, so these names go through attribute and item.
var (
	dictMethods = []string{"items", "keys", "values", "get", "copy"}
	// changingMethods are undefined in transformers' sandbox. Some could make a value that holds itself.
	changingMethods = []string{"update", "pop", "popitem", "clear", "setdefault", "append", "insert"}
)

// namespaceMark is a key that tells a namespace, which has no methods, from a dict.
const namespaceMark = "__namespace"

func namespace(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	space := jinja.NewDict()
	if len(args) > 0 && args[0].IsDict() {
		space = copyDict(args[0].AsDict())
	}
	for name, value := range named {
		space.AsDict().Set(name, value)
	}
	space.AsDict().Set(namespaceMark, jinja.None())
	return space, nil
}

func copyDict(dict *jinja.Dict) jinja.Value {
	clone := jinja.NewDict()
	clone.AsDict().Keys, clone.AsDict().Data = slices.Clone(dict.Keys), maps.Clone(dict.Data)
	return clone
}

// attribute is value.name, for the name of a method.
func attribute(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	value, name := args[0], args[1].AsString()
	switch {
	case value.IsUndefined():
		return value, fmt.Errorf("an undefined value has no attribute %s", name)
	case !value.IsDict():
		return jinja.Undefined(), nil
	case value.AsDict().Has(namespaceMark), name == "append", name == "insert":
		return value.AsDict().Data[name], nil
	case !slices.Contains(dictMethods, name):
		return jinja.Undefined(), nil
	}
	return jinja.NewCallable(name, func(ordered []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		return callDict(value.AsDict(), name, arguments{ordered: ordered}), nil
	}), nil
}

// item is value["name"], for the name of a method.
func item(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	if value, name := args[0], args[1].AsString(); value.IsDict() && value.AsDict().Has(name) {
		return value.AsDict().Data[name], nil
	}
	return attribute(args, named)
}

func callDict(dict *jinja.Dict, method string, args arguments) jinja.Value {
	switch method {
	case "copy":
		return copyDict(dict)
	case "keys":
		return stringList(dict.Keys)
	case "get":
		if value, ok := dict.Get(toText(args.get(0, ""))); ok {
			return value
		}
		return args.get(1, "")
	}
	items := make([]jinja.Value, dict.Len())
	for i, key := range dict.Keys {
		if items[i] = dict.Data[key]; method == "items" {
			items[i] = jinja.NewList([]jinja.Value{jinja.NewString(key), items[i]})
		}
	}
	return jinja.NewList(items)
}
