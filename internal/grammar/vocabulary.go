package grammar

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/specdec/specdec/internal/grammar/expr"
	"github.com/specdec/specdec/internal/grammar/regex"
)

// UTF-8 never uses these bytes, so they can stand for what is no text.
const (
	invalidByte = 0xf8 // stands for itself and every higher byte in a token
	probeByte   = 0xfd // is in no token, and allowed only in the reasoning
	specialEnd  = 0xfe
	specialByte = 0xff
)

// specialWord spells a special token in bytes that no text contains.
func specialWord(spelling string) string {
	word := []byte{specialByte}
	for _, b := range []byte(spelling) {
		word = append(word, 0x80|b>>4, 0x80|b&15)
	}
	return string(append(word, specialEnd))
}

// plainRanges are the characters that a JSON string and a pattern's dot both take as they are.
var plainRanges = []rune{' ', '"' - 1, '"' + 1, '\\' - 1, '\\' + 1, '\u2027', '\u202a', unicode.MaxRune}

func plainCharacter(t *expr.Table) expr.ID { return regex.Plain.Class(t, plainRanges...) }

// longestPlain is the most characters in a token that counts as plain.
const longestPlain = 24

// A Tokenizer is what a Vocabulary needs of one.
type Tokenizer interface {
	Size() int
	Bytes(id int32) []byte
	IsSpecial(id int32) bool
	Encode(text string, addSpecial bool) []int32
}

// A Vocabulary is a tokenizer's tokens, arranged for masks. It is immutable and safe for concurrent use.
//
// Nearly all tokens are plain characters, and a string allows all of those that fit. So their masks are made
// beforehand, and inside a string only the other tokens are tried.
type Vocabulary struct {
	tokenizer  Tokenizer
	words      []string // by token; empty for one that no grammar allows
	all, other *expr.Trie
	plain      [longestPlain + 1][]uint64 // the plain tokens of at most that many characters
}

// NewVocabulary takes about a tenth of a second for 150,000 tokens.
func NewVocabulary(tokenizer Tokenizer) *Vocabulary {
	v := &Vocabulary{tokenizer: tokenizer, words: make([]string, tokenizer.Size())}
	var sorted []int32
	for id := range int32(len(v.words)) {
		if word := wordOf(tokenizer, id); word != "" && len(word) <= expr.MaxWordBytes {
			v.words[id], sorted = word, append(sorted, id)
		}
	}
	slices.SortFunc(sorted, func(a, b int32) int { return cmp.Or(strings.Compare(v.words[a], v.words[b]), int(a-b)) })
	v.all = expr.NewTrie(v.words, sorted)

	for i := range v.plain {
		v.plain[i] = v.newMask()
	}
	v.other = expr.NewTrie(v.words, slices.DeleteFunc(sorted, func(id int32) bool {
		length, isPlain := plainLength(v.words[id])
		for ; isPlain && length <= longestPlain; length++ {
			v.plain[length][id/64] |= 1 << (id % 64)
		}
		return isPlain
	}))
	return v
}

func wordOf(tokenizer Tokenizer, id int32) string {
	if tokenizer.IsSpecial(id) {
		return specialWord(string(tokenizer.Bytes(id)))
	}
	word := slices.Clone(tokenizer.Bytes(id))
	for i := range word {
		word[i] = min(word[i], invalidByte)
	}
	return string(word)
}

func plainLength(word string) (length int, isPlain bool) {
	for _, r := range word {
		// A character is inside a range if it is a bound, or if an odd number of bounds lie below it.
		if below, isBound := slices.BinarySearch(plainRanges, r); !isBound && below%2 == 0 {
			return 0, false
		}
		length++
	}
	return length, length <= longestPlain && utf8.ValidString(word)
}

// newMask has room for a Trie's spare bit.
func (v *Vocabulary) newMask() []uint64 { return make([]uint64, len(v.words)/64+1) }

func (v *Vocabulary) word(token int32) string {
	if token < 0 || int(token) >= len(v.words) {
		return ""
	}
	return v.words[token]
}

// encode returns the usual tokens of a text that continues another, or none if they would spell something else.
func (v *Vocabulary) encode(text string) []int32 {
	// SentencePiece puts a space before the start of a text, which a line before it takes up.
	for _, before := range [...]string{"", "\n"} {
		tokens, rest := v.tokenizer.Encode(before+text, false), text
		for i, token := range slices.Backward(tokens) {
			var fits bool
			if rest, fits = strings.CutSuffix(rest, string(v.tokenizer.Bytes(token))); !fits {
				break
			}
			if rest == "" {
				return tokens[i:]
			}
		}
	}
	return nil
}
