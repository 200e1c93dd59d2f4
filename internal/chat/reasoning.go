package chat

import "strings"

// The marks of harmony, in which gpt-oss writes each message to a channel.
const (
	HarmonyStart     = "<|start|>"
	HarmonyEnd       = "<|end|>"
	HarmonyChannel   = "<|channel|>"
	HarmonyMessage   = "<|message|>"
	HarmonyConstrain = "<|constrain|>"

	HarmonyTurn     = HarmonyStart + "assistant"
	HarmonyAnalysis = HarmonyChannel + "analysis" + HarmonyMessage
	HarmonyFinal    = HarmonyChannel + "final" + HarmonyMessage
)

const gemmaChannel, gemmaChannelEnd = "<|channel>", "<channel|>"

// ReasoningMarks returns what a template's model writes around its reasoning, or "" if it does not reason.
func ReasoningMarks(template string) (start, end string) {
	switch {
	case strings.Contains(template, HarmonyAnalysis):
		return HarmonyAnalysis, HarmonyEnd + HarmonyTurn + HarmonyFinal
	case strings.Contains(template, gemmaChannelEnd):
		return gemmaChannel + "thought", gemmaChannelEnd
	}
	for _, marks := range [...][2]string{{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<seed:think>", "</seed:think>"}} {
		if strings.Contains(template, marks[0]) || strings.Contains(template, marks[1]) {
			return marks[0], marks[1]
		}
	}
	return "", ""
}

// ChannelTokens lists the special tokens around the names of a template's channels, if it has any. An answer must spell
// them, or those names would run into its text.
func ChannelTokens(template string) []string {
	switch _, end := ReasoningMarks(template); {
	case end == gemmaChannelEnd:
		return []string{gemmaChannel, gemmaChannelEnd}
	case strings.HasPrefix(end, HarmonyEnd):
		return []string{HarmonyStart, HarmonyEnd, HarmonyChannel, HarmonyMessage, HarmonyConstrain}
	}
	return nil
}
