package decode

import "github.com/specdec/specdec/draft"

// Prune cuts an answered request's tree to what a Loop may verify of it.
func Prune(request draft.Request, vocabulary int) error {
	return new(pruner).prune(request, vocabulary)
}
