package doctor

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// examineModel returns the report, and each finding's status by its name. change may wrap the CPU.
func examineModel(t *testing.T, name string, download bool, change func(backend.Backend) backend.Backend) (*ModelReport, map[string]Status) {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	defer device.Close()
	options := specdec.Options{Device: device, Draft: specdec.DraftRecycle, Quant: models.F32}
	if change != nil {
		options.Device = opaque.New[target.Device](backend.NewHandle(change(backend.Of(device))))
	}
	report, err := ExamineModel(t.Context(), name, ModelOptions{options, download})
	require.NoError(t, err)
	statuses := map[string]Status{}
	for _, finding := range report.Findings {
		statuses[finding.Name] = finding.Status
	}
	return report, statuses
}

func TestRandomWeightsFailOnlyByTheirPerplexity(t *testing.T) {
	for _, name := range []string{"gemma4", "gemma4-moe", "gptoss-mxfp4", "llama3", "qwen35-vl"} {
		report, statuses := examineModel(t, fixture.Dir(name), false, nil)
		assert.Equal(t, map[string]Status{
			"tensors": Passed, "settings": Passed, "text": Passed, "memory": Passed, "perplexity": Failed, "speculation": Passed, "device": Skipped,
		}, statuses, report)
		assert.NotContains(t, report.String(), "testdata")
	}
}

func TestWhatIsNotUnderstoodIsNamed(t *testing.T) {
	report, statuses := examineModel(t, fixture.WithConfig(t, "gptoss", map[string]any{"attn_logit_softcapping": 50, "num_hidden_layers": 1}), false, nil)
	assert.Equal(t, map[string]Status{"tensors": Failed}, statuses)
	assert.Contains(t, report.String(), "tensor model.layers.1.input_layernorm.weight is unused")
	assert.NotContains(t, report.String(), os.TempDir())

	report, statuses = examineModel(t, fixture.WithConfig(t, "gptoss", map[string]any{"attn_logit_softcapping": 50}), false, nil)
	assert.Equal(t, Doubtful, statuses["settings"])
	assert.Contains(t, report.String(), "not read: attn_logit_softcapping\n")
}

func TestTheAnswerIsAlsoScoredAfterThePromptThatAsksForIt(t *testing.T) {
	dir := fixture.Copy(t, "gemma4")
	template := `{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}{% if add_generation_prompt %}[assistant][no thought]{% endif %}`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o600))
	model, err := specdec.OpenModel(t.Context(), dir, specdec.Options{Threads: 1})
	require.NoError(t, err)
	defer model.Close()
	prompts, err := promptsOf(model)
	require.NoError(t, err)
	turn := "[user]" + question + "[assistant]"
	assert.Equal(t, [][]int32{model.Tokenizer.Encode(turn), model.Tokenizer.Encode(turn + "[no thought]")}, prompts[1:])
}

func TestADifferenceAfterRoundingToQ4IsOnlyDoubtful(t *testing.T) {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	defer device.Close()
	other := opaque.New[target.Device](backend.NewHandle(otherDevice{Backend: backend.Of(device), sinkless: true}))
	report, err := ExamineModel(t.Context(), fixture.Dir("gptoss"), ModelOptions{Options: specdec.Options{Device: other, Draft: specdec.DraftNone, Quant: models.Q4}})
	require.NoError(t, err)
	assert.Regexp(t, `device +doubtful .* rounds to q4`, report.String())
}

// An otherDevice is the CPU under another name. It may leave out sinks, or round a pass of one row differently.
type otherDevice struct {
	backend.Backend
	sinkless, variant bool
	available         int
}

func (otherDevice) Name() string { return "other" }

func (d otherDevice) Available() (int, bool) { return d.available, d.available > 0 }

func (d otherDevice) Attention(op backend.Attention) {
	if d.sinkless {
		op.Sinks = backend.Tensor{}
	}
	if d.variant && op.Rows() == 1 {
		op.Scale = 0.35
	}
	d.Backend.Attention(op)
}

func TestAFaultyDeviceIsFound(t *testing.T) {
	for device, want := range map[otherDevice]map[string]Status{
		{}:                {"device": Passed, "speculation": Passed},
		{sinkless: true}:  {"device": Failed, "speculation": Passed},
		{variant: true}:   {"device": Passed, "speculation": Failed},
		{available: 1000}: {"memory": Unusable},
	} {
		report, statuses := examineModel(t, fixture.Dir("gptoss"), false, func(cpu backend.Backend) backend.Backend {
			device.Backend = cpu
			return device
		})
		assert.Subset(t, statuses, want, report)
	}
}

// serveModel is a hub with one folder. It counts the requests for whole files of weights.
func serveModel(t *testing.T, folder string) *atomic.Int32 {
	var downloads atomic.Int32
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := filepath.Base(r.URL.Path)
		if r.Method == http.MethodGet && r.Header.Get("Range") == "" && !strings.HasSuffix(name, ".json") {
			downloads.Add(1)
		}
		w.Header().Set("X-Repo-Commit", strings.Repeat("1", 40))
		http.ServeFile(w, r, filepath.Join(folder, name))
	}))
	t.Cleanup(hub.Close)
	for name, value := range map[string]string{"HF_ENDPOINT": hub.URL, "HF_HOME": t.TempDir(), "HF_HUB_CACHE": t.TempDir(), "HF_HUB_OFFLINE": "", "HF_TOKEN": ""} {
		t.Setenv(name, value)
	}
	return &downloads
}

func TestAHubModelIsJudgedBeforeItsDownload(t *testing.T) {
	for name, folder := range map[string]string{
		"org/shards": fixture.Dir("llama3"), "org/mxfp4": fixture.Dir("gptoss-mxfp4"), "org/model/gemma4.gguf": "../../checkpoint/testdata",
	} {
		downloads := serveModel(t, folder)
		before, statuses := examineModel(t, name, false, nil)
		assert.Equal(t, map[string]Status{"tensors": Passed, "settings": Passed, "text": Passed, "memory": Passed, "weights": Skipped}, statuses, before)
		assert.Zero(t, downloads.Load())

		after, statuses := examineModel(t, name, true, nil)
		assert.Equal(t, Passed, statuses["speculation"], after)
		assert.Positive(t, downloads.Load())
		assert.Positive(t, before.WeightBytes)
	}
}
