package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	model      = "org/model"
	mainCommit = "1111111111111111111111111111111111111111"
	oldCommit  = "2222222222222222222222222222222222222222"
)

// A mockHub serves one model as the Hugging Face Hub does: small files itself, and weights by a
// redirect to storage on another port.
type mockHub struct {
	files map[string]string // at mainCommit; other commits add their name to each
	token string            // if set, the model is gated
	cache string
	main  string // the commit of that branch
	// intercept, if set, may answer a request to the hub.
	intercept func(w http.ResponseWriter, r *http.Request) bool

	hub, storage *httptest.Server
	mutex        sync.Mutex
	requests     int
	downloads    []string // the Range header of each request to storage
	leaked       bool     // storage saw a token
	// sabotage, if set, may answer the nth request to storage, from 1.
	sabotage func(n int, w http.ResponseWriter, r *http.Request) bool
}

func weights() string { return strings.Repeat("0123456789", 100_000) }

// newMock points a clean environment at a new hub and an empty cache.
func newMock(t *testing.T) *mockHub {
	m := &mockHub{cache: t.TempDir(), main: mainCommit, files: map[string]string{
		configFile: "{}", tokenizerFile: "tokens", tokenizerConfigFile: `{"chat_template":""}`, weightsFile: weights(),
	}}
	m.hub, m.storage = httptest.NewServer(http.HandlerFunc(m.serveHub)), httptest.NewServer(http.HandlerFunc(m.serveStorage))
	t.Cleanup(m.hub.Close)
	t.Cleanup(m.storage.Close)
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("TRANSFORMERS_OFFLINE", "")
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_CACHE", m.cache)
	t.Setenv("HF_ENDPOINT", m.hub.URL)
	return m
}

func (m *mockHub) serveHub(w http.ResponseWriter, r *http.Request) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.requests++
	if m.intercept != nil && m.intercept(w, r) {
		return
	}
	refuse := func(status int, code string) {
		w.Header().Set("X-Error-Code", code)
		w.WriteHeader(status)
	}
	rest, known := strings.CutPrefix(r.URL.EscapedPath(), "/"+model+"/resolve/")
	listed, isList := strings.CutPrefix(r.URL.EscapedPath(), "/api/models/"+model+"/revision/")
	if isList {
		rest, known = listed, true
	}
	revision, file, _ := strings.Cut(rest, "/")
	commit := map[string]string{"main": m.main, mainCommit: mainCommit, "refs%2Fpr%2F1": oldCommit, oldCommit: oldCommit}[revision]
	content, exists := m.files[file]
	if commit != mainCommit {
		content += commit
	}
	w.Header().Set("X-Repo-Commit", commit)
	switch {
	case !known:
		refuse(http.StatusUnauthorized, "RepoNotFound")
	case m.token != "" && r.Header.Get("Authorization") != "Bearer "+m.token:
		refuse(http.StatusUnauthorized, "GatedRepo")
	case commit == "":
		refuse(http.StatusNotFound, "RevisionNotFound")
	case isList:
		var siblings []map[string]string
		for name := range m.files {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": commit, "siblings": siblings})
	case !exists:
		refuse(http.StatusNotFound, "EntryNotFound")
	case strings.HasSuffix(file, ".json"):
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		http.ServeContent(w, r, file, time.Time{}, strings.NewReader(content))
	default:
		w.Header().Set("X-Linked-Etag", `"`+digest(content)+`"`)
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		http.Redirect(w, r, m.storage.URL+"/"+file+"?"+strings.TrimPrefix(commit, mainCommit), http.StatusFound)
	}
}

func (m *mockHub) serveStorage(w http.ResponseWriter, r *http.Request) {
	m.mutex.Lock()
	m.downloads = append(m.downloads, r.Header.Get("Range"))
	m.leaked = m.leaked || r.Header.Get("Authorization") != ""
	n, content, sabotage := len(m.downloads), m.files[r.URL.Path[1:]]+r.URL.RawQuery, m.sabotage
	m.mutex.Unlock()
	if sabotage == nil || !sabotage(n, w, r) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader([]byte(content)))
	}
}

func digest(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// path is below the model's folder in the cache.
func (m *mockHub) path(parts ...string) string {
	return filepath.Join(m.cache, "models--org--model", filepath.Join(parts...))
}

// sendPart promises the whole of the weights and sends only their start.
func sendPart(w http.ResponseWriter, length int) {
	w.Header().Set("Content-Length", strconv.Itoa(len(weights())))
	_, _ = w.Write([]byte(weights()[:length]))
	_ = http.NewResponseController(w).Flush()
}

func mustResolve(t *testing.T, name string) Snapshot {
	t.Helper()
	snapshot, err := Resolve(t.Context(), name, nil)
	require.NoError(t, err)
	return snapshot
}

// resolveAloud also returns the warnings, a line each.
func resolveAloud(t *testing.T, name string) (snapshot Snapshot, warnings string) {
	t.Helper()
	snapshot, err := ResolveWith(t.Context(), name, Options{Warn: func(message string) { warnings += message + "\n" }})
	require.NoError(t, err)
	return snapshot, warnings
}

// change alters the hub between requests.
func (m *mockHub) change(alter func()) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	alter()
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

func requireWeights(t *testing.T, snapshot Snapshot) {
	t.Helper()
	require.Equal(t, digest(weights()), digest(read(t, snapshot.Path, weightsFile)))
}
