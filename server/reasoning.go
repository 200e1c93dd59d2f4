package server

import (
	"cmp"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chatformat"
)

const thinkingVariable = "enable_thinking"

// thinking is what a call says about the model's reasoning. The zero value leaves everything to the server.
type thinking struct {
	on, off bool
	effort  string
	budget  int // in tokens, or -1 for no limit
	// The reasoning is to come apart from the text, to stay in it, or to be left out.
	separate, inline, hide bool
}

func (t *thinking) turn(on bool) { t.on, t.off, t.separate = on, !on, true }

func (t *thinking) readEffort(f fields, name string) {
	if effort := f.oneOf(name, append([]string{"", "none"}, chatformat.Efforts()...)...); effort != "" {
		t.effort = effort
		t.turn(effort != "none")
	}
}

func (t *thinking) readBudget(f fields, name string) {
	if f.integer(name, &t.budget) {
		f.require(t.budget >= -1, name, "must be 0 or more, or -1 for no limit")
		t.turn(t.budget != 0 && !t.off)
	}
}

// readReasoning reads the object of OpenAI's Responses and of OpenRouter.
func (t *thinking) readReasoning(f fields) {
	var enabled bool
	t.readEffort(f, "effort")
	t.readBudget(f, "max_tokens")
	if f.flag("enabled", &enabled) {
		t.turn(enabled)
	}
	f.flag("exclude", &t.hide)
	f.ignore("summary", "generate_summary") // The client gets all of it.
	t.separate = true
}

// readThinking reads Anthropic's object.
func (t *thinking) readThinking(f fields) {
	t.turn(f.oneOf("type", "enabled", "adaptive", "disabled") != "disabled")
	t.readBudget(f, "budget_tokens")
	t.hide = f.oneOf("display", "", "summarized", "omitted") == "omitted"
}

// readChat reads the many ways in which clients of chat completions ask.
func (t *thinking) readChat(f fields) {
	t.readEffort(f, "reasoning_effort")
	f.object("reasoning", t.readReasoning)
	f.object("thinking", t.readThinking)
	t.readBudget(f, "thinking_budget")
	t.readBudget(f, "thinking_token_budget")
	var wanted bool
	if f.flag(thinkingVariable, &wanted) {
		t.turn(wanted)
	}
	if f.flag("include_reasoning", &wanted) {
		t.separate, t.hide = true, !wanted
	}
	if f.flag("separate_reasoning", &wanted) {
		t.separate, t.inline = wanted, !wanted
	}
	switch format := f.oneOf("reasoning_format", "", "auto", "deepseek", "parsed", "hidden", "none", "raw"); format {
	case "none", "raw":
		t.inline = true
	case "auto", "deepseek", "parsed", "hidden":
		t.separate, t.hide = true, t.hide || format == "hidden"
	}
}

func (t *thinking) variables(format *chatformat.Format) map[string]any {
	variables := map[string]any{}
	if t.on || t.off {
		variables[thinkingVariable] = t.on
	}
	if effort := format.Effort(t.effort); t.on && effort != "" {
		variables[chatformat.EffortVariable] = effort
	}
	return variables
}

// reasoning tells the Engine of the reasoning that may come before the answer.
func (s *Server) reasoning(t thinking, thinks bool) specdec.Reasoning {
	r := s.options.Defaults.Reasoning
	if thinks {
		r.Open, r.Close = s.format.ThinkOpen, s.format.ThinkClose
	}
	// A budget stands in for an effort that the template cannot tell the model of.
	if t.effort != s.format.Effort(t.effort) {
		r.Budget = map[string]int{"minimal": 128, "low": 1024, "medium": 4096}[t.effort]
	}
	r.Budget = max(cmp.Or(t.budget, r.Budget), 0)
	return r
}
