package grammar

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/grammar/regex"
)

// TestJSONSchemaTestSuite needs SPECDEC_SCHEMA_SUITE, a checkout of json-schema-org/JSON-Schema-Test-Suite.
// No invalid instance may be accepted. A valid one may be spelled in a way that is not allowed, which is only counted.
func TestJSONSchemaTestSuite(t *testing.T) {
	root := os.Getenv("SPECDEC_SCHEMA_SUITE")
	if root == "" {
		t.Skip("SPECDEC_SCHEMA_SUITE is not set")
	}
	for _, folder := range []string{"draft2020-12", "draft2020-12/optional/format", "draft2019-09", "draft7", "draft6", "draft4"} {
		files, err := filepath.Glob(filepath.Join(root, "tests", folder, "*.json"))
		require.NoError(t, err)
		require.NotEmpty(t, files)
		var schemas, refused, valid, missed, invalid int
		for _, file := range files {
			var groups []struct {
				Description string
				Schema      json.RawMessage
				Tests       []struct {
					Description string
					Data        json.RawMessage
					Valid       bool
				}
			}
			data, err := os.ReadFile(file)
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(data, &groups))
			for _, group := range groups {
				schemas++
				name := filepath.Join(folder, filepath.Base(file), group.Description)
				g, err := Compile(Schema(withDraft(group.Schema, folder)))
				if err != nil {
					refused++
					t.Logf("refused %s: %v", name, err)
					continue
				}
				for _, test := range group.Tests {
					switch accepted := g.Matches(respell(t, test.Data)); {
					case !test.Valid && accepted:
						t.Errorf("accepted %s: %s", name, test.Description)
					case !test.Valid:
						invalid++
					case accepted:
						valid++
					default:
						missed++
						t.Logf("missed %s: %s", name, test.Description)
					}
				}
			}
		}
		t.Logf("total %s: %d of %d schemas compile; %d invalid instances are rejected; %d of %d valid ones are accepted",
			folder, schemas-refused, schemas, invalid, valid, valid+missed)
	}
}

// withDraft names the draft in a schema of the older folders, which leave that to their reader.
func withDraft(schema []byte, folder string) []byte {
	rest, isObject := bytes.CutPrefix(schema, []byte("{"))
	if len(folder) > len("draft7") || !isObject || !bytes.Contains(rest, []byte(`"$ref"`)) || bytes.Contains(rest, []byte(`"$schema"`)) {
		return schema
	}
	return fmt.Appendf(nil, `{"$schema": "http://json-schema.org/draft-0%s/schema#", %s`, folder[len("draft"):], rest)
}

// respell removes white space, and the escapes that are not needed.
func respell(t *testing.T, document []byte) string {
	var compact, out bytes.Buffer
	require.NoError(t, json.Compact(&compact, document))
	for rest := compact.Bytes(); len(rest) > 0; {
		if rest[0] != '"' {
			out.WriteByte(rest[0])
			rest = rest[1:]
			continue
		}
		var text string
		decoder := json.NewDecoder(bytes.NewReader(rest))
		require.NoError(t, decoder.Decode(&text))
		out.WriteString(`"` + regex.Quoted.Spell(text) + `"`)
		rest = rest[decoder.InputOffset():]
	}
	return out.String()
}
