// Package schema turns a JSON Schema into an expression.
//
// It works in two steps. First a schema becomes a union of shapes, each with one type and no allOf, $ref or other
// combinator left at its top. Then each shape is written as an expression. Members and items are expanded only when
// they are reached, which lets a schema refer to itself.
//
// Every text of the expression is valid. Not every valid text is in it: members come in the schema's order, white
// space is bounded, and some values have one spelling.
package schema

import (
	"encoding/binary"
	"slices"

	"github.com/specdec/specdec/internal/grammar/expr"
)

// The limits of a schema.
const (
	MaxBytes        = 1 << 20
	MaxDepth        = 128  // of its JSON
	maxAlternatives = 2048 // of one value, once the combinators are multiplied out
	maxNesting      = 2048 // of schemas inside each other, through references too
)

// A schema is a set of values, of which the shapes are worked out on first use.
type schema struct {
	id     uint32
	source *value    // that a fault is blamed on
	parts  []*schema // if it is an intersection
	expand func() []*shape

	complement *schema // once it is needed
	negated    bool    // it is defined as all that its complement is not

	shapes              []*shape
	expanded, expanding bool

	written       expr.ID
	done, writing bool
}

// A Document is a schema that is being compiled. Its methods fail as those of its Table do.
type Document struct {
	t    *expr.Table
	root *value

	references    *references
	schemas       map[*value]*schema
	intersections map[string]*schema
	scalars       map[*shape]expr.ID
	formats       map[string]*pattern
	count         uint32
	nesting       int

	// all has a shape with no limits for each kind.
	all               [len(kindNames)]*shape
	anything, nothing *schema

	syntax
}

// Read parses a schema.
func Read(t *expr.Table, document []byte) *Document {
	root, err := parse(document)
	if err != nil {
		expr.Fail(err)
	}
	d := &Document{
		t: t, root: root, syntax: newSyntax(t),
		schemas: map[*value]*schema{}, intersections: map[string]*schema{}, scalars: map[*shape]expr.ID{}, formats: map[string]*pattern{},
	}
	for k := range d.all {
		d.all[k] = &shape{kind: kind(k), most: expr.Unbounded}
	}
	d.anything, d.nothing = d.lazy(root, func() []*shape { return d.all[:] }), d.lazy(root, func() []*shape { return nil })
	return d
}

// Value matches the JSON that the schema allows.
func (d *Document) Value() expr.ID { return d.write(d.schemaOf(d.root)) }

// Object is Value, for objects alone.
func (d *Document) Object() expr.ID {
	return d.write(d.both(d.schemaOf(d.root), d.lazy(d.root, func() []*shape { return d.all[kindObject:] })))
}

func (d *Document) lazy(source *value, expand func() []*shape) *schema {
	d.t.Spend(100)
	d.count++
	return &schema{id: d.count, source: source, expand: expand}
}

func (d *Document) schemaOf(v *value) *schema {
	switch {
	case v.kind == kindBoolean && v.text == "true", v.kind == kindObject && len(v.items) == 0:
		return d.anything
	case v.kind == kindBoolean:
		return d.nothing
	case v.kind != kindObject:
		v.refuse("must be an object or a boolean, not of type %s", kindNames[v.kind])
	case d.schemas[v] == nil:
		d.schemas[v] = d.lazy(v, func() []*shape { return d.read(v) })
	}
	return d.schemas[v]
}

// both intersects two schemas, of which nil allows anything. The same parts give the same schema, so that
// intersecting recursive schemas comes to an end.
func (d *Document) both(a, b *schema) *schema {
	switch {
	case a == nil || a == d.anything || b == d.nothing:
		return d.orAnything(b)
	case b == nil || b == d.anything || a == d.nothing || a == b:
		return a
	}
	var parts []*schema
	var name []byte
	for _, part := range slices.Concat(a.flat(), b.flat()) {
		if d.t.Spend(len(parts)); !slices.Contains(parts, part) {
			parts, name = append(parts, part), binary.LittleEndian.AppendUint32(name, part.id)
		}
	}
	s := d.intersections[string(name)]
	if s == nil {
		s = d.lazy(b.source, func() []*shape { return d.intersectAll(parts...) })
		s.parts, d.intersections[string(name)] = parts, s
	}
	return s
}

// intersectAll takes negated parts last, since subtracting succeeds most often when all else is known.
func (d *Document) intersectAll(parts ...*schema) []*shape {
	shapes := d.all[:]
	for _, part := range parts {
		if !part.negated {
			shapes = d.intersect(shapes, d.shapesOf(part), part.source)
		}
	}
	for _, part := range parts {
		if part.negated {
			shapes = d.subtract(shapes, d.shapesOf(part.complement), part.source)
		}
	}
	return shapes
}

func (d *Document) orAnything(s *schema) *schema {
	if s == nil {
		return d.anything
	}
	return s
}

func (s *schema) flat() []*schema {
	if s.parts != nil {
		return s.parts
	}
	return []*schema{s}
}

func (d *Document) shapesOf(s *schema) []*shape {
	if s.expanding {
		s.source.refuse("refers to itself with no object or array in between")
	}
	if !s.expanded {
		defer d.enter(s.source, &s.expanding)()
		s.shapes, s.expanded = s.expand(), true
	}
	return s.shapes
}

// enter sets a flag and counts a level of nesting, until the returned function is called.
func (d *Document) enter(at *value, flag *bool) (leave func()) {
	if d.nesting == maxNesting {
		at.refuse("lies deeper than the limit of %d schemas, counting references", maxNesting)
	}
	d.nesting, *flag = d.nesting+1, true
	return func() { d.nesting, *flag = d.nesting-1, false }
}

// write returns a schema's expression. One that is reached while it is being written becomes a rule.
func (d *Document) write(s *schema) expr.ID {
	if s.writing && s.written == expr.Nothing {
		s.written = d.t.Rule()
	}
	if s.done || s.writing {
		return s.written
	}
	defer d.enter(s.source, &s.writing)()
	var forms []expr.ID
	for _, shape := range d.shapesOf(s) {
		forms = append(forms, d.writeShape(shape))
	}
	written := d.t.Either(forms...)
	if s.written != expr.Nothing {
		d.t.Define(s.written, written)
	}
	s.written, s.done = written, true
	return written
}
