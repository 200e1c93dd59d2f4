package hub

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDownloadFillsPythonsLayoutAndIsNotRepeated(t *testing.T) {
	m := newMock(t)
	progress := map[string][2]int64{}
	snapshot, err := Resolve(t.Context(), model, func(file string, done, total int64) { progress[file] = [2]int64{done, total} })
	require.NoError(t, err)
	assert.Equal(t, Snapshot{Path: m.path("snapshots", mainCommit), Name: model, Revision: mainCommit}, snapshot)
	requireWeights(t, snapshot)
	assert.Equal(t, "tokens", read(t, snapshot.Path, tokenizerFile))
	assert.Equal(t, mainCommit, read(t, m.path("refs", "main")))
	assert.Equal(t, [2]int64{1_000_000, 1_000_000}, progress[weightsFile])
	if target, err := os.Readlink(filepath.Join(snapshot.Path, weightsFile)); err == nil {
		assert.Equal(t, filepath.Join("..", "..", "blobs", digest(weights())), target)
	}
	before := m.requests
	assert.Equal(t, snapshot, mustResolve(t, model))
	assert.Equal(t, before+1, m.requests, "one look at the branch")
	assert.Equal(t, snapshot, mustResolve(t, model+"@"+mainCommit))
	assert.Equal(t, before+1, m.requests, "and none at a commit")
}

func TestACachedModelFollowsItsBranch(t *testing.T) {
	for _, name := range []string{model, model + ":Q8_0", model + "/m-Q8_0.gguf"} {
		m := newMock(t)
		m.files["m-Q8_0.gguf"], m.main = "GGUF", oldCommit
		old := mustResolve(t, name)

		m.change(func() {
			m.main, m.sabotage = mainCommit, func(_ int, w http.ResponseWriter, _ *http.Request) bool {
				w.WriteHeader(http.StatusForbidden)
				return true
			}
		})
		snapshot, warnings := resolveAloud(t, name)
		assert.Equal(t, old, snapshot, "a failed download leaves the cached commit in use")
		assert.Contains(t, warnings, "as it was cached, at commit 222222222222")
		assert.Equal(t, oldCommit, read(t, m.path("refs", "main")))

		m.change(func() { m.sabotage = nil })
		snapshot, warnings = resolveAloud(t, name)
		assert.Equal(t, mainCommit, snapshot.Revision)
		assert.Contains(t, warnings, "has moved to commit 111111111111; to stay with the cached one, add @"+oldCommit)
		assert.Equal(t, old, mustResolve(t, name+"@"+oldCommit))

		m.hub.Close()
		cached, warnings := resolveAloud(t, name)
		assert.Equal(t, snapshot, cached)
		assert.Empty(t, warnings)
	}
}

func TestACachedModelAsksASlowOrBusyHubOnce(t *testing.T) {
	for _, answer := range []http.HandlerFunc{
		func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
	} {
		m := newMock(t)
		snapshot := mustResolve(t, model)
		m.change(func() {
			m.requests, m.intercept = 0, func(w http.ResponseWriter, r *http.Request) bool { answer(w, r); return true }
		})
		assert.Equal(t, snapshot, mustResolve(t, model))
		m.change(func() { assert.Equal(t, 1, m.requests) })
	}
}

func TestAFolderComesWithAllThatItsReadersLookFor(t *testing.T) {
	m := newMock(t)
	files := []string{"mask_embedding.pt", "added_tokens.json", "additional_chat_templates/tool_use.jinja", "README.md", adapterConfigFile}
	for _, file := range files {
		m.files[file] = file
	}
	for range 2 { // The second time, the cache is as a tool that fetches fewer files leaves it.
		folder := mustResolve(t, model).Path
		for _, file := range files {
			assert.Equal(t, file, read(t, folder, file))
			require.NoError(t, os.Remove(filepath.Join(folder, file)))
		}
	}
}

func TestAdapters(t *testing.T) {
	for name, absent := range map[string][]string{"alone": {configFile, weightsFile}, "with a config": {weightsFile}, "beside weights": nil} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t)
			m.files[adapterConfigFile], m.files[adapterWeightsFile] = "{}", "factors"
			for _, file := range absent {
				delete(m.files, file)
			}
			adapter, err := ResolveWith(t.Context(), model, Options{Adapter: true})
			require.NoError(t, err)
			assert.Equal(t, "{}factors", read(t, adapter.Path, adapterConfigFile)+read(t, adapter.Path, adapterWeightsFile))
			assert.NoFileExists(t, filepath.Join(adapter.Path, weightsFile))
			assert.Equal(t, adapter, mustResolve(t, model))
			assert.Equal(t, absent == nil, isFile(filepath.Join(adapter.Path, weightsFile)))

			t.Setenv("HF_HUB_CACHE", t.TempDir())
			whole := mustResolve(t, model)
			assert.Equal(t, absent != nil, isFile(filepath.Join(whole.Path, adapterWeightsFile)))
			t.Setenv("HF_HUB_OFFLINE", "1")
			assert.Equal(t, whole, mustResolve(t, model))
		})
	}
	newMock(t)
	_, err := ResolveWith(t.Context(), model, Options{Adapter: true})
	require.ErrorContains(t, err, "name an adapter that peft saved")
}

func TestARefusedTokenIsNamed(t *testing.T) {
	m := newMock(t)
	m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") != "Bearer stale" {
			return false
		}
		w.Header().Set("X-Error-Message", "Invalid credentials in Authorization header")
		w.WriteHeader(http.StatusUnauthorized)
		return true
	}
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("stale"), 0o600))
	m.token = "secret"
	_, err := Resolve(t.Context(), model, nil)
	require.ErrorContains(t, err, `the saved login token, which may have expired ("Invalid credentials in Authorization header"): renew it`)
	assert.NotContains(t, err.Error(), "stale")

	m.change(func() { m.token = "" })
	t.Setenv("HF_TOKEN", "stale")
	snapshot, warnings := resolveAloud(t, model)
	requireWeights(t, snapshot)
	assert.Contains(t, warnings, "did not accept HF_TOKEN, which may have expired")
}

func TestRevisions(t *testing.T) {
	m := newMock(t)
	requireWeights(t, mustResolve(t, model))
	old := mustResolve(t, model+"@refs/pr/1")
	assert.Equal(t, "tokens"+oldCommit, read(t, old.Path, tokenizerFile))
	assert.Equal(t, oldCommit, read(t, m.path("refs", "refs", "pr", "1")))
	assert.Equal(t, old, mustResolve(t, model+"@"+oldCommit))
	assert.Equal(t, mainCommit, mustResolve(t, model).Revision)
}

func TestShardsGGUFAndLocalPaths(t *testing.T) {
	m := newMock(t)
	delete(m.files, weightsFile)
	m.files[indexFile] = `{"weight_map":{"a":"1.safetensors","b":"2.safetensors","c":"1.safetensors"}}`
	m.files["1.safetensors"], m.files["2.safetensors"], m.files["q8/m.gguf"] = "one", "two", "GGUF"
	snapshot := mustResolve(t, model)
	assert.Equal(t, "onetwo", read(t, snapshot.Path, "1.safetensors")+read(t, snapshot.Path, "2.safetensors"))
	assert.Equal(t, "GGUF", read(t, mustResolve(t, model+"/q8/m.gguf").Path))
	assert.Equal(t, Snapshot{Path: m.cache, Name: m.cache}, mustResolve(t, m.cache))
}

func TestAnIndexAddsToASingleFileOnlyIfItListsIt(t *testing.T) {
	for first, added := range map[string]bool{weightsFile: true, "gone.safetensors": false} {
		m := newMock(t)
		m.files[indexFile], m.files["model_mtp.safetensors"] = `{"weight_map":{"a":"`+first+`","b":"model_mtp.safetensors"}}`, "head"
		snapshot := mustResolve(t, model)
		assert.FileExists(t, filepath.Join(snapshot.Path, weightsFile))
		assert.Equal(t, added, isFile(filepath.Join(snapshot.Path, "model_mtp.safetensors")))
	}
}

func TestASplitGGUFComesWithAllItsParts(t *testing.T) {
	m := newMock(t)
	const first, second = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"
	m.files[first], m.files[second] = "one", "two"
	for _, named := range []string{first, first, second} {
		folder, name := filepath.Split(mustResolve(t, model+"/"+named).Path)
		assert.Equal(t, first, name)
		assert.Equal(t, "onetwo", read(t, folder, first)+read(t, folder, second))
		require.NoError(t, os.Remove(filepath.Join(folder, second)))
	}
}

func TestFailuresGetOneLineWithACure(t *testing.T) {
	for name, test := range map[string]struct {
		model, want string
		prepare     func(*testing.T, *mockHub)
	}{
		"missing":      {model: "org/other", want: "no such model; check the name"},
		"no such path": {model: "./nowhere", want: "no such folder or file"},
		"no revision":  {model: model + "@v9", want: `no revision "v9"`},
		"bad revision": {model: model + "@../x", want: "is not a revision"},
		"no such GGUF": {model: model + "/x.gguf", want: "has no x.gguf"},
		"no GGUF":      {model: model + ":Q4_0", want: "it has no GGUF files; leave out :Q4_0"},
		"gated":        {model, "gated; accept its terms", func(_ *testing.T, m *mockHub) { m.token = "secret" }},
		"no weights":   {model, "has neither", func(_ *testing.T, m *mockHub) { delete(m.files, weightsFile) }},
		"hub down":     {model, "check the network", func(_ *testing.T, m *mockHub) { m.hub.Close() }},
		"offline":      {model, "HF_HUB_OFFLINE forbids", func(t *testing.T, _ *mockHub) { t.Setenv("HF_HUB_OFFLINE", "1") }},
		"bad endpoint": {model, "HF_ENDPOINT is not", func(t *testing.T, _ *mockHub) { t.Setenv("HF_ENDPOINT", "mirror") }},
		"pickled": {model, "a pickle", func(_ *testing.T, m *mockHub) {
			delete(m.files, weightsFile)
			m.files["pytorch_model.bin"] = "pickle"
		}},
		"shard outside the model": {model, "not a safetensors file of the model", func(_ *testing.T, m *mockHub) {
			delete(m.files, weightsFile)
			m.files[indexFile] = `{"weight_map":{"a":"../x.safetensors"}}`
		}},
		"unwritable cache": {model, "set HF_HUB_CACHE", func(t *testing.T, m *mockHub) {
			require.NoError(t, os.WriteFile(m.path(), nil, 0o600))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t)
			if test.prepare != nil {
				test.prepare(t, m)
			}
			_, err := Resolve(t.Context(), test.model, nil)
			require.ErrorContains(t, err, test.want)
			assert.NotContains(t, err.Error(), "\n")
			assert.Empty(t, m.downloads)
		})
	}
}

func TestARefusedConfigCostsNoWeights(t *testing.T) {
	m := newMock(t)
	unsupported := errors.New("unsupported")
	_, err := ResolveWith(t.Context(), model, Options{Accept: func([]byte) error { return unsupported }})
	require.ErrorIs(t, err, unsupported)
	assert.Empty(t, m.downloads)
}

func TestTokenReachesTheHubAlone(t *testing.T) {
	for name, give := range map[string]func(*testing.T){
		"HF_TOKEN": func(t *testing.T) { t.Setenv("HF_TOKEN", "secret") },
		"saved by hf login": func(t *testing.T) {
			require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("secret\r\n"), 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t)
			m.token = "secret"
			give(t)
			requireWeights(t, mustResolve(t, model))
			assert.False(t, m.leaked)
		})
	}
}

func TestCacheFolderFollowsTheEnvironment(t *testing.T) {
	newMock(t)
	root := t.TempDir()
	for _, name := range []string{"HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, "")
	}
	t.Setenv("USERPROFILE", root)
	for _, step := range []struct{ variable, value, want string }{ // each overrides the last
		{"HOME", root, ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", filepath.Join(root, "xdg"), "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "hf/hub"},
		{"HF_HUB_CACHE", filepath.Join(root, "models"), "models"},
	} {
		t.Setenv(step.variable, step.value)
		assert.Equal(t, filepath.Join(root, step.want, "models--org--model", "snapshots", mainCommit), mustResolve(t, model).Path)
	}
}

func TestACachedModelNeedsNoNetworkAndNoWrites(t *testing.T) {
	m := newMock(t)
	snapshot := mustResolve(t, model)
	require.NoError(t, os.RemoveAll(filepath.Join(m.cache, ".locks")))
	require.NoError(t, os.RemoveAll(m.path(".no_exist")))
	m.hub.Close()
	before := setFolderModes(t, m.cache, 0o555)
	t.Cleanup(func() { setFolderModes(t, m.cache, 0o755) })
	for _, offline := range []string{"", "true"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		assert.Equal(t, snapshot, mustResolve(t, model))
	}
	assert.Equal(t, before, setFolderModes(t, m.cache, 0o555), "modes do not bind root, so compare the contents")
}

func setFolderModes(t *testing.T, root string, mode fs.FileMode) (paths []string) {
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if paths = append(paths, path); err != nil || !entry.IsDir() {
			return err
		}
		return os.Chmod(path, mode)
	}))
	return paths
}

func TestWeightsThatPythonCachedGetTheirTokenizer(t *testing.T) {
	m := newMock(t)
	snapshot := mustResolve(t, model)
	require.NoError(t, os.Remove(filepath.Join(snapshot.Path, tokenizerFile)))
	assert.Equal(t, "tokens", read(t, mustResolve(t, model).Path, tokenizerFile))
	assert.Len(t, m.downloads, 1)
}

func FuzzNamesStayInTheCache(f *testing.F) {
	for _, seed := range []string{model, "a/b@refs/pr/1", "a/b/c/d.gguf@v1", "a/b/../../x.gguf", "../a@..", "hf.co/a/b:Q4_0@v1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name, err := parseName(text)
		if err != nil {
			return
		}
		c := newCache("root", name.repo)
		require.Equal(t, "root", filepath.Dir(c.dir))
		for _, path := range []string{c.path(name.file), filepath.Join(c.dir, "refs", name.revision)} {
			require.True(t, strings.HasPrefix(path, c.dir+string(filepath.Separator)), path)
		}
	})
}
