package hub

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// settings are the environment variables of huggingface_hub.
type settings struct {
	cacheDir     string
	endpoint     *url.URL
	token        token
	offline      bool
	probeTimeout time.Duration // for the answer about a file
	stallTimeout time.Duration // between the bytes of a download
	// The hub's storage refuses to send a file over largestWhole bytes in one answer, so that comes in ranges.
	largestWhole, rangeBytes int64
}

// A token has the words for when the hub refuses it.
type token struct{ value, source, cure string }

func readSettings() (settings, error) {
	home := pathVariable("HF_HOME")
	if caches := cmp.Or(pathVariable("XDG_CACHE_HOME"), expandHome("~/.cache")); home == "" && caches != "" {
		home = filepath.Join(caches, "huggingface")
	}
	s := settings{
		cacheDir:     cmp.Or(pathVariable("HF_HUB_CACHE"), pathVariable("HUGGINGFACE_HUB_CACHE"), below(home, "hub")),
		token:        readToken(home),
		offline:      isOn("HF_HUB_OFFLINE") || isOn("TRANSFORMERS_OFFLINE"),
		probeTimeout: seconds("HF_HUB_ETAG_TIMEOUT", 10*time.Second),
		stallTimeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30*time.Second),
		largestWhole: 50e9,
		rangeBytes:   1e9,
	}
	if s.cacheDir == "" {
		return s, errors.New("there is no home folder to keep models in; set HF_HOME")
	}
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return s, errors.New("HF_ENDPOINT is not a web address; write it like https://huggingface.co")
	}
	s.endpoint = endpoint
	return s, nil
}

func readToken(home string) token {
	if isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return token{}
	}
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return token{value, name, "replace or unset it"}
		}
	}
	saved, _ := os.ReadFile(cmp.Or(pathVariable("HF_TOKEN_PATH"), below(home, "token"))) // most users have none
	// Python renews a token from a browser's login whenever it reads one, as whoami does.
	return token{strings.TrimSpace(strings.TrimPrefix(string(saved), "\uFEFF")), "the saved login token", "renew it with hf auth whoami, or hf auth login"}
}

func pathVariable(name string) string { return expandHome(os.Getenv(name)) }

// expandHome resolves a leading ~, to "" if there is no home folder.
func expandHome(path string) string {
	if path != "~" && !strings.HasPrefix(filepath.ToSlash(path), "~/") {
		return path
	}
	home, _ := os.UserHomeDir()
	return below(home, path[1:])
}

// below joins a path to a folder, unless the folder is unknown.
func below(folder, path string) string {
	if folder == "" {
		return ""
	}
	return filepath.Join(folder, path)
}

func isOn(name string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(name)))
}

func seconds(name string, fallback time.Duration) time.Duration {
	if value, err := strconv.ParseFloat(os.Getenv(name), 64); err == nil && value > 0 {
		return time.Duration(min(value, time.Hour.Seconds()) * float64(time.Second))
	}
	return fallback
}
