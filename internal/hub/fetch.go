package hub

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A fetcher brings one model into the cache.
type fetcher struct {
	Options
	name     name
	settings settings
	cache    cache

	fallback string // the commit at which the cache already has the model, if any
	pinned   bool   // the cache is at the commit that the revision has now
	// tokenFault says that the hub refused the token, which is then left out.
	tokenFault string
}

func newFetcher(name name, settings settings, options Options) *fetcher {
	if options.Progress == nil {
		options.Progress = func(string, int64, int64) {}
	}
	if options.Warn == nil {
		options.Warn = func(string) {}
	}
	return &fetcher{Options: options, name: name, settings: settings, cache: newCache(settings.cacheDir, name.repo)}
}

func (f *fetcher) resolve(ctx context.Context) (Snapshot, error) {
	f.cache.loadRef(f.name.revision)
	file, isCached := f.cached()
	if isCached {
		f.fallback = f.cache.commit
	}
	switch {
	case f.settings.offline && !isCached:
		return Snapshot{}, f.notCached()
	case f.settings.offline, isCached && f.leave != nil:
		return f.snapshot(file), nil
	}

	fetched, err := f.fetchModel(ctx)
	switch {
	case err == nil:
		f.cache.saveRef(f.name.revision) // Only now, so that a failed download leaves the older commit in use.
		if f.tokenFault != "" {
			f.Warn(fmt.Sprintf("%s; %s needs no token", f.tokenFault, f.name.repo))
		}
		return f.snapshot(fetched), nil
	case !isCached || ctx.Err() != nil:
		return Snapshot{}, err
	case f.cache.commit != f.fallback || !errors.Is(err, errUnreachable) && !errors.Is(err, errUnwritable):
		f.Warn(fmt.Sprintf("using %s as it was cached, at commit %.12s: %v", f.name.repo, f.fallback, err))
	}
	f.cache.commit = f.fallback
	return f.snapshot(file), nil
}

// cached reports whether the model is whole in the cache. file is "" for a folder.
func (f *fetcher) cached() (file string, whole bool) {
	if !f.name.isGGUF() {
		return "", f.hasFolder()
	}
	file = f.cachedGGUF()
	return file, file != ""
}

func (f *fetcher) fetchModel(ctx context.Context) (file string, err error) {
	if !f.name.isGGUF() {
		return "", f.fetchFolder(ctx)
	}
	if f.fallback == f.name.revision { // A commit never changes.
		return f.cachedGGUF(), nil
	}
	return f.fetchGGUF(ctx)
}

func (f *fetcher) notCached() error {
	cure := "unset that, or give a local path"
	if models := ggufModels(f.cache.files()); len(models) > 0 {
		cure = "of its cached GGUF files, " + choices(f.name.repo, models)
	}
	return fmt.Errorf("it is not in the cache %s, and HF_HUB_OFFLINE forbids a download; %s", f.settings.cacheDir, cure)
}

func (f *fetcher) snapshot(file string) Snapshot {
	if f.name.tag != "" && !strings.EqualFold(quantOf(file), f.name.tag) {
		f.Warn(fmt.Sprintf("%s:%s is taken to mean %s", f.name.repo, f.name.tag, file))
	}
	return Snapshot{Path: f.cache.path(file), Name: f.name.repo, Revision: f.cache.commit}
}

// pin asks for a file by revision, and takes all later ones from the commit that it belongs to.
func (f *fetcher) pin(ctx context.Context, file string) error {
	if f.cache.commit == f.name.revision {
		err := f.find(ctx, file)
		f.pinned = err == nil
		return err
	}
	remote, err := f.probe(ctx, f.name.revision, file)
	if err != nil {
		return err
	}
	return f.moveTo(remote.commit)
}

func (f *fetcher) moveTo(commit string) error {
	if !commitPattern.MatchString(commit) {
		return fmt.Errorf("%s named no commit, so it is not a Hugging Face hub; check HF_ENDPOINT and any proxy", f.settings.endpoint.Host)
	}
	if f.fallback != "" && commit != f.fallback {
		f.Warn(fmt.Sprintf("%s of %s has moved to commit %.12s; to stay with the cached one, add @%s to the name",
			f.name.revision, f.name.repo, commit, f.fallback))
	}
	f.cache.commit, f.pinned = commit, true
	return nil
}

func (f *fetcher) hasAll(files []string) bool {
	return !slices.ContainsFunc(files, func(file string) bool { return !f.cache.has(file) })
}

// find returns errNoFile if the commit has no such file. It downloads nothing.
func (f *fetcher) find(ctx context.Context, file string) error {
	_, err := f.lookUp(ctx, file)
	return err
}

// lookUp asks the hub about a file, unless the cache has it or knows that there is none.
func (f *fetcher) lookUp(ctx context.Context, file string) (remoteFile, error) {
	switch {
	case f.cache.has(file):
		return remoteFile{name: file}, nil
	case f.cache.lacks(file):
		return remoteFile{}, noFile(file)
	}
	remote, err := f.probe(ctx, f.cache.commit, file)
	if errors.Is(err, errNoFile) && f.pinned { // Before that, a mirror may mean that it has no such commit.
		f.cache.markAbsent(file)
	}
	return remote, err
}

func (f *fetcher) fetch(ctx context.Context, file string) error {
	remote, err := f.lookUp(ctx, file)
	if err != nil {
		return err
	}
	return f.download(ctx, remote)
}

func (f *fetcher) fetchAll(ctx context.Context, files []string) error {
	for _, file := range files {
		remote, err := f.lookUp(ctx, file)
		if err == nil && f.leave != nil && !f.cache.has(file) {
			f.leave(f, remote)
		} else if err == nil {
			err = f.download(ctx, remote)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
