package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
)

var (
	repoPattern   = regexp.MustCompile(`^\w[\w.-]{0,95}/\w[\w.-]{0,95}$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	// sitePattern matches what comes before a name in a browser's address, and in Ollama's names.
	sitePattern = regexp.MustCompile(`^(hf://|(https?://)?(huggingface|hf)\.co/)`)
	// pagePattern matches the address of a revision's or a file's page.
	pagePattern = regexp.MustCompile(`^([^/]+/[^/]+)/(?:tree|blob|resolve)/([^/?]+)([^?]*)(?:\?.*)?$`)
	tagPattern  = regexp.MustCompile(`:[\w.-]+(@|$)`)
)

// A name points at a model of the hub. At most one of file and tag is set.
type name struct {
	repo     string // org/name
	file     string // a .gguf file in it
	tag      string // a part of a .gguf file's name, such as Q4_K_M
	revision string
}

func parseName(model string) (n name, err error) {
	if site := sitePattern.FindString(model); site != "" {
		model = pagePattern.ReplaceAllString(strings.TrimSuffix(model[len(site):], "/"), "$1$3@$2")
	}
	n.tag = strings.Trim(tagPattern.FindString(model), ":@")
	path, revision, pinned := strings.Cut(strings.Replace(model, ":"+n.tag, "", min(len(n.tag), 1)), "@")
	org, rest, _ := strings.Cut(path, "/")
	repo, file, _ := strings.Cut(rest, "/")
	n.repo, n.file, n.revision = org+"/"+repo, file, revision
	switch {
	case !repoPattern.MatchString(n.repo), strings.Contains(n.repo, "--"), strings.Contains(n.repo, ".."),
		isGGUF(path) != (file != ""), file != "" && (!staysInside(file) || n.tag != ""):
		return n, errors.New("no such folder or file; give a path that exists, " +
			"or a Hugging Face name: org/name, org/name:Q4_K_M or org/name/file.gguf")
	case !pinned:
		n.revision = "main"
	case !staysInside(revision):
		return n, fmt.Errorf("%q is not a revision; give a branch, a tag or a commit after the @", revision)
	}
	return n, nil
}

func (n name) isGGUF() bool { return n.file != "" || n.tag != "" }

func isGGUF(path string) bool { return strings.HasSuffix(strings.ToLower(path), ".gguf") }

// staysInside reports whether a slash-separated path names something below a folder, on any system.
func staysInside(path string) bool {
	return fs.ValidPath(path) && path != "." && filepath.IsLocal(path) &&
		!strings.ContainsAny(path, `\:`) && !strings.ContainsFunc(path, unicode.IsControl)
}
