package doctor

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// The text is so easy that every working model foresees it well. It is scored as an answer too, since chat models
// may be poor at any other text.
const (
	question = "Explain the water cycle to a child."
	answer   = "The water cycle is the way that water moves around the Earth. It starts when the sun heats the water in " +
		"oceans, lakes and rivers. Some of the water turns into a gas called water vapor and rises into the air. This is " +
		"called evaporation. High in the sky the air is cold, so the water vapor turns back into tiny drops of water, which " +
		"form clouds. This is called condensation. When the drops become too heavy, they fall to the ground as rain or " +
		"snow. This is called precipitation. The water flows into rivers, and the rivers carry it back to the ocean. Then " +
		"the sun heats it again, and the cycle starts over."
)

const (
	// SmolLM2-135M-Instruct scores about 4, and random weights about the size of their vocabulary.
	sanePerplexity = 30
	// mostDifference bounds the mean difference between two devices' log-probabilities, which round differently.
	mostDifference = 0.15
	answerTokens   = 48
)

// run makes the checks that need the weights.
func (e *examination) run(ctx context.Context) {
	model, err := specdec.OpenModel(ctx, e.name, e.Options)
	if err != nil {
		e.add("weights", statusOf(err), "%v", err)
		return
	}
	defer model.Close()
	if e.Digest = model.Digest; model.Tokenizer == nil {
		e.add("weights", Failed, "they load, but there is no tokenizer to check them with")
		return
	}
	text, logprobs, err := bestReading(ctx, model)
	if err != nil {
		e.add("perplexity", statusOf(err), "%v", err)
		return
	}
	status, value := Failed, perplexity(logprobs)
	if value <= sanePerplexity {
		status = Passed
	}
	if value <= math.MaxFloat64 { // JSON has no NaN.
		e.Perplexity = value
	}
	e.add("perplexity", status, "%.2f on %d tokens of plain English; a working model has under %d", value, len(logprobs), sanePerplexity)
	e.compareSpeculation(ctx, model, text)
	_ = model.Close() // The CPU's copy may need its memory.
	e.compareWithCPU(ctx, text, logprobs)
}

func statusOf(err error) Status {
	if errors.Is(err, target.ErrOutOfMemory) || errors.Is(err, errors.ErrUnsupported) {
		return Unusable
	}
	return Failed
}

// A reading is the answer's tokens after those of some prompt.
type reading struct{ prompt, answer []int32 }

// promptsOf gives the bare question, and the question in the chat template: as it stands before a finished answer,
// and as it is asked. gpt-oss answers only after the first of those, and Gemma 4's larger sizes expect the second.
func promptsOf(model *specdec.Model) ([][]int32, error) {
	bare, err := model.PromptTokens(specdec.Request{Prompt: question + "\n\n", Raw: true})
	if err != nil {
		return nil, err
	}
	prompts := [][]int32{bare}
	chat, _ := model.Tokenizer.Render([]specdec.Message{{Role: "user", Content: question}, {Role: "assistant", Content: answer}},
		map[string]any{"add_generation_prompt": false}) // A fault in the template is a finding of its own.
	if before, _, found := strings.Cut(chat, answer); found {
		prompts = append(prompts, model.Tokenizer.Encode(before))
	}
	if asked, err := model.PromptTokens(specdec.Request{Prompt: question}); err == nil {
		prompts = append(prompts, asked)
	}
	return slices.CompactFunc(prompts, slices.Equal), nil
}

// bestReading scores the answer after each prompt.
func bestReading(ctx context.Context, model *specdec.Model) (best reading, logprobs []float64, err error) {
	prompts, err := promptsOf(model)
	if err != nil {
		return best, nil, err
	}
	for _, prompt := range prompts {
		r := reading{prompt, model.Tokenizer.Encode(answer)}
		scores, err := r.score(ctx, model)
		if err != nil {
			return best, nil, err
		}
		if logprobs == nil || perplexity(scores) < perplexity(logprobs) {
			best, logprobs = r, scores
		}
	}
	return best, logprobs, nil
}

// score gives the log-probability of each token of the answer.
func (r reading) score(ctx context.Context, model *specdec.Model) (logprobs []float64, err error) {
	engine, err := specdec.NewEngine(model, nil, specdec.Options{})
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	result, err := engine.Complete(ctx, specdec.Request{Tokens: slices.Concat(r.prompt, r.answer), PromptOnly: true, PromptLogprobs: true})
	if err != nil {
		return nil, err
	}
	for _, logprob := range result.PromptLogprobs[len(r.prompt)-1:] {
		logprobs = append(logprobs, logprob.Value)
	}
	return logprobs, nil
}

func perplexity(logprobs []float64) float64 {
	sum := 0.0
	for _, value := range logprobs {
		sum += value
	}
	return math.Exp(-sum / float64(len(logprobs)))
}

func (e *examination) compareSpeculation(ctx context.Context, model *specdec.Model, text reading) {
	drafter, err := model.OpenDrafter(ctx, e.Options)
	if drafter == nil && err == nil {
		e.add("speculation", Skipped, "there is no drafter")
		return
	}
	var engine *specdec.Engine
	if err == nil {
		engine, err = specdec.NewEngine(model, drafter, e.Options)
	}
	if err != nil {
		e.add("speculation", statusOf(err), "%v", err)
		return
	}
	defer engine.Close()
	var results [2]specdec.Result
	for i, speculation := range [...]specdec.Speculation{{Tree: 16}, {Block: 1}} { // A drafter must not have seen the answer.
		result, err := engine.Complete(ctx, specdec.Request{
			Tokens: text.prompt, MaxTokens: answerTokens, IgnoreEnd: true, Logprobs: true, Speculation: speculation,
		})
		if err != nil {
			e.add("speculation", statusOf(err), "%v", err)
			return
		}
		results[i] = *result
	}
	e.Answer = results[1].Text
	same := func(a, b specdec.Logprob) bool { return a.ID == b.ID && a.Value == b.Value }
	if !slices.EqualFunc(results[0].Logprobs, results[1].Logprobs, same) {
		e.add("speculation", Failed, "its answer or its log-probabilities differ from plain decoding's")
		return
	}
	e.add("speculation", Passed, "%d tokens and their log-probabilities equal plain decoding's; %s gives %.2f tokens a round",
		answerTokens, shortName(drafter.Info().Name), results[0].Stats.AcceptanceLength())
}

func (e *examination) compareWithCPU(ctx context.Context, text reading, logprobs []float64) {
	if strings.HasPrefix(e.Device, "cpu") {
		e.add("device", Skipped, "it is the CPU, which others are compared with")
		return
	}
	options := e.Options
	options.Device = nil
	var reference []float64
	model, err := specdec.OpenModel(ctx, e.name, options)
	if err == nil {
		defer model.Close()
		reference, err = text.score(ctx, model)
	}
	if err != nil {
		e.add("device", Skipped, "the CPU cannot run it: %v", err)
		return
	}
	status, difference := Failed, 0.0
	for i, want := range reference {
		difference += math.Abs(logprobs[i]-want) / float64(len(reference))
	}
	var remark string
	if difference <= mostDifference {
		status = Passed
	} else if e.Options.Quant == models.Q4 && !math.IsNaN(difference) {
		status, remark = Doubtful, "; each device rounds to q4 in its own way, so check with q8 or a quantised file"
	}
	e.add("device", status, "log-probabilities differ from the CPU's by %.2g on average (limit %.2g)%s", difference, mostDifference, remark)
}
