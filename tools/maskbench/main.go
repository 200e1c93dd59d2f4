//go:build unix

// Command maskbench is specdec's side of compare.py. It reads tasks from stdin, and answers each with a line of JSON.
//
//	maskbench TOKENIZER.json
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/bits"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/specdec/specdec/internal/grammar"
	"github.com/specdec/specdec/internal/tokenizer"
)

// A task is a schema and its instances, which compare.py has tokenized.
type task struct {
	Schema    json.RawMessage `json:"schema"`
	Instances [][]int32       `json:"instances"`
}

// An outcome's times are seconds of CPU time, the collector's included.
type outcome struct {
	Refusal  string  `json:"refusal"`
	Accepted []bool  `json:"accepted"`
	Tokens   int     `json:"tokens"`
	Compile  float64 `json:"compile"`
	Masks    float64 `json:"masks"`
	// Checks is the time without masks, when only the chosen token is checked.
	Checks float64 `json:"checks"`
	// Guessed counts the tokens that the grammar's guesses got right, and Guesses all that it made.
	Guessed int `json:"guessed"`
	Guesses int `json:"guesses"`
	// Walks are whole answers of random allowed tokens, for a validator to check.
	Walks []string `json:"walks"`
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(arguments []string) error {
	if len(arguments) != 1 {
		return errors.New("usage: maskbench TOKENIZER.json < TASKS")
	}
	source, err := os.ReadFile(arguments[0])
	if err != nil {
		return err
	}
	words, err := tokenizer.Parse(source)
	if err != nil {
		return err
	}
	b := bench{words, grammar.NewVocabulary(words)}
	for tasks := json.NewDecoder(os.Stdin); tasks.More(); {
		var t task
		if err := tasks.Decode(&t); err != nil {
			return err
		}
		var o outcome
		if err := b.measure(t, &o); err != nil {
			o.Refusal = err.Error()
		}
		if err := json.NewEncoder(os.Stdout).Encode(o); err != nil {
			return err
		}
	}
	return nil
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It cannot fail for this process.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

type bench struct {
	words      *tokenizer.Tokenizer
	vocabulary *grammar.Vocabulary
}

// measure gives each instance a new Matcher, as each request gets one, and counts making it among the masks.
func (b bench) measure(t task, o *outcome) error {
	start := cpuSeconds()
	g, err := grammar.Compile(grammar.Schema(t.Schema))
	if o.Compile = cpuSeconds() - start; err != nil {
		return err
	}
	for _, tokens := range t.Instances {
		start := cpuSeconds()
		taken, whole, err := b.follow(g, tokens, maskAllows)
		masked := cpuSeconds()
		checked, _, checkErr := b.follow(g, tokens, checkAllows)
		o.Masks, o.Checks = o.Masks+masked-start, o.Checks+cpuSeconds()-masked
		if err = errors.Join(err, checkErr); err != nil {
			return err
		}
		if checked != taken {
			return fmt.Errorf("masks allow %d tokens, and checks %d", taken, checked)
		}
		o.Accepted, o.Tokens = append(o.Accepted, whole), o.Tokens+min(taken+1, len(tokens))
		if err := b.countGuesses(g, tokens[:taken], o); err != nil {
			return err
		}
	}
	for seed := range uint64(walks) {
		if err := b.walk(g, rand.New(rand.NewPCG(seed, 0)), o); err != nil {
			return err
		}
	}
	return nil
}

func maskAllows(m *grammar.Matcher, token int32) (bool, error) {
	mask, err := m.Mask()
	return err == nil && mask[token/64]>>(token%64)&1 != 0, err
}

func checkAllows(m *grammar.Matcher, token int32) (bool, error) {
	_, allowed, err := m.Next(m.State(), token)
	return allowed, err
}

// follow returns how many of the tokens are allowed, and whether they are a whole answer.
func (b bench) follow(g *grammar.Grammar, tokens []int32, allows func(*grammar.Matcher, int32) (bool, error)) (int, bool, error) {
	m, err := grammar.NewMatcher(b.vocabulary, g, grammar.Reasoning{})
	if err != nil {
		return 0, false, err
	}
	for i, token := range tokens {
		allowed, err := allows(m, token)
		if allowed {
			err = m.Commit(token)
		}
		if !allowed || err != nil {
			return i, false, err
		}
	}
	return len(tokens), m.MayEnd(), nil
}

// countGuesses plays rounds in which only the grammar guesses.
func (b bench) countGuesses(g *grammar.Grammar, tokens []int32, o *outcome) error {
	m, err := grammar.NewMatcher(b.vocabulary, g, grammar.Reasoning{})
	for err == nil && len(tokens) > 0 {
		guess, right := m.Guess(m.State()).Tokens, 0
		for right < min(len(guess), len(tokens)-1) && guess[right] == tokens[right] {
			right++
		}
		o.Guesses, o.Guessed = o.Guesses+len(guess), o.Guessed+right
		for _, token := range tokens[:right+1] {
			err = errors.Join(err, m.Commit(token))
		}
		tokens = tokens[right+1:]
	}
	return err
}

const walks, longestWalk = 3, 600

// walk prefers tokens of one byte, among which the punctuation that ends a value is likely enough.
func (b bench) walk(g *grammar.Grammar, random *rand.Rand, o *outcome) error {
	m, err := grammar.NewMatcher(b.vocabulary, g, grammar.Reasoning{})
	var text []byte
	for step := 0; err == nil && step < longestWalk; step++ {
		if m.State().Done() || m.MayEnd() && random.IntN(3) == 0 {
			o.Walks = append(o.Walks, string(text))
			break
		}
		var token int32
		if token, err = b.pick(m, random); err == nil {
			text, err = append(text, b.words.Bytes(token)...), m.Commit(token)
		}
	}
	return err
}

func (b bench) pick(m *grammar.Matcher, random *rand.Rand) (int32, error) {
	const marks = `"""",,:[]{}-.0123456789tfn`
	for range 6 {
		i := random.IntN(len(marks))
		token := b.words.Encode(marks[i:i+1], false)[0]
		if allowed, err := checkAllows(m, token); allowed || err != nil {
			return token, err
		}
	}
	mask, err := m.Mask()
	if err != nil {
		return 0, err
	}
	first, shift := random.IntN(len(mask)), random.IntN(64)
	for i := range mask {
		if at := (first + i) % len(mask); mask[at] != 0 {
			return int32(64*at + (bits.TrailingZeros64(bits.RotateLeft64(mask[at], -shift))+shift)%64), nil
		}
	}
	return 0, errors.New("a walk has reached a state that allows no token")
}
