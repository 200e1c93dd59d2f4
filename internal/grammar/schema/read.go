package schema

import (
	"math/big"
	"slices"

	"github.com/specdec/specdec/internal/grammar/expr"
	"github.com/specdec/specdec/internal/grammar/regex"
)

// read returns the shapes of a schema's keywords. As the standard says, a word that is no keyword is an annotation.
func (d *Document) read(v *value) []*shape {
	shapes := d.all[:]
	if types := v.members["type"]; types != nil {
		shapes = d.readTypes(types)
	}
	// The order of the keywords decides the order of the members that they declare.
	for _, keyword := range v.items {
		if allowed, limits := d.readKeyword(keyword); limits {
			shapes = d.intersect(shapes, allowed, keyword)
		}
	}
	// These subtract, which succeeds most often when all else is known.
	for _, keyword := range v.items {
		switch keyword.name {
		case "not":
			shapes = d.subtract(shapes, d.shapesAt(keyword), keyword)
		case "oneOf":
			shapes = d.exactlyOne(shapes, keyword)
		case "if":
			shapes = d.conditional(shapes, keyword)
		}
	}
	return shapes
}

func (d *Document) shapesAt(v *value) []*shape { return d.shapesOf(d.schemaOf(v)) }

func (d *Document) readTypes(types *value) (shapes []*shape) {
	names := []*value{types}
	if types.kind == kindArray {
		names = types.items
	}
	for _, name := range names {
		if k := slices.Index(kindNames[:], name.must(kindString).text); k >= 0 {
			shapes = d.include(shapes, types, d.all[k])
		} else if name.text == "integer" {
			shapes = d.include(shapes, types, d.with(kindNumber, func(s *shape) { s.divisors = []test[*big.Rat]{{big.NewRat(1, 1), true}} }))
		} else {
			types.refuse("is %.40q, which is no type of JSON", name.text)
		}
	}
	return shapes
}

// readKeyword returns the shapes that one keyword allows, unless it limits nothing.
func (d *Document) readKeyword(v *value) (shapes []*shape, limits bool) {
	switch v.name {
	case "$ref":
		if d.references == nil {
			d.references = newReferences(d.root)
		}
		return d.shapesAt(d.references.resolve(v)), true
	case "allOf":
		shapes = d.all[:]
		for _, part := range v.must(kindArray).items {
			shapes = d.intersect(shapes, d.shapesAt(part), v)
		}
		return shapes, true
	case "anyOf":
		for _, part := range v.must(kindArray).items {
			shapes = d.include(shapes, v, d.shapesAt(part)...)
		}
		return shapes, true
	case "const":
		return d.constants(v, v), true
	case "enum":
		return d.constants(v, v.must(kindArray).items...), true
	case "dependencies", "dependentRequired", "dependentSchemas":
		return d.dependencies(v), true
	case "$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy":
		v.refuse("cannot be enforced")
	}
	shapes = slices.Clone(d.all[:])
	var s shape
	for k, read := range [...]func(*shape, *value) bool{
		kindNumber: d.readNumber, kindString: d.readString, kindArray: d.readArray, kindObject: d.readObject,
	} {
		if s = *d.all[k]; read != nil && read(&s, v) {
			shapes[k], limits = new(s), true
		}
	}
	return shapes, limits
}

func (d *Document) readNumber(s *shape, v *value) bool {
	isTrue := func(name string) bool { return v.parent.members[name].isTrue() }
	switch v.name {
	case "minimum":
		s.low = bound{v.number(), isTrue("exclusiveMinimum")}
	case "maximum":
		s.high = bound{v.number(), isTrue("exclusiveMaximum")}
	case "exclusiveMinimum", "exclusiveMaximum":
		if v.kind == kindBoolean {
			return false // In draft 4 it qualifies the bound beside it.
		}
		if v.name == "exclusiveMinimum" {
			s.low = bound{v.number(), true}
		} else {
			s.high = bound{v.number(), true}
		}
	case "multipleOf":
		if v.number().Sign() <= 0 {
			v.refuse("must be above 0")
		}
		if modulus, _ := scaled(v.number()); modulus.Cmp(big.NewInt(maxModulus)) > 0 {
			s.refusal = v.fault("cannot be enforced, since its digits make a number above %d", maxModulus)
		}
		s.divisors = []test[*big.Rat]{{v.number(), true}}
	case "format":
		return readNumberFormat(s, v.text)
	default:
		return false
	}
	return true
}

func (v *value) isTrue() bool { return v != nil && v.kind == kindBoolean && v.text == "true" }

func (d *Document) readString(s *shape, v *value) bool {
	switch v.name {
	case "minLength":
		s.least = v.count()
	case "maxLength":
		s.most = v.count()
	case "pattern":
		var p *pattern
		if p, s.refusal = readPattern(v, v.must(kindString).text); p != nil {
			s.patterns = []test[*pattern]{{p, true}}
		}
	case "format":
		return d.readStringFormat(s, v.must(kindString))
	default:
		return false
	}
	return true
}

func readPattern(keyword *value, text string) (*pattern, error) {
	parsed, err := regex.Parse(text)
	if err != nil {
		return nil, keyword.fault("cannot be enforced: %w", err)
	}
	return &pattern{parsed, keyword, map[regex.Spelling]expr.ID{}}, nil
}

func (d *Document) readArray(s *shape, v *value) bool {
	siblings := v.parent.members
	switch {
	case v.name == "minItems":
		s.least = v.count()
	case v.name == "maxItems":
		s.most = v.count()
	case v.name == "prefixItems", v.name == "items" && v.kind == kindArray:
		for _, item := range v.must(kindArray).items {
			s.prefix = append(s.prefix, d.schemaOf(item))
		}
	case v.name == "items":
		d.readRest(s, v, siblings["prefixItems"])
	case v.name == "additionalItems" && siblings["items"] != nil && siblings["items"].kind == kindArray:
		d.readRest(s, v, siblings["items"])
	case v.name == "uniqueItems" && v.must(kindBoolean).isTrue():
		s.unique = v
	case v.name == "contains", v.name == "unevaluatedItems" && d.schemaOf(v) != d.anything:
		s.refusal = v.fault("cannot be enforced")
	default:
		return false
	}
	return true
}

func (d *Document) readRest(s *shape, rest, prefix *value) {
	s.rest = d.schemaOf(rest)
	if prefix != nil {
		s.prefix = slices.Repeat([]*schema{d.anything}, len(prefix.items))
	}
}

func (d *Document) readObject(s *shape, v *value) bool {
	switch v.name {
	case "minProperties":
		s.least, s.counted = v.count(), v
	case "maxProperties":
		s.most = v.count()
	case "required":
		s.required = readNames(v)
	case "propertyNames":
		s.keys = d.schemaOf(v)
	case "properties", "patternProperties", "additionalProperties":
		return d.readMembers(s, v)
	case "unevaluatedProperties":
		s.refusal = v.fault("cannot be enforced")
		return d.schemaOf(v) != d.anything
	default:
		return false
	}
	return true
}

func readNames(list *value) (names []string) {
	for _, name := range list.must(kindArray).items {
		names = append(names, name.must(kindString).text)
	}
	return merged(nil, names)
}

// readMembers reads three keywords together, when it is given the first of them that the schema has.
func (d *Document) readMembers(s *shape, v *value) bool {
	siblings := v.parent.members
	properties, patterns, additional := siblings["properties"], siblings["patternProperties"], siblings["additionalProperties"]
	if properties != nil && v != properties || properties == nil && patterns != nil && v != patterns {
		return false
	}
	rule := &memberRule{properties: map[string]*schema{}}
	if properties != nil {
		for _, property := range properties.must(kindObject).items {
			rule.names, rule.properties[property.name] = append(rule.names, property.name), d.schemaOf(property)
		}
	}
	if patterns != nil {
		for _, property := range patterns.must(kindObject).items {
			if p, err := readPattern(patterns, property.name); err != nil {
				s.refusal = err
			} else {
				rule.patterns = append(rule.patterns, patternRule{p, d.schemaOf(property)})
			}
		}
	}
	if additional != nil && s.refusal == nil {
		rule.additional = d.schemaOf(additional)
	}
	s.names, s.rules = rule.names, []*memberRule{rule}
	return true
}

// dependencies says for each name that an object lacks it or keeps what depends on it.
func (d *Document) dependencies(keyword *value) []*shape {
	objects := d.all[kindObject:]
	for _, v := range keyword.must(kindObject).items {
		var then []*shape
		if v.kind == kindArray {
			then = []*shape{d.with(kindObject, func(s *shape) { s.required = readNames(v) })}
		} else {
			then = d.shapesAt(v)
		}
		either := append(d.intersect([]*shape{d.having(v.name, d.anything)}, then, keyword), d.lacking(v.name))
		objects = slices.DeleteFunc(d.intersect(objects, either, keyword), d.isEmpty)
	}
	return slices.Concat(d.all[:kindObject], objects)
}

// constants returns the shapes of exactly these values.
func (d *Document) constants(keyword *value, values ...*value) (shapes []*shape) {
	var scalars [kindArray]*shape
	for _, v := range values {
		if v.kind < kindArray {
			if scalars[v.kind] == nil {
				scalars[v.kind] = d.with(v.kind, func(*shape) {})
				shapes = append(shapes, scalars[v.kind])
			}
			scalars[v.kind].only = append(scalars[v.kind].only, v)
			continue
		}
		s, rule := *d.all[v.kind], &memberRule{properties: map[string]*schema{}}
		s.least, s.most = len(v.items), len(v.items)
		for _, item := range v.items {
			constant := d.lazy(keyword, func() []*shape { return d.constants(keyword, item) })
			if v.kind == kindArray {
				s.prefix = append(s.prefix, constant)
			} else {
				rule.names, rule.properties[item.name] = append(rule.names, item.name), constant
			}
		}
		if v.kind == kindObject {
			s.names, s.required, s.rules, s.least = rule.names, rule.names, []*memberRule{rule}, 0
		}
		shapes = d.include(shapes, keyword, &s)
	}
	return shapes
}
