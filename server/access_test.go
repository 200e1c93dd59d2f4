package server

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
)

func (s *Server) record(method, path string, body any, header ...string) *httptest.ResponseRecorder {
	request, recorder := httptest.NewRequest(method, path, bytes.NewReader(encode(body))), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	s.ServeHTTP(recorder, request)
	return recorder
}

func TestWhichPagesMayCall(t *testing.T) {
	const page = "https://app.test"
	engine := newServer(t, "llama", specdec.Options{}, Options{}).engine
	for _, test := range []struct {
		options Options
		status  int
		reader  string
	}{
		{Options{}, http.StatusForbidden, "*"},
		{Options{APIKey: "secret"}, http.StatusOK, "*"},
		{Options{Origins: []string{"http://localhost:3000", "https://App.test:443/"}}, http.StatusOK, page},
		{Options{Origins: []string{"https://other.test"}, APIKey: "secret"}, http.StatusForbidden, "*"},
	} {
		s, err := New(engine, test.options)
		require.NoError(t, err)
		from := []string{"Origin", page, "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "cors"}
		preflight := s.record(http.MethodOptions, chatPath, nil, from...)
		assert.Equal(t, []any{http.StatusNoContent, test.reader}, []any{preflight.Code, preflight.Header().Get("Access-Control-Allow-Origin")})
		for path, method := range map[string]string{chatPath: http.MethodPost, "/metrics": http.MethodGet} {
			got := s.record(method, path, ask("a"), append(from, "Authorization", "Bearer secret")...)
			assert.Equal(t, []any{test.status, test.reader}, []any{got.Code, got.Header().Get("Access-Control-Allow-Origin")}, path)
			assert.Contains(t, got.Header().Get("Access-Control-Expose-Headers"), "Retry-After")
		}
		assert.Equal(t, http.StatusOK, s.record(http.MethodGet, "/metrics", nil, "Sec-Fetch-Site", "cross-site", "X-Api-Key", "secret").Code, "a link")
		assert.Equal(t, http.StatusOK, s.record(http.MethodGet, "/v1/models", nil, "Origin", page, "X-Api-Key", "secret").Code, "no browser")
	}
	for _, origin := range []string{"app.test", "https://app.test/chat", "https://*.test", "", "%"} {
		_, err := New(engine, Options{Origins: []string{origin}})
		assert.ErrorContains(t, err, "must be like")
	}
}

func TestAliases(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{Aliases: []string{"small", "org/tiny", "fast", "small"}})
	list := r.object(t, "/v1/models", nil)["data"]
	require.Len(t, list, 3)
	for i, name := range []string{"org/tiny", "fast", "small"} {
		assert.Equal(t, name, at(list, i, "id"))
		assert.Equal(t, name, r.object(t, chatPath, with(ask("a"), object{"model": name}))["model"])
	}
}

func TestTheLogHasARecordForEachRequest(t *testing.T) {
	var log bytes.Buffer
	s := newServer(t, "llama", specdec.Options{}, Options{Logger: slog.New(slog.NewJSONHandler(&log, nil))})
	logged := func() (record object) {
		require.NotContains(t, log.String(), "private")
		require.NoError(t, json.Unmarshal(log.Bytes(), &record))
		log.Reset()
		return record
	}
	body := object{"prompt": []int{1, 2, 3}, "max_tokens": 2, "n": 2, "ignore_eos": true, "stream": true, "user": "private"}
	got := s.record(http.MethodPost, completionPath+"?key=private", body, "X-Request-Id", "mine-1")
	assert.Equal(t, "mine-1", got.Header().Get("X-Request-Id"))
	assert.Subset(t, logged(), object{
		"level": "INFO", "id": "mine-1", "method": "POST", "path": completionPath, "status": 200.0, "prompt_tokens": 3.0, "completion_tokens": 4.0,
	})
	got = s.record(http.MethodGet, "/a%0Ab", nil, "X-Request-Id", strings.Repeat("a", 200))
	assert.Regexp(t, `^req_\w{26}$`, got.Header().Get("X-Request-Id"))
	assert.Subset(t, logged(), object{"level": "WARN", "id": got.Header().Get("X-Request-Id"), "path": "/a\nb", "status": 404.0, "code": "unknown_url"})
	s.record(http.MethodGet, "/health", nil)
	assert.Empty(t, log.String(), "probes are for the level debug")
}

func TestCacheUseIsTheShareThatRunningRequestsHold(t *testing.T) {
	g := newGate(3)
	r := start(t, "llama", specdec.Options{StateBytes: 16 << 20}, g.options)
	done := r.begin(t.Context(), long(false))
	<-g.reached
	const gauge = `\nvllm:kv_cache_usage_perc\{model_name="org/tiny"\} `
	_, page := r.fetch(t, "/metrics", nil)
	assert.Regexp(t, gauge+`0\.\d+\n`, page)
	g.open()
	require.NoError(t, <-done)
	assert.Eventually(t, func() bool { return r.engine.Status().RunningBytes == 0 }, patience, time.Millisecond)
	_, page = r.fetch(t, "/metrics", nil)
	assert.Regexp(t, gauge+`0\n`, page)
}
