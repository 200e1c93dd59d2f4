package adapt

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/ridge"
)

// The drafter norms its context, so only the direction of a map's result matters. Each row of the fit is therefore
// scaled, on both sides, to a size of about 1. Otherwise the huge states of a text's first token would outweigh the rest.

// rows appends a text's scaled states and contexts, from some position on.
func (r *run) rows(x, y []float32, t text, from int) ([]float32, []float32) {
	for position := from; position < t.states.Len(); position++ {
		first, size := len(x), 1.0
		for _, layer := range r.state.Taps {
			state := t.states.At(position, layer)
			x, size = append(x, state...), size*math.Pow(rms(state), 1/float64(len(r.state.Taps)))
		}
		scale(x[first:], 1/size)
		context := t.contexts[position*r.channels:][:r.channels]
		y = append(y, context...)
		scale(y[len(y)-r.channels:], 1/rms(context))
		y = append(y, 1)
	}
	return x, y
}

// add puts a wave in the sums, but for the texts that are held out.
func (r *run) add(texts []text) error {
	const rowsAtOnce = 512
	var x, y []float32
	var previous []int32
	for i, t := range texts {
		// Held-out texts alternate with others, so that even a short suite has a part in both.
		if i%2 == 1 && len(r.state.HeldOut) < heldOutTexts {
			r.state.HeldOut = append(r.state.HeldOut, text{Tokens: t.Tokens, Prompt: t.Prompt})
		} else {
			// A start that texts share, such as a system message, counts once in a wave.
			shared := 0
			for shared < min(t.Prompt, len(previous)) && t.Tokens[shared] == previous[shared] {
				shared++
			}
			x, y = r.rows(x, y, t, shared)
			previous = t.Tokens
		}
		if len(x) >= rowsAtOnce*r.inputs() || i == len(texts)-1 && len(x) > 0 {
			if err := r.addRows(x, y); err != nil {
				return err
			}
			x, y = x[:0], y[:0]
		}
	}
	return nil
}

func (r *run) addRows(x, y []float32) error {
	if size := rms(x) + rms(y); math.IsNaN(size) || math.IsInf(size, 0) {
		return errors.New("the hidden states of the model or the donor are not finite: its weights are damaged")
	}
	for row := range slices.Chunk(y, r.channels+1) {
		for i := range r.state.Total {
			r.state.Total[i] += float64(row[i])
		}
		r.state.Tokens++
	}
	return r.sums.Add(x, y)
}

// A solution is the weights for one strength of the penalty, and how well they do on held-out rows.
type solution struct {
	weights []float32 // The last row predicts the constant 1.
	cosine  float64   // between the predicted and the donor's contexts, on average
}

// fit returns the maps that are worth measuring.
func (r *run) fit(ctx context.Context, heldOut []text) ([][]float32, error) {
	if err := r.addContexts(ctx, heldOut); err != nil {
		return nil, err
	}
	var x, y []float32
	for _, t := range heldOut {
		x, y = r.rows(x, y, t, t.Prompt-1)
	}
	best, err := r.search(ctx, x, y)
	if err != nil {
		return nil, err
	}
	fitted := r.amplify(best)
	if donors := r.donor.Target.Info(); donors.Hidden != r.info.Hidden || donors.Layers != r.info.Layers || len(r.state.Taps) != len(r.donor.drafter.Layers) {
		return [][]float32{fitted}, nil
	}
	return r.withDonorsMap(fitted, x)
}

// search starts with a penalty that weighs as much as a thousand rows, and changes it by steps while that helps.
func (r *run) search(ctx context.Context, x, y []float32) (solution, error) {
	const start, step, mostSteps = 1000.0, 4, 4
	best, err := r.solve(ctx, start, x, y)
	for _, factor := range []float64{step, 1.0 / step} {
		steps := 0
		for rows := start * factor; err == nil && steps < mostSteps; rows, steps = rows*factor, steps+1 {
			var next solution
			if next, err = r.solve(ctx, rows, x, y); err != nil || next.cosine <= best.cosine {
				break
			}
			best = next
		}
		if steps > 0 {
			break
		}
	}
	if err == nil && best.weights == nil {
		err = ridge.ErrSingular
	}
	return best, err
}

// solve penalises each weight by some rows' worth of the typical channel of its tap. A few channels are thousands of
// times larger than that, and get a floor that keeps float32 accurate. A singular problem gives the worst solution.
func (r *run) solve(ctx context.Context, rows float64, x, y []float32) (solution, error) {
	const floor = 1e-4
	penalties, err := r.sums.Squares()
	if err != nil {
		return solution{}, err
	}
	for tap := range slices.Chunk(penalties, r.info.Hidden) {
		typical := slices.Sorted(slices.Values(tap))[len(tap)/2] * rows / float64(r.state.Tokens)
		for i, squares := range tap {
			tap[i] = max(typical, floor*squares)
		}
	}
	weights, err := r.sums.Solve(ctx, penalties)
	if errors.Is(err, ridge.ErrSingular) {
		return solution{cosine: -1}, nil
	} else if err != nil {
		return solution{}, err
	}
	predicted, err := r.apply(weights, x)
	total, width := 0.0, r.channels+1
	for i := 0; i < len(predicted); i += width {
		got, want := predicted[i:][:r.channels], y[i:][:r.channels]
		total += dot(got, want) / float64(r.channels) / rms(got)
	}
	return solution{weights, total * float64(width) / float64(len(y))}, err
}

func (r *run) apply(weights, x []float32) ([]float32, error) {
	m, err := ridge.NewMap(backend.Of(r.cpu), ridge.Tensor(weights, r.inputs()))
	if err != nil {
		return nil, err
	}
	defer m.Free()
	y, err := m.Apply(x)
	return slices.Clone(y), err
}

// amplify moves predictions away from the mean context, the more the worse the fit is. Least squares draw them
// towards it, but the drafter was trained on contexts of full variety, and guesses better from such.
func (r *run) amplify(s solution) []float32 {
	gain := 1 / min(max(s.cosine, 0.75), 1)
	weights, constant := s.weights[:r.channels*r.inputs()], s.weights[r.channels*r.inputs():]
	for i, weight := range weights {
		mean := r.state.Total[i/len(constant)] / float64(r.state.Tokens)
		weights[i] = float32(gain*float64(weight) - (gain-1)*mean*float64(constant[i%len(constant)]))
	}
	return weights
}

// withDonorsMap serves a target of the donor's shape. If it is a fine-tune, the donor's own map passes on what the
// fine-tuning has taught, which the fitted one removes. So that map and the mean of the two are measured as well.
func (r *run) withDonorsMap(fitted, x []float32) ([][]float32, error) {
	tensor, _ := r.donor.drafterFiles.Tensor(adapted.MapName)
	donors, err := tensor.Floats()
	if err != nil {
		return nil, err
	}
	mean := make([]float32, len(fitted))
	for _, weights := range [][]float32{fitted, donors} {
		y, err := r.apply(weights, x)
		if err != nil {
			return nil, err
		}
		share := float32(0.5 / rms(y))
		for i, weight := range weights {
			mean[i] += share * weight
		}
	}
	return [][]float32{fitted, mean, donors}, nil
}

func dot(a, b []float32) (sum float64) {
	for i, value := range a {
		sum += float64(value) * float64(b[i])
	}
	return sum
}

// rms is never 0, so that it can be divided by.
func rms(values []float32) float64 {
	return math.Sqrt(dot(values, values)/float64(len(values)) + 1e-20)
}

func scale(values []float32, factor float64) {
	for i := range values {
		values[i] *= float32(factor)
	}
}
