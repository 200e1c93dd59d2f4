package chatformat

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/chat"
)

const shortID = `[A-Za-z0-9]{9}`

var isShortID = regexp.MustCompile("^" + shortID + "$")

// Prompt renders a conversation with some tools. Where the template cannot show them, it describes them in the messages.
func (f *Format) Prompt(c chat.Conversation, tools []Tool, choice Choice) (_ string, err error) {
	if f.generic { // A model that was not trained on tools does best if it sees only those that it may call.
		tools = choice.Tools
	}
	c.Messages, c.Tools = slices.Clone(c.Messages), nil
	for _, tool := range tools {
		c.Tools = append(c.Tools, tool.Definition)
	}
	if f.syntax.fit != nil {
		f.syntax.fit(&c)
	}
	if f.noLaterSystem {
		c.Messages = foldSystem(c.Messages)
	}
	switch {
	case f.generic:
		if c, err = f.spellOut(c); err != nil {
			return "", err
		}
	case f.syntax.shortIDs:
		shortenIDs(c.Messages)
	case f.syntax.single:
		c.Messages = separateCalls(c.Messages)
	}
	return f.render(c)
}

func (f *Format) newID() string {
	if f.syntax.shortIDs {
		return rand.Text()[:9]
	}
	return "call_" + rand.Text()
}

// shortenIDs lets a conversation that another model began go on under Mistral's templates.
func shortenIDs(messages []chat.Message) {
	shorten := func(id *string) {
		if !isShortID.MatchString(*id) {
			sum := sha256.Sum256([]byte(*id))
			*id = hex.EncodeToString(sum[:])[:9]
		}
	}
	for i := range messages {
		message := &messages[i]
		message.Calls = slices.Clone(message.Calls)
		for j := range message.Calls {
			shorten(&message.Calls[j].ID)
		}
		if message.Role == "tool" {
			shorten(&message.CallID)
		}
	}
}

// separateCalls gives each call a message of its own, followed by its result.
func separateCalls(messages []chat.Message) (separated []chat.Message) {
	for len(messages) > 0 {
		message := messages[0]
		messages = messages[1:]
		if len(message.Calls) < 2 {
			separated = append(separated, message)
			continue
		}
		for calls := range slices.Chunk(message.Calls, 1) {
			message.Calls = calls
			separated = append(separated, message)
			message.Content, message.Reasoning = "", ""
			for i := 0; i < len(messages) && messages[i].Role == "tool"; i++ {
				if messages[i].CallID == calls[0].ID {
					separated = append(separated, messages[i])
					messages = slices.Delete(messages, i, i+1)
					break
				}
			}
		}
	}
	return separated
}

// foldSystem leaves no system message but a first one. Coding agents send more, as reminders. Each joins the message
// before it, or is the user's if that is the assistant's, so the roles still alternate and earlier prompts stay cached.
func foldSystem(messages []chat.Message) (folded []chat.Message) {
	for len(messages) > 0 {
		message, n := messages[0], 1
		texts, recast := []string{message.Content}, message.Role == "system" && len(folded) > 0
		if recast {
			message.Role = "user"
		}
		for ; n < len(messages) && message.Role != "assistant"; n++ {
			if role := messages[n].Role; role != "system" && (role != "user" || !recast) {
				break
			}
			texts = append(texts, messages[n].Content)
		}
		message.Content = strings.Join(texts, "\n\n")
		folded, messages = append(folded, message), messages[n:]
	}
	return folded
}

// join leaves out the separator beside a blank text.
func join(first, separator, second string) string {
	if strings.TrimSpace(first) == "" || second == "" {
		return strings.TrimSpace(first) + second
	}
	return first + separator + second
}
