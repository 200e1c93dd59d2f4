package schema

import (
	"net/url"
	"strconv"
	"strings"
)

// references finds the parts of one document. Nothing is ever fetched.
type references struct {
	bases map[*value]*url.URL // of the schemas that have an identifier
	named map[string]*value   // by identifier and anchor
	// old is whether the document is of draft 7 or before, where an identifier beside a $ref does not count.
	old bool
}

func newReferences(root *value) *references {
	base := &url.URL{Scheme: "schema", Path: "/"}
	r := &references{bases: map[*value]*url.URL{root: base}, named: map[string]*value{base.String(): root}}
	if draft := root.members["$schema"]; draft != nil {
		r.old = strings.Contains(draft.text, "/draft-0")
	}
	r.index(root, base)
	return r
}

func (r *references) index(v *value, base *url.URL) {
	id := v.members["$id"]
	if id == nil && (r.old || v.parent == nil) {
		id = v.members["id"] // This is draft 4's name.
	}
	if id != nil && id.kind == kindString && (!r.old || v.parent == nil || v.members["$ref"] == nil) {
		if address, err := base.Parse(id.text); err == nil {
			r.name(address, v)
			if !strings.HasPrefix(id.text, "#") && address.Fragment == "" {
				base, r.bases[v] = address, address
			}
		}
	}
	if anchor := v.members["$anchor"]; anchor != nil {
		address := *base
		address.Fragment = anchor.text
		r.name(&address, v)
	}
	for _, item := range v.items {
		switch item.name {
		case "const", "enum", "default", "examples":
		case "properties", "patternProperties", "$defs", "definitions", "dependentSchemas":
			for _, schema := range item.items {
				r.index(schema, base)
			}
		default:
			r.index(item, base)
		}
	}
}

func (r *references) name(address *url.URL, v *value) {
	if name := address.String(); r.named[name] == nil {
		r.named[name] = v
	}
}

// resolve returns what a $ref points to. Generators often give a nested schema an identifier and still point into
// the root, so the schemas around it are tried in turn.
func (r *references) resolve(ref *value) *value {
	address, err := url.Parse(ref.must(kindString).text)
	if err != nil {
		ref.refuse("is no valid reference: %.100q", ref.text)
	}
	for around := ref.parent; around != nil; around = around.parent {
		if base := r.bases[around]; base != nil {
			if found := r.find(base.ResolveReference(address), address.Fragment); found != nil {
				return found
			}
		}
	}
	ref.refuse("points to %.100q, which is not in this schema", ref.text)
	return nil
}

func (r *references) find(address *url.URL, fragment string) *value {
	path, isPointer := strings.CutPrefix(fragment, "/")
	if address.Fragment = fragment; !isPointer {
		return r.named[address.String()]
	}
	address.Fragment = ""
	v := r.named[address.String()]
	for step := range strings.SplitSeq(path, "/") {
		if v == nil {
			break
		}
		if i, err := strconv.Atoi(step); err == nil && v.kind == kindArray && i >= 0 && i < len(v.items) {
			v = v.items[i]
		} else {
			v = v.members[pointerUnescapes.Replace(step)]
		}
	}
	return v
}
