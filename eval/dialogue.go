package eval

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
)

// A dialogue is a unit on its way through its turns.
type dialogue struct {
	unit
	*Prompt
	turns   []turn // those answered
	skipped *Skip
	// saved has the answers of an evaluation that has since grown, and lacks the indices of the variants to be run.
	saved []answer
	lacks []int
}

// A turn is a request, and then its answer.
type turn struct {
	turnName
	// request has its prompt as tokens.
	request specdec.Request
	message string
	// key identifies the turn and all that decides its answer, but for the model.
	key string

	tokens       []int32 // the answer's
	text, finish string
	// The target's chance of each of them and its entropy there, once they are weighed.
	chances []float64
	entropy []float32
}

// recall answers the dialogue's next turn from the saved answers, if they have it.
func (d *dialogue) recall(t *turn) bool {
	if len(d.turns) >= len(d.saved) {
		return false
	}
	a := d.saved[len(d.turns)]
	t.tokens, t.text, t.finish = a.Tokens, a.Text, a.FinishReason
	return true
}

func (t *turn) answered(result *specdec.Result) {
	t.tokens, t.text, t.finish = result.Tokens, result.Text, string(result.FinishReason)
}

// whole is the prompt and the answer.
func (t *turn) whole() []int32 { return slices.Concat(t.request.Tokens, t.tokens) }

func (t *turn) entry(p *Prompt) capture.Entry {
	e := capture.Entry{
		Version: formatVersion, Suite: t.Suite, ID: t.ID, Turn: t.Turn, Sample: t.Sample, Category: p.Category,
		Tokens: t.whole(), PromptLength: len(t.request.Tokens), Text: t.text, FinishReason: t.finish, Key: t.key, Source: p.Source,
	}
	if t.finish != "" {
		e.Seed, e.Temperature = t.request.Sampling.Seed, t.request.Sampling.Temperature
	}
	return e
}

func (p *plan) begin(u unit) *dialogue {
	return &dialogue{unit: u, Prompt: &p.sections[u.suite].Prompts[u.prompt]}
}

// next returns a dialogue's next turn, or nil after its last or at one that cannot run.
func (p *plan) next(d *dialogue) *turn {
	n := len(d.turns)
	if n == len(d.Turns) || d.skipped != nil {
		return nil
	}
	info := p.setup.Suites[d.suite]
	t := &turn{turnName: turnName{info.Name, d.ID, n + 1, d.sample + 1}, message: p.sections[d.suite].turn(d.Prompt, n)}
	tokens, err := p.model.PromptTokens(p.promptRequest(p.messages(d, t)))
	if err != nil {
		d.skip(t, err)
		return nil
	}
	t.request = specdec.Request{Tokens: tokens, MaxTokens: info.MaxTokens, Stop: p.Stop, Sampling: p.samplingAt(info.Temperature)}
	t.request.Sampling.Seed = turnSeed(p.Sampling.Seed, d.Prompt, t.Turn, t.Sample)
	t.key = hashOf(t.turnName, tokens, info.MaxTokens, strings.Join(p.Stop, "\x00"), info.Sampling, t.request.Sampling.Seed)
	return t
}

func (d *dialogue) skip(t *turn, reason error) {
	d.skipped = &Skip{t.Suite, t.ID, t.Turn, reason.Error()}
}

// messages is the conversation up to a turn's question.
func (p *plan) messages(d *dialogue, t *turn) []specdec.Message {
	messages := slices.Clone(d.History)
	for _, earlier := range d.turns {
		messages = append(messages, specdec.Message{Role: roleUser, Content: earlier.message}, specdec.Message{Role: roleAssistant, Content: earlier.text})
	}
	return p.withSystem(append(messages, specdec.Message{Role: roleUser, Content: t.message}))
}

func (p *plan) withSystem(messages []specdec.Message) []specdec.Message {
	if p.System == "" || messages[0].Role == roleSystem {
		return messages
	}
	return slices.Insert(messages, 0, specdec.Message{Role: roleSystem, Content: p.System})
}

func (p *plan) promptRequest(messages []specdec.Message) specdec.Request {
	if !p.Raw {
		return specdec.Request{Messages: messages, TemplateVariables: p.variables()}
	}
	texts := make([]string, len(messages))
	for i, message := range messages {
		texts[i] = message.Content
	}
	return specdec.Request{Prompt: strings.Join(texts, "\n\n"), Raw: true}
}

// answerAsGiven answers a turn with the suite's own text, laid out as the chat template lays out a finished turn.
func (p *plan) answerAsGiven(d *dialogue, t *turn) error {
	if n := len(d.turns); n < len(d.Answers) {
		t.text = d.Answers[n]
	}
	if d.lost != "" && t.Turn >= d.lossyTurn {
		return fmt.Errorf("its conversation has %s, which a given answer cannot hold", d.lost)
	}
	if t.text == "" {
		return errors.New("the suite gives no answer for it")
	}
	request := p.promptRequest(p.messages(d, t))
	if request.PromptOnly = true; p.Raw {
		request.Prompt += t.text
	} else {
		request.Messages = append(request.Messages, specdec.Message{Role: roleAssistant, Content: t.text})
		request.TemplateVariables["add_generation_prompt"] = false
	}
	whole, err := p.model.PromptTokens(request)
	if err != nil {
		return err
	}
	// A token may span the boundary. It then counts as the answer's.
	prompt, shared := t.request.Tokens, 0
	for shared < min(len(prompt), len(whole)) && prompt[shared] == whole[shared] {
		shared++
	}
	t.request.Tokens, t.tokens = whole[:shared], whole[shared:]
	t.key = hashOf(t.turnName, whole)
	return nil
}
