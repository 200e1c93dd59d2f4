package chat

import (
	"errors"
	"fmt"

	"github.com/ardanlabs/jinja"
)

// Limits on one rendering, far above what a real template needs.
const (
	maxSteps  = 1 << 20   // loop turns, macro calls and items of ranges
	maxBytes  = 64 << 20  // of all output, and of any one variable
	maxBuilt  = 512 << 20 // of all that operators and growing filters make, kept or not
	maxDepth  = 100       // of macro calls, and of values
	maxRange  = 100_000   // as in Jinja2's sandbox
	itemBytes = 64        // charged for each item of a list or dict
)

var errTooLarge = fmt.Errorf("a value grows past %d MiB or %d levels", maxBytes>>20, maxDepth)

type function = func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error)

// A budget stops a runaway template, which would otherwise hang, exhaust memory or overflow the stack.
type budget struct{ steps, printed, built, depth int }

// functions returns what a rewritten template calls.
func (b *budget) functions() map[string]function {
	return map[string]function{
		"__step": b.step, "__print": b.print, "__guard": b.guard, "__weigh": weigh, "range": b.makeRange,
		"__tojson": toJSON, "__trim": trim, "__string": stringify, "__method": b.method,
		"__part": b.part, "__times": b.times, "__measured": b.measured,
		"__attribute": attribute, "__item": item, "namespace": namespace, "__shown": shown, "__listed": listed,
	}
}

func (b *budget) spend(steps int) error {
	if b.steps += steps; b.steps > maxSteps {
		return fmt.Errorf("it runs for more than %d steps", maxSteps)
	}
	return nil
}

func (b *budget) step([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	return jinja.Undefined(), b.spend(1)
}

func (b *budget) print(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	text := toText(args[0])
	if b.printed += len(text); b.printed > maxBytes {
		return jinja.Undefined(), fmt.Errorf("it prints more than %d MiB", maxBytes>>20)
	}
	return jinja.NewString(text), nil
}

// guard wraps a macro so that its calls are counted.
func (b *budget) guard(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	macro := args[0].AsCallable()
	return jinja.NewCallable(macro.Name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
		b.depth++
		defer func() { b.depth-- }()
		if b.depth > maxDepth {
			return jinja.Undefined(), fmt.Errorf("macro %s nests deeper than %d calls", macro.Name, maxDepth)
		}
		if _, err := weigh(args, named); err != nil {
			return jinja.Undefined(), err
		}
		if err := b.spend(1); err != nil {
			return jinja.Undefined(), err
		}
		return macro.Fn(args, named)
	}), nil
}

func (b *budget) makeRange(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	bounds := []int64{0, 0, 1} // start, stop, step
	if len(args) == 1 {
		args = []jinja.Value{jinja.NewInt(0), args[0]}
	}
	for i, arg := range args {
		if i >= len(bounds) || !arg.IsInt() {
			return jinja.Undefined(), errors.New("range takes one to three integers")
		}
		bounds[i] = arg.AsInt()
	}
	var items []jinja.Value
	for at, stop, step := bounds[0], bounds[1], bounds[2]; step >= 0 && at < stop || step < 0 && at > stop; at += step {
		if items = append(items, jinja.NewInt(at)); len(items) > maxRange {
			return jinja.Undefined(), fmt.Errorf("a range has more than %d items", maxRange)
		}
	}
	return jinja.NewList(items), b.spend(len(items))
}

// weigh refuses values that have grown too large, or hold themselves.
func weigh(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	room := roomLeft(jinja.NewList(args), maxBytes, 0)
	for _, value := range named {
		room = roomLeft(value, room, 0)
	}
	if room < 0 {
		return jinja.Undefined(), errTooLarge
	}
	return jinja.Undefined(), nil
}

func roomLeft(value jinja.Value, room, depth int) int {
	switch room -= itemBytes; {
	case room < 0 || depth > maxDepth:
		return -1
	case value.IsString():
		room -= len(value.AsString())
	case value.IsList():
		for _, item := range value.AsList().Items {
			room = roomLeft(item, room, depth+1)
		}
	case value.IsDict():
		for _, item := range value.AsDict().Data {
			room = roomLeft(item, room, depth+1)
		}
	}
	return room
}
