package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/server"
)

func TestServeAnswersAsGenerateDoesAndEndsCleanly(t *testing.T) {
	shared := []string{"--model", fixture.Dir("llama"), "--device", "cpu", "--draft", "ngram", "--max-tokens", "9", "--temperature", "0"}
	var generated strings.Builder
	require.Zero(t, run(t.Context(), append([]string{"generate", "a fox"}, shared...), &console{stdout: &generated, stderr: io.Discard}))

	t.Setenv("SPECDEC_API_KEY", "secret")
	ctx, terminate := context.WithCancel(t.Context())
	defer terminate()
	notes, stderr := io.Pipe()
	exited := make(chan int, 1)
	go func() {
		exited <- run(ctx, append([]string{"serve", "--addr", "127.0.0.1:0", "--name", "tiny"}, shared...), &console{stderr: stderr})
	}()
	line, err := bufio.NewReader(notes).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, notes.Close())
	url := regexp.MustCompile(`http://\S+`).FindString(line)
	require.NotEmpty(t, url, line)

	var answer struct {
		Choices []struct{ Message struct{ Content string } }
	}
	for key, status := range map[string]int{"wrong": http.StatusUnauthorized, "secret": http.StatusOK} {
		body := `{"model": "tiny", "messages": [{"role": "user", "content": "a fox"}]}`
		request, err := http.NewRequest(http.MethodPost, url+"/chat/completions", strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+key)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.Equal(t, status, response.StatusCode)
		require.NoError(t, json.NewDecoder(response.Body).Decode(&answer))
		require.NoError(t, response.Body.Close())
	}
	assert.Equal(t, generated.String(), answer.Choices[0].Message.Content+"\n")
	terminate()
	assert.Zero(t, <-exited)
}

func TestServeRefusesBadSettingsBeforeLoading(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	for argument, want := range map[string]int{
		"--addr=8080": exitUsage, "--addr=127.0.0.1:99999": exitUsage, "--max-running=0": exitUsage, "--max-waiting=0": exitUsage,
		"--max-body=0": exitUsage, "--prefix-cache=-1": exitUsage, "--drain=0s": exitUsage, "--top-p=0": exitUsage,
		"--state-memory=-1": exitUsage, "--max-context=1": exitUsage, "--stall=0s": exitUsage, "--log-level=loud": exitUsage,
		"--thinking-budget=-1": exitUsage, "--stop=": exitUsage,
		"--addr=" + taken.Addr().String(): exitFailed,
	} {
		var stderr strings.Builder
		arguments := []string{"serve", "--model", "./absent", "--addr=127.0.0.1:0", argument}
		assert.Equal(t, want, run(t.Context(), arguments, &console{stderr: &stderr}), argument)
		name, _, _ := strings.Cut(argument, "=")
		assert.Contains(t, stderr.String(), name)
	}
}

func TestServeRefusesACallThatItsQueueCouldNeverHold(t *testing.T) {
	engine, err := specdec.Open(t.Context(), fixture.Dir("llama"), specdec.Options{Threads: 1, MaxRunning: 2, MaxWaiting: 1})
	require.NoError(t, err)
	defer engine.Close()
	web, err := server.New(engine, (&serveCmd{MaxRunning: 2, MaxWaiting: 1}).options(engine, &console{stderr: io.Discard}))
	require.NoError(t, err)
	for body, want := range map[string]int{
		`{"prompt": "a", "n": 3}`:        http.StatusOK,
		`{"prompt": "a", "n": 4}`:        http.StatusBadRequest,
		`{"prompt": ["a", "b"], "n": 2}`: http.StatusBadRequest,
	} {
		recorder := httptest.NewRecorder()
		web.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/v1/completions", strings.NewReader(body)))
		assert.Equal(t, want, recorder.Code, body)
	}
}

// lines is a stream that may be written and read at once.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestServeLogsAFailedDevice(t *testing.T) {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	engine, err := specdec.Open(t.Context(), fixture.Dir("llama"), specdec.Options{Device: device})
	require.NoError(t, err)
	defer engine.Close()
	stderr := make(lines, 3)
	web, err := server.New(engine, (&serveCmd{MaxRunning: 1}).options(engine, &console{stderr: stderr}))
	require.NoError(t, err)
	require.NoError(t, device.Close())
	web.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/completions", strings.NewReader(`{"prompt": "a"}`)))
	require.NotEmpty(t, stderr)
	assert.Regexp(t, `^specdec: a request failed: .*device is closed\n$`, <-stderr)
}

func TestServeTakesItsFlagsFromTheEnvironment(t *testing.T) {
	for name, value := range map[string]string{
		"ADDR": "127.0.0.1:0", "MODEL": fixture.Dir("llama"), "DEVICE": "cpu", "DRAFT": "none", "NAME": "overridden", "ALIAS": "a,b",
		"STATE_MEMORY": "64", "MAX_CONTEXT": "100", "LOG_FORMAT": "json", "SEPARATE_REASONING": "true", "MAX_RUNNING": "", "API_KEY": "",
	} {
		t.Setenv("SPECDEC_"+name, value)
	}
	ctx, terminate := context.WithCancel(t.Context())
	defer terminate()
	stderr, exited := make(lines, 10), make(chan int, 1)
	go func() { exited <- run(ctx, []string{"serve", "--name", "tiny"}, &console{stderr: stderr}) }()
	next := func() (record map[string]any) {
		require.NoError(t, json.Unmarshal([]byte(<-stderr), &record))
		return record
	}
	assert.Subset(t, next(), map[string]any{"level": "WARN", "msg": "the API key is set but empty, so no key is required"})
	url, found := strings.CutPrefix(next()["msg"].(string), "serving tiny at ")
	require.True(t, found)
	assert.Regexp(t, `^64 MiB for states: about \d{4,} tokens fit in all, and 100 in one request$`, next()["msg"])

	response, err := http.Get(url + "/models/b")
	require.NoError(t, err)
	defer response.Body.Close()
	card, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Contains(t, string(card), `"max_model_len":100`)
	assert.Subset(t, next(), map[string]any{"msg": "request", "path": "/v1/models/b", "status": 200.0, "id": response.Header.Get("X-Request-Id")})
	terminate()
	assert.Zero(t, <-exited)

	t.Setenv("SPECDEC_MAX_TOKENS", "many")
	assert.Equal(t, exitUsage, run(t.Context(), []string{"serve"}, &console{stderr: io.Discard}))
	other := []string{"generate", "a", "--model", fixture.Dir("llama"), "--device", "cpu", "--draft", "none", "--stop", "a", "--stop", "e"}
	assert.Zero(t, run(t.Context(), other, &console{stdout: io.Discard, stderr: io.Discard}), "only serve reads them")
}

func TestServeWarnsOfAPublicAddressWithoutAKey(t *testing.T) {
	warnings := func(key *string, address net.IP) string {
		var stderr strings.Builder
		(&serveCmd{APIKey: key}).warnIfOpen(&console{stderr: &stderr}, address)
		return stderr.String()
	}
	assert.Contains(t, warnings(nil, net.IPv6unspecified), "anyone who can reach")
	assert.Empty(t, warnings(new("secret"), net.IPv6unspecified))
	assert.Empty(t, warnings(nil, net.IPv6loopback))
}
