package server

import (
	"github.com/specdec/specdec"
)

// predictionRun is how many tokens in a row must agree, since single ones occur in any text.
const predictionRun = 4

// readPrediction reads OpenAI's predicted output. Its parts are pieces of one text, so nothing goes between them.
func readPrediction(f fields) (text string, given bool) {
	given = f.object("prediction", func(f fields) {
		f.oneOf("type", "content")
		f.require(f.members["content"] != nil, "content", "is missing")
		text = readText(f, "content", "", "text")
	})
	return text, given
}

// newPredictionDetails goes by the texts alone, so that the counts do not depend on the drafter or on timing.
func newPredictionDetails(prediction []int32, results []*specdec.Result) *completionDetails {
	details := &completionDetails{}
	for _, result := range results {
		accepted := appearing(prediction, result.Tokens)
		details.Accepted, details.Rejected = details.Accepted+accepted, details.Rejected+len(prediction)-accepted
	}
	return details
}

// appearing counts the prediction's tokens that lie in a run which the answer has too. A run of the answer serves once.
func appearing(prediction, answer []int32) (n int) {
	length := min(predictionRun, len(prediction))
	run := func(text []int32, start int) (key [predictionRun]int32) {
		copy(key[:], text[start:start+length])
		return key
	}
	unused := map[[predictionRun]int32]int{}
	for start := 0; start+length <= len(answer); start++ {
		unused[run(answer, start)]++
	}
	counted := 0 // the end of the last run that appeared
	for start := 0; start+length <= len(prediction); start++ {
		if key := run(prediction, start); unused[key] > 0 {
			unused[key]--
			n, counted = n+start+length-max(start, counted), start+length
		}
	}
	return min(n, len(answer))
}
