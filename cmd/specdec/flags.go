package main

import (
	"errors"

	"github.com/specdec/specdec"
)

// modelFlags say what to load, and where.
type modelFlags struct {
	Model        string `group:"Model" default:"${model}" help:"A Hugging Face name (org/name[:Q4_K_M][@revision]), a folder, a GGUF file or a LoRA adapter."`
	LoRA         string `group:"Model" name:"lora" placeholder:"DIR" help:"A PEFT LoRA adapter to merge into the model: a folder or a Hugging Face name."`
	Device       string `group:"Model" default:"auto" enum:"auto,cpu,cuda,metal" help:"One of auto, cpu, cuda, metal."`
	Quant        string `group:"Model" default:"" enum:",f32,bf16,fp8,q8,q4" placeholder:"FORMAT" help:"One of f32, bf16, fp8, q8, q4. The default is as stored."`
	CacheQuant   string `group:"Model" default:"f16" enum:"f16,q8" help:"How keys and values are kept: f16, or q8 on cuda, in nearly half the memory."`
	Threads      int    `group:"Model" placeholder:"N" help:"CPU threads. The default is every core that the process may use."`
	Rollback     string `group:"Model" default:"replay" enum:"replay,reset" help:"How recurrent state takes back a guess: replay or reset."`
	ChatTemplate string `group:"Model" placeholder:"FILE" help:"A Jinja template in place of the model's."`
}

// Validate is called by the parser, as are the others.
func (f *modelFlags) Validate() error {
	switch {
	case f.Model == "":
		return errors.New("--model is empty")
	case f.Threads < 0 || f.Threads > 1024:
		return errors.New("--threads must be from 1 to 1024")
	case f.CacheQuant == "q8" && (f.Device != "cuda" || f.Quant == "f32"):
		return errors.New("--cache-quant q8 needs --device cuda, and weights in another format than f32")
	}
	return nil
}

// windowFlags say how a drafter is loaded, and what it sees.
type windowFlags struct {
	DraftWindow int    `group:"Speculation" placeholder:"N" help:"Recent positions that a block drafter sees; 0 for all."`
	DraftSink   int    `group:"Speculation" placeholder:"N" help:"First positions that it sees besides the window."`
	DraftQuant  string `group:"Speculation" default:"" enum:",f32,bf16,fp8,q8,q4" placeholder:"FORMAT" help:"The format of the drafter's own weights, if not that of --quant."`
	DraftLayers []int  `group:"Speculation" placeholder:"A,B,C" help:"The layers, from 0, whose outputs an EAGLE-3 drafter reads, in place of its config's."`
}

func (f *windowFlags) Validate() error {
	if f.DraftSink < 0 || f.DraftWindow < 0 {
		return errors.New("--draft-window and --draft-sink cannot be negative")
	}
	return nil
}

// draftFlags choose one drafter and its setting.
type draftFlags struct {
	Draft  string      `group:"Speculation" default:"auto" help:"auto, none, ngram, recycle, mtp, or a drafter's name or path."`
	Block  *int        `group:"Speculation" placeholder:"N" help:"Verify chains of N rows, anchor included, and switch the controller off."`
	Tree   *int        `group:"Speculation" placeholder:"N" help:"Verify trees of N rows, likewise; 0 for chains."`
	Window windowFlags `embed:""`
}

func (f *draftFlags) Validate() error {
	switch {
	case f.Draft == "":
		return errors.New("--draft is empty: use auto, none, ngram, recycle, mtp, or a drafter's name or path")
	case f.Block != nil && *f.Block == 0:
		return errors.New("--block counts the anchor, so it must be 1 or more")
	}
	return f.speculation(0).Check()
}

func (f *draftFlags) controlled() bool { return f.Block == nil && f.Tree == nil }

// speculation takes the drafter's trained block, which is what --tree 0 alone means.
func (f *draftFlags) speculation(trained int) specdec.Speculation {
	var s specdec.Speculation
	if f.Tree != nil {
		if s.Tree = *f.Tree; s.Tree == 0 {
			s.Block = trained
		}
	}
	if f.Block != nil {
		s.Block = *f.Block
	}
	return s
}

type samplingFlags struct {
	Source      samplingSource `group:"Sampling" name:"sampling" placeholder:"model" help:"Take the defaults of these flags from the model's generation_config.json."`
	Temperature float64        `group:"Sampling" default:"0" help:"0 is greedy."`
	TopK        int            `group:"Sampling" placeholder:"K" help:"Sample among the K likeliest tokens."`
	TopP        float64        `group:"Sampling" default:"1" help:"Sample among the likeliest tokens that together reach this probability."`
	MinP        float64        `group:"Sampling" placeholder:"P" help:"Leave out tokens less than P times as likely as the best."`
	Seed        uint64         `group:"Sampling" default:"0" help:"The same seed gives the same text, with any drafter or none."`
	Stop        []string       `group:"Sampling" sep:"none" placeholder:"TEXT" help:"End the answer before this text. May be repeated."`
}

func (f *samplingFlags) Validate() error {
	if f.TopP == 0 {
		return errors.New("--top-p must be above 0; --temperature 0 is greedy")
	}
	return f.sampling().Check()
}

// noteIgnored tells of flags that greedy decoding will ignore.
func (f *samplingFlags) noteIgnored(c *console) {
	if !f.Source.model && f.Temperature == 0 && (f.TopK > 0 || f.TopP < 1 || f.MinP > 0 || f.Seed != 0) {
		c.note("--top-k, --top-p, --min-p and --seed have no effect at --temperature 0, the default")
	}
}

func (f *samplingFlags) sampling() specdec.Sampling {
	return specdec.Sampling{Temperature: f.Temperature, TopK: f.TopK, TopP: f.TopP, MinP: f.MinP, Seed: f.Seed}
}

// promptFlags say how a text becomes a prompt.
type promptFlags struct {
	Raw      bool   `group:"Prompt" help:"Continue the text as it is, with no chat template."`
	System   string `group:"Prompt" placeholder:"TEXT" help:"A system message."`
	Thinking bool   `group:"Prompt" help:"Switch on the template's thinking mode, which lowers most drafters' acceptance."`
}

func (f *promptFlags) Validate() error {
	if f.Raw && (f.System != "" || f.Thinking) {
		return errors.New("--system and --thinking need the chat template, which --raw leaves out")
	}
	return nil
}

func (f *promptFlags) request(prompt string) specdec.Request {
	request := specdec.Request{Prompt: prompt, Raw: f.Raw, TemplateVariables: map[string]any{"enable_thinking": f.Thinking}}
	if f.System != "" {
		request.Messages = []specdec.Message{{Role: "system", Content: f.System}}
	}
	return request
}
