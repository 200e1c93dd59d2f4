package lora

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/weight"
)

// addFactors adds the product of a module's two factors to its matrix.
func (m *merger) addFactors(o module) error {
	_, isEmbedding := o.parts["lora_embedding_A"]
	names := []string{"lora_A.weight", "lora_B.weight"}
	if isEmbedding {
		names = []string{"lora_embedding_A", "lora_embedding_B"}
	}
	a, b := o.parts[names[0]], o.parts[names[1]]
	if len(a.Shape) != 2 || len(b.Shape) != 2 {
		return nil // What stays in the module is refused.
	}
	delete(o.parts, names[0])
	delete(o.parts, names[1])
	if a.Rows() != b.Cols() {
		return fmt.Errorf("its factors have shapes %v and %v, whose ranks differ", a.Shape, b.Shape)
	}
	if experts := strings.TrimSuffix(o.name, ".base_layer"); strings.HasSuffix(experts, ".experts") {
		return m.addToExperts(experts, a, b)
	}

	base, err := m.find(o.weightName())
	if err != nil {
		return err
	}
	p := product{left: &factor{Tensor: b}, right: &factor{Tensor: a}, rank: a.Rows(), step: 1}
	shape := []int{b.Rows(), a.Cols()}
	if isEmbedding { // Its factors make the table's transpose.
		p.left, p.right = &factor{Tensor: a, transposed: true}, &factor{Tensor: b, transposed: true}
		slices.Reverse(shape)
	}
	if !slices.Equal(shape, base.Shape) {
		return misfit("the product of its factors", shape, base.Shape)
	}
	if p.scale, err = m.scale(o.name, p.rank); err != nil {
		return err
	}
	e := p.adder(base.Cols())
	if m.DoRA {
		if e, err = withMagnitudes(o, base, e, isEmbedding); err != nil {
			return err
		}
	}
	m.change(o.weightName(), e)
	return m.addBias(o, p.scale)
}

// withMagnitudes is DoRA: each output channel of the sum gets a trained length.
func withMagnitudes(o module, base weight.Tensor, sum edit, isEmbedding bool) (edit, error) {
	trained, ok := o.take("lora_magnitude_vector", "lora_magnitude_vector.weight")
	if !ok {
		return nil, errors.New("it has no lora_magnitude_vector, though use_dora is set")
	}
	channels := base.Rows()
	if isEmbedding {
		channels = base.Cols()
	}
	if !slices.Equal(trained.Shape, []int{channels}) {
		return nil, misfit("lora_magnitude_vector", trained.Shape, []int{channels})
	}
	lengths, err := finiteFloats(trained)
	if isEmbedding {
		return withColumnLengths(base, sum, lengths), err
	}
	return withRowLengths(base.Cols(), sum, lengths), err
}

// addBias honours lora_bias.
func (m *merger) addBias(o module, scale float32) error {
	trained, ok := o.take("lora_B.bias")
	if !ok {
		return nil
	}
	name := textOnly(o.name) + ".bias"
	base, ok := m.tensors[name]
	if !ok {
		return fmt.Errorf("lora_bias is set, but the model has no %s to add it to", name)
	}
	if !slices.Equal(trained.Shape, base.Shape) {
		return misfit("lora_B.bias", trained.Shape, base.Shape)
	}
	bias, err := finiteFloats(trained)
	m.change(name, func(values []float32, _ int) error {
		addScaled(values, bias, scale)
		return nil
	})
	return err
}

func expertName(experts string, i int, projection string) string {
	return fmt.Sprintf("%s.%d.%s.weight", experts, i, projection)
}

// splitExperts gives each expert of a layer its own tensors, if the checkpoint has them fused. Adapters come in
// both layouts too, whichever their base is stored in.
func (m *merger) splitExperts(module string) error {
	layer, _, _ := strings.Cut(module, ".experts")
	experts := layer + ".experts"
	// Only gpt-oss's experts have biases. Its factors can have the usual shapes, but are transposed and interleaved.
	if m.tensors[experts+".down_proj_bias"].Shape != nil || m.tensors[experts+".down_proj.bias"].Shape != nil {
		return errors.New("an adapter of gpt-oss's experts is not supported; " + mergeElsewhere)
	}
	for fused, projections := range map[string][]string{".gate_up_proj": {"gate_proj", "up_proj"}, ".down_proj": {"down_proj"}} {
		stack := m.tensors[experts+fused]
		if len(stack.Shape) != 3 {
			continue
		}
		delete(m.tensors, experts+fused)
		rows := stack.Shape[1] / len(projections)
		for i := range stack.Shape[0] {
			for j, projection := range projections {
				t := stack.Slice((i*len(projections)+j)*rows, rows)
				t.Name = expertName(strings.TrimSuffix(stack.Name, fused), i, projection)
				m.tensors[expertName(experts, i, projection)] = t
			}
		}
	}
	return nil
}

// addToExperts honours target_parameters, where one pair of factors serves all of a layer's experts. The file
// does not name the parameter, so the shapes tell which it is.
func (m *merger) addToExperts(module string, a, b weight.Tensor) error {
	experts, count := textOnly(module), 0
	down, err := m.find(expertName(experts, 0, "down_proj"))
	if err != nil {
		return err
	}
	for m.tensors[expertName(experts, count, "down_proj")].Data != nil {
		count++
	}
	parameter, projections := "down_proj", []string{"down_proj"}
	shape, gateUp := []int{b.Rows(), a.Cols()}, []int{2 * down.Cols(), down.Rows()}
	if slices.Equal(shape, gateUp) {
		parameter, projections = "gate_up_proj", []string{"gate_proj", "up_proj"}
	} else if !slices.Equal(shape, down.Shape) || a.Rows()%count != 0 {
		return fmt.Errorf("its factors have shapes %v and %v, which do not fit the model's %d experts; if an older peft saved it, %s",
			a.Shape, b.Shape, count, mergeElsewhere)
	}
	// A holds each expert's rows together, while B's columns take the experts in turn.
	p := product{left: &factor{Tensor: b}, right: &factor{Tensor: a}, rank: a.Rows() / count, step: count}
	if p.scale, err = m.scale(module+"."+parameter, p.rank); err != nil {
		return err
	}
	rows := b.Rows() / len(projections)
	for i := range count {
		for j, projection := range projections {
			name := expertName(experts, i, projection)
			if has, want := m.tensors[name].Shape, []int{rows, a.Cols()}; !slices.Equal(has, want) {
				return misfit("the product of its factors", want, has)
			}
			p.leftStart, p.rightStart = j*rows*b.Cols()+i, i*p.rank*a.Cols()
			m.change(name, p.adder(a.Cols()))
		}
	}
	return nil
}
