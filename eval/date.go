package eval

import (
	"cmp"
	"time"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chat"
)

// searchedDays is how far back adoptDate looks for the day on which a folder was made.
const searchedDays = 3 * 366

// variables pin the date that a template would take from the clock, so that tomorrow's run repeats today's.
func (p *plan) variables() map[string]any {
	variables := chat.Dated(cmp.Or(p.Date, chat.FixedDate()))
	variables["enable_thinking"] = p.Thinking
	return variables
}

func (p *plan) describeTemplate() (info templateInfo, err error) {
	info = templateInfo{Mode: "chat", Thinking: p.Thinking, System: p.System}
	if p.Raw {
		info.Mode = "raw"
	}
	if info.Hash, err = p.templateHash(); err != nil {
		return info, err
	}
	date, later := cmp.Or(p.Date, chat.FixedDate()), *p
	later.Date = date.AddDate(1, 1, 1)
	if hash, _ := later.templateHash(); hash != info.Hash {
		info.Date = date.Format(time.DateOnly)
	}
	return info, nil
}

func (p *plan) templateHash() (_ string, err error) {
	probe := "Is 12 + 30 équal to\n  42?"
	if !p.Raw {
		conversation := []specdec.Message{{Role: roleUser, Content: probe}, {Role: roleAssistant, Content: "Yes."}, {Role: roleUser, Content: "Why?"}}
		if probe, err = p.model.Tokenizer.Render(p.withSystem(conversation), p.variables()); err != nil {
			return "", err
		}
	}
	return hashOf(p.model.Tokenizer.Encode(probe)), nil
}

// adoptDate goes on with the date of saved work, unless the job has its own. The first release let templates read
// the clock, so there the day is found by its hash.
func (p *plan) adoptDate(saved templateInfo) (err error) {
	if now := p.setup.Template; !p.Date.IsZero() || now.Date == "" || now.Hash == saved.Hash {
		return nil
	}
	trial := *p
	if trial.Date, err = time.Parse(time.DateOnly, saved.Date); err == nil {
		p.Date = trial.Date
	}
	tomorrow := time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, 1)
	for day := 0; p.Date.IsZero() && day < searchedDays; day++ {
		trial.Date = tomorrow.AddDate(0, 0, -day)
		if hash, _ := trial.templateHash(); hash == saved.Hash {
			p.Date = trial.Date
		}
	}
	p.setup.Template, err = p.describeTemplate()
	return err
}
