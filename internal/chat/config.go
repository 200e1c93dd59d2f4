package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"
)

const maxConfigBytes = 32 << 20

// Config is what a model's files say about chat.
type Config struct {
	Template      string            // Jinja source; "" if the model has none
	ToolTemplate  string            // the one named tool_use, if any, which serves conversations with tools
	SpecialTokens map[string]string // bos_token, eos_token and the like
}

// ReadConfig reads a model's folder. The template is the first of chat_template.jinja,
// tokenizer_config.json and chat_template.json that has one. Any of the files may be absent.
func ReadConfig(files fs.FS) (Config, error) {
	config := Config{SpecialTokens: map[string]string{}}
	source, err := readText(files, "chat_template.jinja")
	if err != nil {
		return Config{}, err
	}
	config.Template = string(source)
	if source, err = readText(files, "additional_chat_templates/tool_use.jinja"); err != nil {
		return Config{}, err
	}
	config.ToolTemplate = string(source)

	// As in transformers, the older special_tokens_map.json wins unless tokenizer_config.json
	// is recent enough to list the added tokens.
	mapWins := true
	for _, name := range []string{"tokenizer_config.json", "chat_template.json", "special_tokens_map.json"} {
		fields, err := readObject(files, name)
		if err != nil {
			return Config{}, err
		}
		config.addTokens(fields, mapWins)
		mapWins = mapWins && fields["added_tokens_decoder"] == nil
		if config.Template == "" {
			if config.Template, err = defaultTemplate(fields["chat_template"]); err != nil {
				return Config{}, fmt.Errorf("%s: %w", name, err)
			}
			config.ToolTemplate = cmp.Or(config.ToolTemplate, namedTemplate(fields["chat_template"], "tool_use"))
		}
	}
	return config, nil
}

// addTokens takes the fields named *_token that are a string, or an object with a content.
func (c *Config) addTokens(fields map[string]any, override bool) {
	for name, value := range fields {
		if object, ok := value.(map[string]any); ok {
			value = object["content"]
		}
		token, isText := value.(string)
		if _, known := c.SpecialTokens[name]; isText && strings.HasSuffix(name, "_token") && (override || !known) {
			c.SpecialTokens[name] = token
		}
	}
}

// defaultTemplate reads a chat_template field: a string, or a list of named templates.
func defaultTemplate(field any) (string, error) {
	switch field := field.(type) {
	case nil:
		return "", nil
	case string:
		return field, nil
	}
	if source := namedTemplate(field, "default"); source != "" {
		return source, nil
	}
	return "", errors.New(`chat_template must be a string, or a list with a template named "default"`)
}

func namedTemplate(field any, name string) string {
	list, _ := field.([]any)
	for _, entry := range list {
		named, _ := entry.(map[string]any)
		if source, ok := named["template"].(string); ok && named["name"] == name {
			return source
		}
	}
	return ""
}

func readObject(files fs.FS, name string) (map[string]any, error) {
	text, err := readText(files, name)
	if text == nil {
		return nil, err
	}
	var fields map[string]any
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, fmt.Errorf("%s is not a JSON object (%w); fix it or download it again", name, err)
	}
	return fields, nil
}

// readText returns a file without its byte order mark, or nil if it is absent.
func readText(files fs.FS, name string) ([]byte, error) {
	file, err := files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", name, err)
	case len(text) > maxConfigBytes:
		return nil, fmt.Errorf("%s is over %d MiB; use the model's own file", name, maxConfigBytes>>20)
	case !utf8.Valid(text):
		return nil, fmt.Errorf("%s is not UTF-8; save it in that encoding", name)
	}
	return bytes.TrimPrefix(text, []byte(byteOrderMark)), nil
}
