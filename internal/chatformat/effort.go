package chatformat

import (
	"slices"

	"github.com/specdec/specdec/internal/chat"
)

// EffortVariable tells some templates how hard their model is to think.
const EffortVariable = "reasoning_effort"

// Efforts lists the efforts that clients ask for, the least first.
func Efforts() []string { return []string{"minimal", "low", "medium", "high", "xhigh", "max"} }

// takenEfforts tries each effort, since templates raise an error for those that their model does not know.
func takenEfforts(render Renderer) []string {
	return slices.DeleteFunc(Efforts(), func(effort string) bool {
		_, err := render(chat.Conversation{
			Messages:  []chat.Message{{Role: "user", Content: "Question"}},
			Variables: map[string]any{"enable_thinking": true, EffortVariable: effort},
		})
		return err != nil
	})
}

// Effort returns the least effort that the template takes and that is not below the wanted one, or else its greatest.
// It returns "" if the template takes none, or the wanted one is not among Efforts.
func (f *Format) Effort(wanted string) (effort string) {
	all := Efforts()
	rank := slices.Index(all, wanted)
	for i := 0; i < len(f.efforts) && slices.Index(all, effort) < rank; i++ {
		effort = f.efforts[i]
	}
	return effort
}
