package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Settings are the files beside tokenizer.json from which transformers adds tokens to it. Any may be nil.
type Settings struct {
	Config        map[string]json.RawMessage // tokenizer_config.json
	SpecialTokens map[string]json.RawMessage // special_tokens_map.json, which is older
	AddedTokens   map[string]int32           // added_tokens.json, likewise
}

// A savedToken is an added token as transformers saves it: its text, or an object.
type savedToken struct{ addedToken }

func (t *savedToken) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, &t.Content) == nil {
		return nil
	}
	var given struct{ Normalized *bool }
	if json.Unmarshal(text, &t.addedToken) != nil || json.Unmarshal(text, &given) != nil || t.Content == "" {
		return errors.New("a token must be text, or an object with a content")
	}
	t.Normalized = *cmp.Or(given.Normalized, new(!t.Special))
	return nil
}

// addTo adds the listed tokens and then the special ones. As in transformers, the listed ids give only the order: a
// new token gets the next free id.
func (s Settings) addTo(def *definition) error {
	fields := s.Config
	var listed map[int32]savedToken
	if text, ok := fields["added_tokens_decoder"]; !ok {
		fields = s.withOlderFile()
	} else if json.Unmarshal(text, &listed) != nil {
		return errors.New("tokenizer_config.json: added_tokens_decoder must map ids to tokens that have a content")
	}
	named, extra, err := specialTokens(fields)
	if err != nil {
		return err
	}
	isIn := func(tokens []savedToken, content string) bool {
		return slices.ContainsFunc(tokens, func(token savedToken) bool { return token.Content == content })
	}
	list := newAddedList(def)
	if listed == nil {
		listed = map[int32]savedToken{}
		for content, id := range s.AddedTokens {
			if special := isIn(named, content) || isIn(extra, content); !list.has(content) {
				listed[id] = savedToken{addedToken: addedToken{Content: content, Special: special, Normalized: !special}}
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(listed)) {
		token := listed[id].addedToken
		if !list.hasExactly(token) {
			token.Special = token.Special || isIn(named, token.Content)
			list.put(token)
		}
	}
	for _, token := range slices.Concat(named, extra) {
		if token.Special = true; !list.has(token.Content) {
			list.put(token.addedToken)
		}
	}
	return nil
}

func (s Settings) withOlderFile() map[string]json.RawMessage {
	fields := map[string]json.RawMessage{}
	maps.Copy(fields, s.Config)
	maps.Copy(fields, s.SpecialTokens)
	return fields
}

// specialTokens returns those with a role, such as eos_token, and those that are only listed.
func specialTokens(fields map[string]json.RawMessage) (named, extra []savedToken, err error) {
	roles := []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
	for _, role := range slices.Concat(roles, slices.Sorted(maps.Keys(fields))) {
		var token savedToken // Switches such as add_bos_token end alike, and are no tokens.
		if strings.HasSuffix(role, "_token") && json.Unmarshal(fields[role], &token) == nil {
			named = append(named, token)
		}
	}
	for _, key := range []string{"extra_special_tokens", "additional_special_tokens"} {
		var byRole map[string]savedToken
		if text := fields[key]; text == nil || len(extra) > 0 {
			continue
		} else if json.Unmarshal(text, &byRole) != nil && json.Unmarshal(text, &extra) != nil {
			return nil, nil, fmt.Errorf("%s of tokenizer_config.json or special_tokens_map.json must be a list of tokens", key)
		}
		for _, role := range slices.Sorted(maps.Keys(byRole)) {
			named = append(named, byRole[role])
		}
	}
	return named, extra, nil
}

// An addedList changes a definition's added tokens.
type addedList struct {
	def    *definition
	places map[string]int
	nextID int32
}

func newAddedList(def *definition) *addedList {
	list := &addedList{def: def, places: map[string]int{}}
	for _, id := range def.Model.Vocab {
		list.nextID = max(list.nextID, id+1)
	}
	for i, token := range def.AddedTokens {
		list.places[token.Content], list.nextID = i, max(list.nextID, token.ID+1)
	}
	return list
}

func (l *addedList) has(content string) bool {
	_, ok := l.places[content]
	return ok
}

func (l *addedList) hasExactly(token addedToken) bool {
	place, ok := l.places[token.Content]
	if ok {
		token.ID = l.def.AddedTokens[place].ID
	}
	return ok && token == l.def.AddedTokens[place]
}

// put adds a token, or replaces its options. One that has been special stays so.
func (l *addedList) put(token addedToken) {
	if token.Content == "" {
		return
	}
	if place, ok := l.places[token.Content]; ok {
		old := &l.def.AddedTokens[place]
		token.ID, token.Special = old.ID, token.Special || old.Special
		*old = token
		return
	}
	var known bool
	if token.ID, known = l.def.Model.Vocab[token.Content]; !known {
		token.ID = l.nextID
		l.nextID++
	}
	l.places[token.Content] = len(l.def.AddedTokens)
	l.def.AddedTokens = append(l.def.AddedTokens, token)
}
