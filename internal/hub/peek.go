package hub

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"time"
)

// A View is a model's files, wherever they are. They implement io.ReaderAt, but not for concurrent use.
type View struct {
	Snapshot
	Files fs.FS
	GGUF  string // its name among Files, or "" for a folder
	// Remote is the size of the weights that are not on disk. Reading them asks the hub for just those bytes.
	Remote int64
}

// Peek is ResolveWith, except that it downloads no weights. The context also governs later reads.
func Peek(ctx context.Context, model string, options Options) (View, error) {
	remote := map[string]*rangeReader{}
	options.leave = func(f *fetcher, file remoteFile) {
		remote[file.name] = &rangeReader{ctx: ctx, fetcher: f, remoteFile: file}
	}
	snapshot, err := ResolveWith(ctx, model, options)
	if err != nil {
		return View{}, err
	}
	view, folder := View{Snapshot: snapshot}, snapshot.Path
	if info, err := os.Stat(folder); err != nil || !info.IsDir() {
		folder, view.GGUF = filepath.Dir(folder), filepath.Base(folder)
	}
	files := overlay{os.DirFS(folder), map[string]*rangeReader{}}
	for name, file := range remote {
		if file.size < 0 {
			return View{}, fmt.Errorf("model %s: the hub does not say how large %s is, so it can only be downloaded whole", model, name)
		}
		if view.GGUF != "" {
			name = path.Base(name)
		}
		files.remote[name], view.Remote = file, view.Remote+file.size
	}
	view.Files = files
	return view, nil
}

// An overlay is a folder with some more files.
type overlay struct {
	folder fs.FS
	remote map[string]*rangeReader
}

func (o overlay) Open(name string) (fs.File, error) {
	if file, ok := o.remote[name]; ok {
		return openRange{io.NewSectionReader(file, 0, file.size), name}, nil
	}
	return o.folder.Open(name)
}

// Stat opens nothing on disk, since opening a pipe would block.
func (o overlay) Stat(name string) (fs.FileInfo, error) {
	if file, ok := o.remote[name]; ok {
		return openRange{io.NewSectionReader(file, 0, file.size), name}, nil
	}
	return fs.Stat(o.folder, name)
}

// An openRange is an fs.File, and its own fs.FileInfo.
type openRange struct {
	*io.SectionReader
	name string
}

func (f openRange) Stat() (fs.FileInfo, error) { return f, nil }
func (f openRange) Name() string               { return path.Base(f.name) }
func (openRange) Close() error                 { return nil }
func (openRange) Mode() fs.FileMode            { return 0o444 }
func (openRange) ModTime() time.Time           { return time.Time{} }
func (openRange) IsDir() bool                  { return false }
func (openRange) Sys() any                     { return nil }

// A rangeReader holds the last range that it fetched. While reads follow one another, each range is twice the last.
type rangeReader struct {
	remoteFile
	ctx     context.Context //nolint:containedctx // io.ReaderAt has no place for it.
	fetcher *fetcher

	start int64
	held  []byte
}

func (r *rangeReader) ReadAt(dst []byte, offset int64) (int, error) {
	const least, most = 64 << 10, 8 << 20
	if end := r.start + int64(len(r.held)); offset < r.start || offset+int64(len(dst)) > end {
		size := least
		if offset >= r.start && offset <= end {
			size = min(max(size, 2*len(r.held)), most)
		}
		if err := r.fetch(offset, min(int64(max(size, len(dst))), r.size-offset)); err != nil {
			return 0, err
		}
	}
	return copy(dst, r.held[offset-r.start:]), nil
}

func (r *rangeReader) fetch(offset, size int64) error {
	const patience = 2 * time.Minute
	f, bytes := r.fetcher, make([]byte, size)
	return f.retry(r.ctx, func() (bool, error) {
		ctx, cancel := context.WithTimeout(r.ctx, patience)
		defer cancel()
		response, err := f.request(ctx, http.MethodGet, f.address(f.cache.commit, r.name), r.name, fmt.Sprint(offset, "-", offset+size-1))
		if err != nil {
			return false, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusPartialContent && offset > 0 {
			return false, fmt.Errorf("%s does not send parts of files, so the model can only be downloaded whole", f.settings.endpoint.Host)
		}
		if _, err := io.ReadFull(response.Body, bytes); err != nil {
			return false, f.unreachable(ctx, err)
		}
		r.start, r.held = offset, bytes
		return false, nil
	})
}
