package hub

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// New files and folders are limited by the umask alone, so that users can share a cache.
const (
	fileMode   = 0o666
	folderMode = 0o777
)

var errUnwritable = errors.New("cannot write to the cache")

func unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w (%w); set HF_HUB_CACHE to a writable folder with room for the model", errUnwritable, err)
}

// A cache is one model's part of huggingface_hub's cache, seen at one commit:
//
//	refs/REVISION          holds a commit
//	blobs/ETAG             a file's contents
//	snapshots/COMMIT/FILE  links to a blob
//	.no_exist/COMMIT/FILE  says that the commit has no such file
//	trees/COMMIT.json      lists the commit's files; only Python writes it
type cache struct {
	dir, lockDir string
	commit       string // "" until known
}

func newCache(root, repo string) cache {
	folder := "models--" + strings.ReplaceAll(repo, "/", "--")
	return cache{dir: filepath.Join(root, folder), lockDir: filepath.Join(root, ".locks", folder)}
}

func (c *cache) path(file string) string { return filepath.Join(c.dir, "snapshots", c.commit, file) }

func (c *cache) marker(file string) string { return filepath.Join(c.dir, ".no_exist", c.commit, file) }

func (c *cache) has(file string) bool { return c.commit != "" && isFile(c.path(file)) }

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// files lists what is cached of the commit.
func (c *cache) files() (names []string) {
	_ = fs.WalkDir(os.DirFS(c.path("")), ".", func(name string, _ fs.DirEntry, _ error) error {
		if c.has(name) {
			names = append(names, name)
		}
		return nil
	})
	return names
}

// lacks reports whether the commit is known to have no such file.
func (c *cache) lacks(file string) bool {
	if isFile(c.marker(file)) {
		return true
	}
	var tree struct {
		Version int                 `json:"format_version"`
		Files   map[string]struct{} `json:"files"`
	}
	text, err := os.ReadFile(filepath.Join(c.dir, "trees", c.commit+".json"))
	if err != nil || json.Unmarshal(text, &tree) != nil || tree.Version != 1 {
		return false
	}
	_, listed := tree.Files[file]
	return len(tree.Files) > 0 && !listed
}

// markAbsent saves asking for a file again. Failing to is harmless.
func (c *cache) markAbsent(file string) { _ = writeWhole(c.marker(file), "") }

// loadRef moves to the commit that a revision had when it was last fetched, if it ever was.
func (c *cache) loadRef(revision string) {
	if !commitPattern.MatchString(revision) {
		text, _ := os.ReadFile(filepath.Join(c.dir, "refs", revision))
		revision = strings.TrimSpace(string(text))
	}
	if commitPattern.MatchString(revision) {
		c.commit = revision
	}
}

// saveRef saves looking a revision up again. It fails in a read-only cache, which is harmless.
func (c *cache) saveRef(revision string) {
	if revision != c.commit {
		_ = writeWhole(filepath.Join(c.dir, "refs", revision), c.commit)
	}
}

// writeWhole replaces a file so that no reader sees a part of it.
func writeWhole(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	temporary := path + "." + rand.Text() + ".tmp"
	defer os.Remove(temporary)
	if err := os.WriteFile(temporary, []byte(text), fileMode); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

// link makes a blob appear in the snapshot. Where symbolic links are not allowed, as on most
// Windows accounts, the blob itself moves there, as it does with huggingface_hub.
func (c *cache) link(blob, file string) error {
	path := c.path(file)
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if c.has(file) {
		return nil
	}
	_ = os.Remove(path) // a link whose blob was deleted
	if os.Symlink(target, path) == nil || c.has(file) {
		return nil
	}
	return os.Rename(blob, path)
}
