package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A stage is a normalizer, pre-tokenizer, post-processor or decoder of tokenizer.json.
// It has the fields of all the supported types.
type stage struct {
	Type string `json:"type"`

	Normalizers   []stage `json:"normalizers"`
	PreTokenizers []stage `json:"pretokenizers"`
	Processors    []stage `json:"processors"`
	Decoders      []stage `json:"decoders"`

	Pattern          pattern `json:"pattern"`
	Content          string  `json:"content"`
	Prepend          string  `json:"prepend"`
	Behavior         string  `json:"behavior"`
	Invert           bool
	IndividualDigits bool   `json:"individual_digits"`
	AddPrefixSpace   *bool  `json:"add_prefix_space"`
	UseRegex         *bool  `json:"use_regex"`
	Replacement      string `json:"replacement"`
	PrependScheme    string `json:"prepend_scheme"`
	Split            *bool  `json:"split"`
	Start            int    `json:"start"`
	Stop             int    `json:"stop"`

	Single        []struct{ SpecialToken *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 }              `json:"special_tokens"`
}

type pattern struct{ String, Regex string }

// each visits the stages of a sequence in order, or the stage itself.
func (s *stage) each(visit func(stage) error) error {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return visit(*s)
	}
	for _, inner := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors, s.Decoders) {
		if err := inner.each(visit); err != nil {
			return err
		}
	}
	return nil
}

// prependScheme reads a Metaspace stage in its present or its older spelling.
func (s *stage) prependScheme() (string, error) {
	scheme := cmp.Or(s.PrependScheme, "always")
	if !onByDefault(s.AddPrefixSpace) {
		scheme = "never"
	}
	if !slices.Contains([]string{"always", "first", "never"}, scheme) || utf8.RuneCountInString(s.Replacement) != 1 {
		return "", unsupported("Metaspace with replacement %q and prepend_scheme %q", s.Replacement, scheme)
	}
	return scheme, nil
}

func onByDefault(flag *bool) bool { return flag == nil || *flag }

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is not supported; use a model with a byte-level or SentencePiece BPE tokenizer",
		fmt.Sprintf(format, args...))
}

// A builder adds stages to a Tokenizer, and remembers what limits the ones that may follow.
type builder struct {
	*Tokenizer
	byteLevel   bool   // words are spelled in the byte-level alphabet
	mark        string // what Metaspace writes for a space
	lastDecoder string
}

func (b *builder) addNormalizer(s stage) error {
	switch {
	case s.Type == "NFC":
		b.normalizers = append(b.normalizers, nfc)
	case s.Type == "Prepend":
		b.normalizers = append(b.normalizers, prepend(s.Prepend))
	case s.Type == "Replace" && s.Pattern.String != "":
		b.normalizers = append(b.normalizers, replace(s.Pattern.String, s.Content))
	case s.Type == "Replace":
		return unsupported("Replace by a regular expression")
	default:
		return unsupported("%q", s.Type)
	}
	return nil
}

func (b *builder) addSplitter(s stage) error {
	if (b.byteLevel || b.mark != "") && (s.Type == "ByteLevel" || s.Type == "Metaspace") {
		return unsupported("%s after another stage that respells the text", s.Type)
	}
	switch s.Type {
	case "Digits":
		b.splitters = append(b.splitters, digits(s.IndividualDigits))
		return nil
	case "Split":
		if s.Behavior != "Isolated" && (s.Behavior != "MergedWithPrevious" || s.Invert) {
			return unsupported("Split with behavior %q", s.Behavior)
		}
		return b.addPattern(cmp.Or(s.Pattern.Regex, regexp2.Escape(s.Pattern.String)), s.Behavior == "Isolated")
	case "Metaspace":
		scheme, err := s.prependScheme()
		b.mark = s.Replacement
		b.splitters = append(b.splitters, metaspace(b.mark, scheme, onByDefault(s.Split)))
		return err
	case "ByteLevel":
		return b.addByteLevel(s)
	}
	return unsupported("%q", s.Type)
}

func (b *builder) addPattern(pattern string, isolated bool) error {
	split, err := cutAt(pattern, isolated)
	b.splitters = append(b.splitters, split)
	return err
}

func (b *builder) addByteLevel(s stage) (err error) {
	if onByDefault(s.AddPrefixSpace) {
		b.splitters = append(b.splitters, prefixSpace)
	}
	if onByDefault(s.UseRegex) {
		err = b.addPattern(gpt2Pattern, true)
	}
	b.splitters, b.byteLevel = append(b.splitters, spellBytes), true
	return err
}

func (b *builder) addPostProcessor(s stage) error {
	if s.Type == "ByteLevel" { // it only adjusts offsets
		return nil
	}
	if s.Type != "TemplateProcessing" {
		return unsupported("%q", s.Type)
	}
	var before, after []int32
	texts := 0
	for _, item := range s.Single {
		if item.SpecialToken == nil {
			texts++
			continue
		}
		token, ok := s.SpecialTokens[item.SpecialToken.ID]
		switch {
		case !ok:
			return fmt.Errorf("special_tokens lacks %q; download the model again", item.SpecialToken.ID)
		case texts == 0:
			before = append(before, token.IDs...)
		default:
			after = append(after, token.IDs...)
		}
	}
	if texts != 1 {
		return unsupported("a template that holds the text %d times", texts)
	}
	b.prefix, b.suffix = append(before, b.prefix...), append(b.suffix, after...)
	return nil
}

func (b *builder) checkSurrounding() error {
	for _, id := range slices.Concat(b.prefix, b.suffix) {
		if !b.has(id) {
			return fmt.Errorf("id %d is not in the vocabulary; download the model again", id)
		}
	}
	return nil
}

// addDecoder accepts ByteLevel alone, Metaspace alone, or SentencePiece's chain of Replace,
// ByteFallback, Fuse and Strip: the decoders that can work one token at a time.
func (b *builder) addDecoder(s stage) error {
	d, last := &b.decoder, b.lastDecoder
	b.lastDecoder = s.Type
	switch {
	case s.Type == "ByteLevel" && last == "":
		d.byteLevel = true
	case s.Type == "Metaspace" && last == "":
		scheme, err := s.prependScheme()
		d.mark, d.bareFirst = s.Replacement, scheme != "never"
		return err
	case s.Type == "Replace" && last == "" && s.Pattern.String != "" && s.Content == " ":
		d.mark = s.Pattern.String
	case s.Type == "ByteFallback" && (last == "" || last == "Replace"):
		d.byteFallback = true
	case s.Type == "Fuse" && (last == "Replace" || last == "ByteFallback"):
	case s.Type == "Strip" && last == "Fuse" && s.Content == " " && s.Stop == 0:
		d.strip = s.Start
	default:
		return unsupported("%q, with these settings or in this place,", s.Type)
	}
	return nil
}
